// cp.async.bulk and cp.reduce.async.bulk, plain and through tensor maps, and st.async and red.async.
#include <cstring>

#include "simulator/instructions/opcodes.hpp"
#include "simulator/machine/cluster.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

// Each address is a register and a constant offset. A tensor map takes the place of the global one.
enum BulkSource : uint8_t {
  kTargetAddress = 0,
  kSourceAddress = 2,
  kMbarrierAddress = 4,
  kMulticastMask = 6,
  kExtent = 7
};

// It is an instruction's immediate, and so must fill eight bytes.
struct BulkForm {
  Space target, source;
  uint8_t rank;  // 0 without a tensor map.
  bool multicasts;
  bool reduces;
  Reduction::Operation operation;
  Type::Kind kind;  // Of the elements, without a tensor map.
  uint8_t bits;

  // The manual says that a plain copy flushes fp32 subnormals. A tensor map has a type for that.
  [[nodiscard]] std::optional<Reduction> reduction() const {
    return reduces ? std::optional(Reduction{operation, {kind, bits}, true}) : std::nullopt;
  }
};

Request request_for(const Instruction& instruction, Warp& warp, LaneMask lanes, BulkSource source, Space space,
                    int size) {
  const uint64_t offset = *warp.registers().at<uint64_t>(instruction.source(source + 1));
  return warp.request(instruction, lanes, size, source, space, offset);
}

// One thread's copy.
class BulkIssue {
 public:
  BulkIssue(const Instruction& instruction, Warp& warp, int lane)
      : instruction_(&instruction),
        warp_(&warp),
        lane_(lane),
        form_(std::bit_cast<BulkForm>(instruction.immediate)),
        copy_{.place = warp.place(instruction, lane_bit(lane)),
              .source_space = form_.source,
              .reduction = form_.reduction()} {}

  void run() {
    if (form_.rank == 0) {
      plan_bytes();
    } else {
      plan_box();
    }
    if (copy_.chunks.empty()) return;
    // As many warp-wide loads and stores would move the same bytes.
    warp_->cluster().charge(2 * copy_.chunks.size() / kLanes);
    BulkCopies& copies = warp_->cluster().bulk_copies();
    Epoch phase;
    if (is_store()) {
      copies.add_to_group(copy_);
    } else {
      phase = copies.send(copy_, address(kMbarrierAddress, form_.target), multicast_mask());
    }
    // CUTLASS waits for a group before it changes the map of its loads, and the manual lets that cover the map's read.
    if (changeable_map_)
      warp_->checks().tensor_maps().on_use(*changeable_map_, copy_.place,
                                           {phase, copies.end_of_reads(copy_.place.thread)});
  }

 private:
  [[nodiscard]] bool is_store() const { return form_.target == Space::kGlobal; }

  [[noreturn]] void raise(const char* kind, std::string detail) const {
    throw Abort(warp_->log().make(kind, copy_.place, std::move(detail)));
  }

  [[nodiscard]] uint64_t address(BulkSource source, Space space) const {
    return request_for(*instruction_, *warp_, lane_bit(lane_), source, space, kChunkBytes).addresses[lane_];
  }

  [[nodiscard]] uint32_t number(int source) const {
    warp_->require_defined(*instruction_, lane_bit(lane_), source, "says what a bulk copy moves");
    return warp_->registers().at<uint32_t>(instruction_->source(source))[lane_];
  }

  [[nodiscard]] std::optional<uint32_t> multicast_mask() const {
    if (!form_.multicasts) return std::nullopt;
    const uint32_t mask = static_cast<uint16_t>(number(kMulticastMask));
    const int blocks = warp_->launch().blocks_per_cluster();
    if (mask == 0 || (mask >> blocks) != 0)
      raise("bad_copy", fmt::format("the multicast mask is {:#b}, and the cluster has {} blocks", mask, blocks));
    return mask;
  }

  void plan_bytes() {
    const uint32_t bytes = number(kExtent);
    if (bytes % kChunkBytes != 0)
      raise("bad_copy", fmt::format("a bulk copy moves a multiple of 16 bytes, not {}", bytes));
    if (bytes > warp_->card().block_shared_bytes())
      raise("out_of_bounds", fmt::format("a bulk copy of {} bytes does not fit shared memory", bytes));
    const uint64_t source = address(kSourceAddress, form_.source);
    const uint64_t target = address(kTargetAddress, form_.target);
    for (uint32_t at = 0; at < bytes; at += kChunkBytes) copy_.chunks.push_back({source + at, target + at});
  }

  TensorMap read_map() {
    const uint64_t start = address(is_store() ? kTargetAddress : kSourceAddress, Space::kGeneric);
    const uint64_t space = base_of_space(start);
    if (space == kSharedBase || space == kLocalBase)
      raise("bad_address_space",
            "a tensor map must be in global or constant memory, or be a __grid_constant__ parameter");
    if (start % kTensorMapAlignment != 0) raise("misaligned", "a tensor map must lie at a multiple of 64 bytes");
    const HappensBefore& order = warp_->checks().order();
    const WarpView view = order.view_of(warp_->index(), {order.view(warp_->index()).now(), lane_, false});
    Request request{.size = kChunkBytes,
                    .warp = warp_->index(),
                    .lanes = lane_bit(sizeof(TensorMap) / kChunkBytes) - 1,
                    .statement = instruction_->statement,
                    .issued = &view};
    for (uint64_t lane = 0; lane < kLanes; ++lane) request.addresses[lane] = start + lane * kChunkBytes;
    Payload payload;
    warp_->memory().load(request, payload);
    if (payload.has_twin) warp_->checks().on_undefined_use(copy_.place, "is used as a tensor map");
    if (space != kParameterBase) changeable_map_ = start;
    TensorMap map;
    std::memcpy(&map, payload.data.data(), sizeof(map));
    return map;
  }

  void require_valid(const TensorMap& map) const {
    if (const std::string_view fault = map.find_fault(); !fault.empty())
      raise("bad_descriptor", fmt::format("the tensor map is invalid: {}", fault));
    if (map.rank() != form_.rank)
      raise("bad_descriptor",
            fmt::format("the copy has {} coordinates, and its tensor map {}", form_.rank, map.rank()));
    if (map.interleave == TensorMap::kNotInterleaved) return;
    Finding finding =
        warp_->log().make("unsupported", copy_.place, "the simulator lacks copies of interleaved tensors");
    finding.severity = QC_SIM_UNSUPPORTED;
    throw Abort(finding);
  }

  void plan_box() {
    constexpr uint64_t kBoxAlignment = 128;
    const TensorMap map = read_map();
    require_valid(map);
    const uint64_t shared = is_store() ? address(kSourceAddress, form_.source) : address(kTargetAddress, form_.target);
    if (shared % kBoxAlignment != 0) raise("misaligned", "a box must lie at a multiple of 128 bytes in shared memory");
    TensorMap::Coordinates start{};
    for (int dimension = 0; dimension < form_.rank; ++dimension)
      start[dimension] = static_cast<int32_t>(number(kExtent + dimension));
    if (int64_t{start[0]} * map.type().bytes() % kChunkBytes != 0)
      raise("misaligned",
            fmt::format("a box must start at a multiple of 16 bytes in its row, and not at element {}", start[0]));
    copy_.chunks = map.chunks_of(start, shared);
    if (is_store()) return plan_store(map, start);
    copy_.fills_with_nan = map.fills_with_nan != 0;
    copy_.rounds_to_tf32 = map.element == TensorMap::kTF32 || map.element == TensorMap::kTF32Ftz;
  }

  // A store is clipped in whole chunks, so it writes past a row that ends inside one.
  void plan_store(const TensorMap& map, const TensorMap::Coordinates& start) {
    if (std::ranges::min(start) < 0) raise("bad_copy", "a tensor store cannot start at a negative coordinate");
    std::erase_if(copy_.chunks, [](const Chunk& chunk) { return chunk.bytes_inside == 0; });
    for (Chunk& chunk : copy_.chunks) chunk = {chunk.target, chunk.source};
    if (!form_.reduces) return;
    copy_.reduction = {form_.operation, map.type(),
                       map.element == TensorMap::kF32Ftz || map.element == TensorMap::kTF32Ftz};
    if (!copy_.reduction->is_defined()) raise("bad_copy", "this reduction does not exist for the tensor map's type");
  }

  const Instruction* instruction_;
  Warp* warp_;
  int lane_;
  BulkForm form_;
  BulkCopy copy_;
  std::optional<uint64_t> changeable_map_;
};

void issue_bulk_copies(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) { BulkIssue(instruction, warp, lane).run(); });
}

void commit_bulk_group(const Instruction& /*instruction*/, Warp& warp, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) { warp.cluster().bulk_copies().commit(warp.index() * kLanes + lane); });
}

template <bool kOnlyReads>
void wait_for_bulk_groups(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  BulkCopies& copies = warp.cluster().bulk_copies();
  for_each_lane(lanes, [&](int lane) { copies.wait(warp.index() * kLanes + lane, instruction.immediate, kOnlyReads); });
  if (!kOnlyReads && copies.has_due_reductions()) warp.sleep(Warp::Wait::kReductions);
}

// For st.async and red.async. The values follow the two addresses.
void send_values(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  constexpr int kFirstValue = kSourceAddress + 2;
  const auto form = std::bit_cast<BulkForm>(instruction.immediate);
  const int bytes = form.bits / 8;
  const int count = instruction.operand_count - kFirstValue;
  Request target = request_for(instruction, warp, lanes, kTargetAddress, form.target, count * bytes);
  const Request barriers = request_for(instruction, warp, lanes, kSourceAddress, form.target, sizeof(uint64_t));
  Payload payload{.has_twin = warp.has_twin()};
  for_each_lane(lanes, [&](int lane) {
    for (int i = 0; i < count; ++i) {
      const uint32_t value = instruction.source(kFirstValue + i);
      const int at = (lane * count + i) * bytes;
      std::memcpy(&payload.data[at], warp.registers().at<std::byte>(value) + std::ptrdiff_t{lane} * bytes, bytes);
      if (payload.has_twin)
        std::memcpy(&payload.twin[at], warp.twin().at<std::byte>(value) + std::ptrdiff_t{lane} * bytes, bytes);
    }
    if (base_of_space(target.addresses[lane]) != kSharedBase)
      throw Abort(warp.log().make("bad_address_space", warp.place(instruction, lane_bit(lane)),
                                  "st.async and red.async reach only shared memory"));
    target.lanes = lane_bit(lane);
    warp.cluster().bulk_copies().send(target, payload, form.reduction(), barriers.addresses[lane]);
  });
}

void take_operation(Decoder& d, BulkForm& form) {
  form.reduces = true;
  form.operation =
      static_cast<Reduction::Operation>(d.require_one_of({"add", "min", "max", "inc", "dec", "and", "or", "xor"}));
}

Type take_element_type(Decoder& d, BulkForm& form) {
  const Type type = d.take_type();
  form.kind = type.kind;
  form.bits = type.bits;
  d.take("noftz");
  const std::optional<Reduction> reduction = form.reduction();
  if (reduction && (type.paired || !reduction->is_defined())) d.refuse();
  return type;
}

void add_address(Decoder& d, ptx::Operand brackets, Space space, Decoder::Registers& sources) {
  brackets.items.resize(std::min<std::size_t>(brackets.items.size(), 1));  // Without a box's coordinates.
  const Address address = d.address(brackets, space);
  sources.insert(sources.end(), {address.base, d.constant(address.offset, true)});
}

BulkForm take_bulk_form(Decoder& d) {
  BulkForm form{.target = d.take_space(), .source = d.take_space()};
  if (d.take("tensor")) {
    form.rank = 1 + d.require_one_of({"1d", "2d", "3d", "4d", "5d"});
    d.take("tile");
  }
  if (d.take("reduce")) take_operation(d, form);
  if (form.reduces && form.rank == 0) take_element_type(d, form);
  form.multicasts = d.take("multicast::cluster");
  d.require_one_of({form.target == Space::kGlobal ? "bulk_group" : "mbarrier::complete_tx::bytes"});
  const bool is_load = form.source == Space::kGlobal && generic_base(form.target) == kSharedBase;
  const bool is_between_blocks = form.target == Space::kClusterShared && form.rank == 0;
  if (!is_load && (form.source != Space::kShared || (form.target != Space::kGlobal && !is_between_blocks))) d.refuse();
  return form;
}

// The operands are the target and the source, then as far as they apply a size, an mbarrier, a mask and a cache policy.
void decode_bulk_issue(Decoder& d) {
  const BulkForm form = take_bulk_form(d);
  const bool is_store = form.target == Space::kGlobal;
  const int barrier = form.rank == 0 ? 3 : 2;
  const int hints = d.take("L2::cache_hint") ? 1 : 0;
  d.finish();
  d.expect_operands(barrier + (is_store ? 0 : 1) + (form.multicasts ? 1 : 0) + hints);

  const auto space_of = [&](Space space) {
    return form.rank != 0 && space == Space::kGlobal ? Space::kGeneric : space;
  };
  Decoder::Registers sources;
  add_address(d, d.operand(0), space_of(form.target), sources);
  add_address(d, d.operand(1), space_of(form.source), sources);
  if (!is_store) add_address(d, d.operand(barrier), form.target, sources);
  sources.resize(kMulticastMask, d.constant(0));
  sources.push_back(form.multicasts ? d.source(barrier + 1, kB16) : d.constant(0));
  if (form.rank == 0) {
    sources.push_back(d.source(2, kB32));
  } else {
    const std::vector<ptx::Operand>& tensor = d.operand(is_store ? 0 : 1).items;
    if (tensor.size() != 2 || tensor[1].items.size() != form.rank)
      d.malformed("it needs a coordinate for each dimension");
    for (const ptx::Operand& coordinate : tensor[1].items) sources.push_back(d.source(coordinate, kB32));
  }
  Instruction& issue = d.emit_effect(issue_bulk_copies, {}, sources);
  issue.immediate = std::bit_cast<uint64_t>(form);
  issue.caching = Caching::kBeyondL1;
}

}  // namespace

void decode_bulk_copy(Decoder& d) {
  // Like every cache hint, it changes no value.
  if (d.take("prefetch")) return d.drop_with_prefix("");
  if (d.take("commit_group")) {
    d.emit_effect(commit_bulk_group, {}, {});
  } else if (d.take("wait_group")) {
    Instruction& wait =
        d.emit_effect(d.take("read") ? wait_for_bulk_groups<true> : wait_for_bulk_groups<false>, {}, {});
    wait.step = Step::kWaiting;
    wait.immediate = d.literal(0);
  } else {
    decode_bulk_issue(d);
  }
}

void decode_async_store(Decoder& d) {
  BulkForm form{.target = d.take_space()};
  d.require_one_of({"mbarrier::complete_tx::bytes"});
  d.take_one_of({"weak", "relaxed"});
  d.take("cluster");
  if (d.opcode() == "red") take_operation(d, form);
  const Type type = take_element_type(d, form);
  const std::optional<int> vector = d.take_one_of({"v2", "v4"});
  const std::size_t count = vector ? 2 << *vector : 1;
  if (type.bits < 32 || count * type.bytes() > kMaxAccessBytes) d.refuse();
  d.expect_operands(3);
  d.expect_elements(1, count);
  Decoder::Registers sources;
  add_address(d, d.operand(0), form.target, sources);
  add_address(d, d.operand(2), form.target, sources);
  for (const ptx::Operand& value : d.elements(1)) sources.push_back(d.source(value, type));
  d.emit_effect(send_values, {}, sources).immediate = std::bit_cast<uint64_t>(form);
}

}  // namespace quantcheck::sim
