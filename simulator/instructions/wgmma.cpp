#include "simulator/instructions/wgmma.hpp"

#include "simulator/instructions/wgmma_operands.hpp"
#include "simulator/machine/cluster.hpp"

namespace quantcheck::sim {
namespace {

enum WgmmaSource : uint8_t { kAccumulates, kDescriptorOfB, kOperandA };
constexpr int kFragmentsOfA = 4;
constexpr int kWarpRows = kWgmmaRows / kWarpgroupWarps;

// One wgmma, once all four warps have come to it.
class WgmmaIssue {
 public:
  WgmmaIssue(const Instruction& instruction, Warp& last, Warpgroup& group)
      : instruction_(&instruction), form_(std::bit_cast<WgmmaForm>(instruction.immediate)), group_(&group) {
    for (int i = 0; i < kWarpgroupWarps; ++i) warps_[i] = &last.cluster().warp(group.first_warp() + i);
  }

  void run() {
    read_operands();
    WgmmaTile tile;  // Not cleared: only the accumulators of its form are used.
    tile.form = form_;
    tile.a = a_.lines.data();
    tile.b = b_.lines.data();
    for (int i = 0; i < kWarpgroupWarps; ++i) prepare_accumulators(*warps_[i], i, tile.accumulators[i].data());
    multiply(tile);
    for (Warp* warp : warps_) {
      if (warp->has_twin()) toggle_twins(*warp);
    }
    group_->issue();
    // As many mma.sync would do the same work.
    warps_[0]->cluster().charge(std::uint64_t{kWarpgroupWarps} * (form_.column_groups - 1));
  }

 private:
  [[nodiscard]] std::span<const uint32_t> accumulators_of(const Warp& warp) const {
    return std::span(group_->member(warp.index()).accumulators).first(form_.accumulators());
  }

  [[nodiscard]] uint64_t descriptor(int source) const {
    const uint64_t bits = *warps_[0]->registers().at<uint64_t>(instruction_->source(source));
    for (Warp* warp : warps_) {
      warp->require_defined(*instruction_, kAllLanes, source, "is used as a matrix descriptor");
      const uint64_t* own = warp->registers().at<uint64_t>(instruction_->source(source));
      if (std::count(own, own + kLanes, bits) == kLanes) continue;
      throw Abort(warp->log().make("bad_descriptor",
                                   warp->place(*instruction_, lanes_where([&](int lane) { return own[lane] != bits; })),
                                   "all threads of a warpgroup must give a wgmma the same matrix descriptor"));
    }
    return bits;
  }

  // Each warp reads its own rows of A, and so must itself be ordered after their writes. All four read B.
  void read_operands() {
    const std::span<const uint32_t> fragments = operand_a_of(*instruction_);
    const uint64_t descriptor_of_a = fragments.empty() ? descriptor(kOperandA) : 0;
    const HappensBefore& order = warps_[0]->checks().order();
    const auto request_by = [&](const WarpView& view) {
      return Request{.space = Space::kShared,
                     .size = kChunkBytes,
                     .warp = view.warp,
                     .statement = instruction_->statement,
                     .issued = &view};
    };
    WarpView common = order.view_of(group_->first_warp(), {group_->end_of_next()});
    for (int i = 0; i < kWarpgroupWarps; ++i) {
      Warp& warp = *warps_[i];
      common.meet(order.view(warp.index()));
      if (fragments.empty()) {
        const WarpView own = order.view_of(warp.index(), {group_->end_of_next()});
        read_operand(warp, request_by(own), descriptor_of_a, form_.transposes_a, i * kWarpRows, kWarpRows, a_);
      } else {
        read_operand(warp, fragments, i * kWarpRows, a_);
      }
    }
    read_operand(*warps_[0], request_by(common), descriptor(kDescriptorOfB), form_.transposes_b, 0, form_.columns(),
                 b_);
  }

  // Of one sum in each lane. Lane 4g + t has the row g after the first, and the column 2t after the first.
  [[nodiscard]] LaneMask lanes_with_unknown_factor(int first_row, int first_column) const {
    constexpr LaneMask kFirstRowLanes = 0xf;
    constexpr LaneMask kFirstColumnLanes = 0x11111111;
    LaneMask lanes = 0;
    for (int g = 0; g < kFragmentSide; ++g) lanes |= a_.unknown[first_row + g] != 0 ? kFirstRowLanes << (4 * g) : 0;
    for (int t = 0; t < 4; ++t) lanes |= b_.unknown[first_column + 2 * t] != 0 ? kFirstColumnLanes << t : 0;
    if (form_.sums != Element::kS32 || lanes == 0) return lanes;
    return lanes & lanes_where([&](int lane) { return is_unknown(first_row + lane / 4, first_column + lane % 4 * 2); });
  }

  // An integer that is known to be 0 hides its partner. A float does not, as the partner may be a NaN.
  [[nodiscard]] bool is_unknown(int row, int column) const {
    const auto may_count = [](const WgmmaOperand& operand, int line) {
      return operand.unknown[line] | lanes_where([&](int byte) { return operand.lines[line][byte] != 0; });
    };
    return ((a_.unknown[row] & may_count(b_, column)) | (b_.unknown[column] & may_count(a_, row))) != 0;
  }

  // Turns the twins of the accumulators into masks of their unknown bits, or back.
  void toggle_twins(Warp& warp) const {
    for (const uint32_t offset : accumulators_of(warp)) {
      const uint32_t* values = warp.registers().at<uint32_t>(offset);
      auto* twin = warp.twin().at<uint32_t>(offset);
      for (int lane = 0; lane < kLanes; ++lane) twin[lane] ^= values[lane];
    }
  }

  // A sum with any unknown term is unknown in all its bits.
  void spread_unknown_bits(Warp& warp, int position) const {
    const int per_register = form_.sums == Element::kHalf ? 2 : 1;
    const bool has_unknown_factor = a_.has_unknown || b_.has_unknown;
    for (int i = 0; i < form_.accumulators() * per_register; ++i) {
      auto* unknown = warp.twin().at<uint32_t>(accumulators_of(warp)[i / per_register]);
      const uint32_t bits = per_register == 1 ? ~uint32_t{0} : uint32_t{0xffff} << (i % 2 * 16);
      for (int lane = 0; lane < kLanes; ++lane) unknown[lane] |= (unknown[lane] & bits) != 0 ? bits : 0;
      if (!has_unknown_factor) continue;
      const int first_row = position * kWarpRows + i / 2 % 2 * kFragmentSide;
      const int first_column = i / 4 * kFragmentSide + i % 2;
      const LaneMask lanes = lanes_with_unknown_factor(first_row, first_column);
      for (int lane = 0; lane < kLanes; ++lane) unknown[lane] |= ((lanes >> lane) & 1) * bits;
    }
  }

  void prepare_accumulators(Warp& warp, int position, uint32_t** registers) const {
    warp.require_defined(*instruction_, kAllLanes, kAccumulates, "decides whether a wgmma accumulates");
    if (a_.has_unknown || b_.has_unknown) warp.start_twin();
    if (b_.has_unknown) warp.checks().on_shared_operand(group_->first_warp(), warp.index());
    const bool accumulates = warp.true_lanes(instruction_->source(kAccumulates)) != 0;
    for (const uint32_t offset : accumulators_of(warp)) {
      *registers++ = warp.registers().at<uint32_t>(offset);
      if (!accumulates) std::fill_n(warp.registers().at<uint32_t>(offset), kLanes, 0);
      if (!accumulates && warp.has_twin()) std::fill_n(warp.twin().at<uint32_t>(offset), kLanes, 0);
    }
    if (!warp.has_twin()) return;
    toggle_twins(warp);
    spread_unknown_bits(warp, position);
  }

  const Instruction* instruction_;
  WgmmaForm form_;
  Warpgroup* group_;
  std::array<Warp*, kWarpgroupWarps> warps_{};
  WgmmaOperand a_;
  WgmmaOperand b_;
};

// Every wgmma instruction is .sync.aligned.
void join_lanes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  require_whole_warp(instruction, warp, lanes);
  warp.checks().order().on_warp_sync(warp.index(), kAllLanes);
}

// With scale-d off, the accumulators need not have been written.
void emit_accumulators(Decoder& d, const WgmmaForm& form, Register accumulates) {
  d.expect_elements(0, form.accumulators());
  std::vector<Decoder::Registers> parts;
  for (const ptx::Operand& element : d.elements(0)) {
    if (parts.empty() || parts.back().size() == Instruction::kMaxOperands) parts.emplace_back();
    parts.back().push_back(d.declared_register(element));
  }
  for (const Decoder::Registers& part : parts) {
    Instruction& use = d.emit_effect([](const Instruction&, Warp&, LaneMask) {}, {}, part);
    use.guard = accumulates.id;
    use.guard_negated = false;
  }
  for (std::size_t i = 0; i < parts.size(); ++i)
    d.emit_effect(bind_accumulators, parts[i], {}).immediate = i * Instruction::kMaxOperands;
}

bool warpgroups_have(const WgmmaForm& form) {
  if (form.sums == Element::kS32)
    return bits_of(form.a) == bits_of(form.b) &&
           (form.a == Element::kBit || (is_integer(form.a) && is_integer(form.b) && bits_of(form.a) == 8));
  if (is_fp8(form.a) && is_fp8(form.b)) return form.sums == Element::kSingle || form.sums == Element::kHalf;
  if (form.a != form.b || form.a > Element::kTF32) return false;
  return form.sums == Element::kSingle || (form.sums == Element::kHalf && form.a == Element::kHalf);
}

WgmmaForm take_wgmma_form(Decoder& d) {
  WgmmaForm form{.sums = take_element(d)};
  form.a = take_element(d);
  form.b = take_element(d);
  form.saturates = d.take("satfinite");
  if (form.a == Element::kBit && !(d.take("and") && d.take("popc"))) d.refuse();
  for (int columns = kFragmentSide; columns <= kMostWgmmaColumns && form.column_groups == 0; columns += kFragmentSide) {
    if (d.take(fmt::format("m64n{}k{}", columns, kWgmmaLineBytes * 8 / bits_of(form.a))))
      form.column_groups = columns / kFragmentSide;
  }
  d.finish();
  if (form.column_groups == 0 || !warpgroups_have(form)) d.refuse();
  return form;
}

// The operands are D, A, B and scale-d. Floating-point types go on with the signs of A and B, and those of 16 bits
// with whether A, if it is in shared memory, and B are transposed.
void decode_wgmma_product(Decoder& d) {
  constexpr int kSignOfA = 4;
  WgmmaForm form = take_wgmma_form(d);
  const bool has_a_in_registers = d.operand(1).kind == ptx::Operand::kVector;
  const int signs = form.sums == Element::kS32 ? 0 : 2;
  const int transpositions = bits_of(form.a) != 16 ? 0 : 2 - static_cast<int>(has_a_in_registers);
  d.expect_operands(kSignOfA + signs + transpositions);
  form.negates = signs != 0 && d.literal(kSignOfA) != d.literal(kSignOfA + 1);
  form.transposes_a = transpositions == 2 && d.literal(kSignOfA + signs) != 0;
  form.transposes_b = transpositions != 0 && d.literal(d.operand_count() - 1) != 0;

  Decoder::Registers sources{d.source(3, kPred), d.source(2, kB64)};
  d.expect_elements(1, has_a_in_registers ? kFragmentsOfA : 1);
  for (const ptx::Operand& element : d.elements(1))
    sources.push_back(d.source(element, has_a_in_registers ? kB32 : kB64));
  emit_warp_wide(d, join_lanes, 0, {});
  emit_accumulators(d, form, sources[kAccumulates]);
  Instruction& product = d.emit_effect(issue_wgmma, {}, sources);
  product.step = Step::kWaiting;
  product.immediate = std::bit_cast<uint64_t>(form);
}

void decode_wgmma(Decoder& d) {
  enum Action : uint8_t { kMultiply, kFence, kCommit, kWait };
  const auto action = static_cast<Action>(d.require_one_of({"mma_async", "fence", "commit_group", "wait_group"}));
  for (const char* required : {"sync", "aligned"}) d.require_one_of({required});
  if (action == kMultiply) return decode_wgmma_product(d);
  d.expect_operands(action == kWait ? 1 : 0);
  emit_warp_wide(d, join_lanes, 0, {});
  if (action == kCommit) d.emit_effect(commit_wgmma, {}, {});
  if (action == kWait) d.emit_effect(wait_for_wgmma, {}, {}).immediate = d.literal(0);
}

}  // namespace

std::span<const uint32_t> operand_a_of(const Instruction& instruction) {
  if (instruction.operand_count != kOperandA + kFragmentsOfA) return {};
  return {&instruction.operands[kOperandA], kFragmentsOfA};
}

void bind_accumulators(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  Warpgroup::Member& member = warp.cluster().warpgroup_of(warp).member(warp.index());
  std::copy_n(instruction.operands.begin(), instruction.result_count, &member.accumulators[instruction.immediate]);
}

void issue_wgmma(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  Warpgroup& group = warp.cluster().warpgroup_of(warp);
  const int last_warp = group.first_warp() + kWarpgroupWarps - 1;
  if (warp.launch().block_of(last_warp) != warp.rank()) {
    throw Abort(
        warp.log().make("partial_warp", warp.place(instruction, lanes),
                        "a wgmma needs four whole warps, from a multiple of four on, and the block ends before"));
  }
  if (!group.arrive(warp.place(instruction, lanes), warp.log())) return warp.sleep(Warp::Wait::kWarpgroup);
  WgmmaIssue(instruction, warp, group).run();
  for (int other = group.first_warp(); other <= last_warp; ++other)
    warp.cluster().warp(other).wake(Warp::Wait::kWarpgroup);
}

void commit_wgmma(const Instruction& /*instruction*/, Warp& warp, LaneMask /*lanes*/) {
  warp.cluster().warpgroup_of(warp).commit(warp.index());
}

void wait_for_wgmma(const Instruction& instruction, Warp& warp, LaneMask /*lanes*/) {
  warp.cluster().warpgroup_of(warp).wait(warp.index(), instruction.immediate);
}

void add_wgmma_opcodes(OpcodeTable& table) { table.insert({"wgmma", decode_wgmma}); }

}  // namespace quantcheck::sim
