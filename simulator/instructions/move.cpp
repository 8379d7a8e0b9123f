// mov, with its packing and unpacking forms, and conversions between address spaces.
#include "simulator/instructions/opcodes.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

Type part_type(Decoder& d, Type whole, std::size_t parts) {
  if ((parts != 2 && parts != 4) || whole.bits / static_cast<int>(parts) < 8)
    d.malformed("a vector has the wrong length");
  return {Type::kBits, whole.bits / static_cast<int>(parts)};
}

Register pack_parts(Decoder& d, Type type, std::span<const ptx::Operand> parts) {
  const Type part = part_type(d, type, parts.size());
  Register whole = d.constant(0, type.is_wide());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    // Each part replaces everything from its position up, and with it the junk above the part before.
    whole = for_width(type, [&]<class T>() {
      return d.apply([](T below, uint32_t value,
                        uint32_t shift) -> T { return (below & ~(~T{0} << shift)) | (T{value} << shift); },
                     whole, d.source(parts[i], part), d.constant(i * part.bits));
    });
  }
  return whole;
}

void unpack_parts(Decoder& d, Type type, std::span<const ptx::Operand> parts) {
  const Type part = part_type(d, type, parts.size());
  const Register whole = d.source(1, type);
  Decoder::Registers values;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    values.push_back(for_width(type, [&]<class T>() {
      return d.apply([](T x, uint32_t shift, uint32_t mask) { return static_cast<uint32_t>(x >> shift) & mask; }, whole,
                     d.constant(i * part.bits), d.constant(~uint32_t{0} >> (32 - part.bits)));
    }));
  }
  for (std::size_t i = parts.size(); i-- > 0;) d.assign(parts[i], part, values[i]);
}

void decode_mov(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(2);
  if (d.elements(0).size() > 1) {
    d.finish();  // mov.v2 and mov.v4 look alike, but mean something else.
    return unpack_parts(d, type, d.elements(0));
  }
  d.assign(type, d.elements(1).size() > 1 ? pack_parts(d, type, d.elements(1)) : d.source(1, type));
}

void decode_cvta(Decoder& d) {
  const bool from_generic = d.take("to");
  const uint64_t base = generic_base(d.take_space());
  const Type type = d.take_type();
  d.expect_operands(2);
  if (!type.is_wide()) d.refuse();
  d.assign(type, d.apply([](uint64_t address, uint64_t shift) { return address + shift; }, d.source(1, type),
                         d.constant(from_generic ? -base : base, true)));
}

void decode_isspacep(Decoder& d) {
  const Space space = d.take_space();
  d.expect_operands(2);
  if (space == Space::kConstant) d.refuse();
  const auto lies_in = [](uint64_t address, uint64_t wanted) {
    const uint64_t base = base_of_space(address);
    return (base == kSharedBase || base == kLocalBase || base == kParameterBase ? base : 0) == wanted;
  };
  const Register address = d.source(1, kB64);
  Register result = d.apply(lies_in, address, d.constant(generic_base(space), true));
  if (space == Space::kShared) {
    const Register rank = d.source({.kind = ptx::Operand::kName, .name = "%cluster_ctarank"}, kB32);
    result = d.apply(
        [](bool is_shared, uint64_t in_cluster, int32_t own) { return is_shared && rank_of_shared(in_cluster) == own; },
        result, address, rank);
  }
  d.assign(kPred, result);
}

}  // namespace

void add_move_opcodes(OpcodeTable& table) {
  table.insert({{"mov", decode_mov}, {"cvta", decode_cvta}, {"isspacep", decode_isspacep}});
}

}  // namespace quantcheck::sim
