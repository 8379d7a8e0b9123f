// Fences between the ways by which memory is reached, and the instructions that change a tensor map.
#include <cstddef>
#include <cstring>

#include "simulator/instructions/matrix.hpp"
#include "simulator/instructions/memory_order.hpp"
#include "simulator/machine/tensor_map.hpp"
#include "simulator/machine/warp.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

enum MapSource : uint8_t { kMapAddress, kMapValue, kMapDetail };

// The detail is the field's offset in the map.
template <class Field>
void replace_field(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const uint32_t offset = *warp.registers().at<uint32_t>(instruction.source(kMapDetail));
  const Request request =
      warp.request(instruction, lanes, sizeof(Field), kMapAddress, instruction.space, instruction.immediate + offset);
  warp.require_defined(instruction, lanes, kMapValue, "is put into a tensor map");
  Payload payload;
  for_each_lane(lanes, [&](int lane) {
    const auto value = static_cast<Field>(warp.registers().at<LaneOf<Field>>(instruction.source(kMapValue))[lane]);
    std::memcpy(&payload.data[lane * sizeof(Field)], &value, sizeof(Field));
    if (base_of_space(request.addresses[lane]) != kSharedBase)
      warp.checks().tensor_maps().watch(request.addresses[lane] - offset);
  });
  warp.memory().store(request, payload);
}

struct MapField {
  std::string_view name;
  std::size_t offset;
  std::size_t bytes;
  std::size_t count = 0;  // Of one that has an element for each dimension.
};

constexpr auto kMapFields = std::to_array<MapField>({
    {"global_address", offsetof(TensorMap, address), 8},
    {"rank", offsetof(TensorMap, last_dimension), 1},
    {"box_dim", offsetof(TensorMap, box), 4, kMaxTensorRank},
    {"global_dim", offsetof(TensorMap, last_indices), 4, kMaxTensorRank},
    {"global_stride", offsetof(TensorMap, pitches), 8, kMaxTensorRank - 1},
    {"element_stride", offsetof(TensorMap, steps), 4, kMaxTensorRank},
    {"elemtype", offsetof(TensorMap, element), 1},
    {"interleave_layout", offsetof(TensorMap, interleave), 1},
    {"swizzle_mode", offsetof(TensorMap, swizzle), 1},
    {"fill_mode", offsetof(TensorMap, fills_with_nan), 1},
});

void decode_map_replacement(Decoder& d) {
  for (const char* required : {"tile", "b1024"}) d.require_one_of({required});
  const auto* field = std::ranges::find_if(kMapFields, [&](const MapField& each) { return d.take(each.name); });
  if (field == kMapFields.end()) d.refuse();
  const Space space = d.take_space();
  d.take_type();
  d.expect_operands(field->count == 0 ? 2 : 3);
  const uint64_t dimension = field->count == 0 ? 0 : d.literal(1);
  if (dimension != 0 && dimension >= field->count) d.refuse();
  const bool is_wide = field->bytes == sizeof(uint64_t);
  Register value = d.source(d.operand_count() - 1, is_wide ? kB64 : kB32);
  if (field->name == "global_dim") value = d.apply([](uint32_t size) { return size - 1; }, value);
  const Effect narrow = field->bytes == 1 ? replace_field<uint8_t> : replace_field<uint32_t>;
  emit_access(d, {.space = space}, is_wide ? replace_field<uint64_t> : narrow, d.address(0, space), {},
              {value, d.constant(field->offset + dimension * field->bytes)});
}

// The warp copies a map from shared to global memory, a word for each lane. The detail is the source's offset.
void publish_map(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  require_whole_warp(instruction, warp, lanes);
  const uint64_t offset = *warp.registers().at<uint64_t>(instruction.source(kMapDetail));
  Request source = warp.request(instruction, lanes, sizeof(uint32_t), kMapValue, Space::kShared, offset);
  Request target = warp.request(instruction, lanes, sizeof(uint32_t));
  warp.checks().tensor_maps().watch(target.addresses[0]);
  for (int lane = 1; lane < kLanes; ++lane) {
    source.addresses[lane] = source.addresses[0] + lane * sizeof(uint32_t);
    target.addresses[lane] = target.addresses[0] + lane * sizeof(uint32_t);
  }
  Payload payload;
  warp.checks().order().on_warp_sync(warp.index(), kAllLanes);
  warp.memory().load(source, payload);
  warp.memory().store(target, payload);
  warp.checks().order().on_warp_sync(warp.index(), kAllLanes);
  warp.checks().tensor_maps().on_release();
}

void decode_tensormap(Decoder& d) {
  if (d.take("replace")) return decode_map_replacement(d);
  for (const char* required :
       {"cp_fenceproxy", "global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"})
    d.require_one_of({required});
  const Strength scope = take_scope(d);
  d.expect_operands(3);
  const Address target = d.address(0, Space::kGlobal);
  const Address source = d.address(1, Space::kShared);
  emit_warp_wide(d, publish_map, 0, {target.base, source.base, d.constant(source.offset, true)});
  d.last().space = Space::kGlobal;
  d.last().immediate = target.offset;
  emit_release(d, scope);
}

void acquire_maps(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const Request request = warp.request(instruction, lanes, 1);
  for_each_lane(lanes, [&](int lane) { warp.checks().tensor_maps().on_acquire(request.addresses[lane]); });
}

void decode_map_fence(Decoder& d) {
  const Strength scope = take_scope(d);
  if (d.require_one_of({"acquire", "release"}) == 0) {
    d.expect_operands(2);
    return emit_access(d, {}, acquire_maps, d.address(0, Space::kGeneric), {}, {});
  }
  d.emit_effect([](const Instruction&, Warp& warp, LaneMask) { warp.checks().tensor_maps().on_release(); }, {}, {});
  emit_release(d, scope);
}

}  // namespace

void decode_proxy_fence(Decoder& d) {
  if (d.take("tensormap::generic")) return decode_map_fence(d);
  // No memory here has two addresses.
  if (d.take("alias")) return;
  Space space = Space::kShared;
  if (d.take("async::generic")) {
    d.require_one_of({"acquire", "release"});
    take_scope(d);
  } else {
    d.require_one_of({"async"});
    space = d.take_space();
  }
  const Effect fence = [](const Instruction& instruction, Warp& warp, LaneMask) {
    warp.checks().order().on_proxy_fence(warp.index(), instruction.space);
  };
  d.emit_effect(fence, {}, {}).space = space;
}

void add_tensor_map_opcodes(OpcodeTable& table) { table.insert({"tensormap", decode_tensormap}); }

}  // namespace quantcheck::sim
