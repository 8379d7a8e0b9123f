// Logic, shifts, bit fields and byte permutations.
#include <algorithm>
#include <bit>

#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {
namespace {

template <class T>
constexpr uint32_t kBitsOf = 8 * sizeof(T);

// Amounts of the type's width or more shift everything out.
template <class T>
T shifted_left(T value, uint32_t amount) {
  return amount < kBitsOf<T> ? value << (amount % kBitsOf<T>) : 0;
}

template <class T>
T shifted_right(T value, uint32_t amount) {
  const T shifted = value >> std::min(amount, kBitsOf<T> - 1);
  return std::is_signed_v<T> || amount < kBitsOf<T> ? shifted : 0;
}

template <class T>
T low_bits(uint32_t count) {
  return ~shifted_left(~T{0}, count);
}

// and, or, xor and not.
void decode_logic(Decoder& d) {
  const Type type = d.take_type();
  const bool inverts = d.opcode() == "not";
  d.expect_operands(inverts ? 2 : 3);
  const Register a = d.source(1, type);
  const Register b = inverts ? d.constant(type == kPred ? 1 : ~uint64_t{0}, type.is_wide()) : d.source(2, type);
  d.assign(type, for_width(type, [&]<class T>() {
             if (d.opcode() == "and") return d.apply([](T x, T y) -> T { return x & y; }, a, b);
             if (d.opcode() == "or") return d.apply([](T x, T y) -> T { return x | y; }, a, b);
             return d.apply([](T x, T y) -> T { return x ^ y; }, a, b);
           }));
}

struct TruthTable {
  static void run(const Instruction& instruction, RegisterFile registers, LaneMask /*lanes*/) {
    std::array<uint32_t, 8> rows{};  // All ones where the table's bit is set.
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = -static_cast<uint32_t>((instruction.immediate >> i) & 1);
    const auto pick = [](uint32_t selector, uint32_t if_clear, uint32_t if_set) {
      return (selector & if_set) | (~selector & if_clear);
    };
    const uint32_t* a = registers.at<uint32_t>(instruction.source(0));
    const uint32_t* b = registers.at<uint32_t>(instruction.source(1));
    const uint32_t* c = registers.at<uint32_t>(instruction.source(2));
    auto* result = registers.at<uint32_t>(instruction.result());
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) {
      result[i] = pick(a[i], pick(b[i], pick(c[i], rows[0], rows[1]), pick(c[i], rows[2], rows[3])),
                       pick(b[i], pick(c[i], rows[4], rows[5]), pick(c[i], rows[6], rows[7])));
    }
  }
};

void decode_lop3(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(5);
  // Nearly every dequantizer's, and a tenth of the general table's work.
  constexpr uint64_t kAndOr = 0xea;
  if (d.literal(4) == kAndOr) {
    return d.assign(type, d.apply([](uint32_t a, uint32_t b, uint32_t c) { return (a & b) | c; }, d.source(1, kB32),
                                  d.source(2, kB32), d.source(3, kB32)));
  }
  const Register result = d.temporary();
  d.emit_compute(compiled<TruthTable>(), {result}, {d.source(1, kB32), d.source(2, kB32), d.source(3, kB32)})
      .immediate = d.literal(4);
  d.assign(type, result);
}

void decode_shl(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(3);
  d.assign(type, for_width(type, [&]<class T>() {
             return d.apply([](T x, uint32_t amount) { return shifted_left(x, amount); }, d.source(1, type),
                            d.source(2, kB32));
           }));
}

void decode_shr(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(3);
  d.assign(type, for_integer(type, [&]<class T>() {
             return d.apply([](T x, uint32_t amount) { return shifted_right(x, amount); }, d.integer(1, type),
                            d.source(2, kB32));
           }));
}

// A width or a position, which wraps at 32 or is clamped to it.
Register bit_amount(Decoder& d, int operand, bool clamps) {
  return clamps ? d.apply([](uint32_t n) { return std::min(n, 32U); }, d.source(operand, kB32))
                : d.apply([](uint32_t n) { return n % 32; }, d.source(operand, kB32));
}

void decode_funnel_shift(Decoder& d) {
  const bool left = d.require_one_of({"r", "l"}) == 1;
  const bool clamps = d.require_one_of({"wrap", "clamp"}) == 1;
  const Type type = d.take_type();
  d.expect_operands(4);
  const Register low = d.source(1, kB32);
  const Register high = d.source(2, kB32);
  const Register amount = bit_amount(d, 3, clamps);
  d.assign(
      type,
      left ? d.apply([](uint32_t a, uint32_t b, uint32_t n) { return shifted_left(b, n) | shifted_right(a, 32 - n); },
                     low, high, amount)
           : d.apply([](uint32_t a, uint32_t b, uint32_t n) { return shifted_left(b, 32 - n) | shifted_right(a, n); },
                     low, high, amount));
}

template <class T>
T extract_field(T value, uint8_t position, uint8_t length) {
  using Unsigned = std::make_unsigned_t<T>;
  const auto mask = low_bits<Unsigned>(length);
  const Unsigned field = static_cast<Unsigned>(shifted_right(value, position)) & mask;
  const bool negative = std::is_signed_v<T> && length > 0 && (shifted_right(value, position + length - 1U) & 1) != 0;
  return static_cast<T>(negative ? field | ~mask : field);
}

void decode_bfe(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(4);
  d.assign(type, for_integer(type, [&]<class T>() {
             return d.apply([](T x, uint32_t position, uint32_t length) { return extract_field(x, position, length); },
                            d.source(1, type), d.source(2, kB32), d.source(3, kB32));
           }));
}

void decode_bfi(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(5);
  d.assign(type, for_width(type, [&]<class T>() {
             return d.apply(
                 [](T field, T base, uint8_t position, uint8_t length) -> T {
                   const T mask = shifted_left(low_bits<T>(length), position);
                   return (base & ~mask) | (shifted_left(field, position) & mask);
                 },
                 d.source(1, type), d.source(2, type), d.source(3, kB32), d.source(4, kB32));
           }));
}

// Each nibble of the selector picks one of eight bytes; its top bit asks for the byte's sign instead.
uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const uint32_t choice = selector >> (4 * i);
    const uint32_t byte = (((choice & 4) != 0 ? high : low) >> (8 * (choice & 3))) & 0xff;
    result |= ((choice & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

void decode_prmt(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(4);
  d.assign(type, d.apply([](uint32_t a, uint32_t b, uint32_t selector) { return permute_bytes(a, b, selector); },
                         d.source(1, kB32), d.source(2, kB32), d.source(3, kB32)));
}

// Swaps the halves, then the halves of each half, and so on.
template <class T>
T reversed_bits(T value) {
  T lower_halves = ~T{0};
#pragma GCC unroll 6
  for (uint32_t width = kBitsOf<T> / 2; width != 0; width /= 2) {
    lower_halves ^= lower_halves << width;
    value = ((value >> width) & lower_halves) | ((value & lower_halves) << width);
  }
  return value;
}

// Or -1 if there is none. Unlike std::bit_width, this search by halves can be vectorised.
template <class T>
int32_t highest_set_bit(T value) {
  T position = 0;
#pragma GCC unroll 6
  for (uint32_t width = kBitsOf<T> / 2; width != 0; width /= 2) {
    const T shift = value >> width != 0 ? width : 0;
    value >>= shift;
    position += shift;
  }
  return value == 0 ? -1 : static_cast<int32_t>(position);
}

// popc, clz and brev.
void decode_bit_count(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(2);
  const Register a = d.source(1, type);
  d.assign(type, for_width(type, [&]<class T>() {
             if (d.opcode() == "popc") return d.apply([](T x) { return std::popcount(x); }, a);
             if (d.opcode() == "clz") return d.apply([](T x) { return std::countl_zero(x); }, a);
             return d.apply([](T x) { return reversed_bits(x); }, a);
           }));
}

// The highest bit that differs from the sign, or -1.
void decode_bfind(Decoder& d) {
  const bool as_shift = d.take("shiftamt");
  const Type type = d.take_type();
  d.expect_operands(2);
  Register found = for_integer(type, [&]<class T>() {
    return d.apply(
        [](T x) {
          const bool negative = std::cmp_less(x, 0);
          return highest_set_bit(static_cast<std::make_unsigned_t<T>>(negative ? ~x : x));
        },
        d.source(1, type));
  });
  if (as_shift)
    found =
        d.apply([](int32_t bit, uint32_t top) { return bit < 0 ? ~0U : top - bit; }, found, d.constant(type.bits - 1));
  d.assign(kB32, found);
}

// bmsk and szext.
void decode_bit_mask(Decoder& d) {
  const bool clamps = d.require_one_of({"wrap", "clamp"}) == 1;
  const Type type = d.take_type();
  d.expect_operands(3);
  if (type.bits != 32) d.refuse();
  const Register width = bit_amount(d, 2, clamps);
  if (d.opcode() == "bmsk") {
    return d.assign(type, d.apply([](uint32_t position,
                                     uint32_t count) { return shifted_left(low_bits<uint32_t>(count), position); },
                                  bit_amount(d, 1, clamps), width));
  }
  d.assign(type, for_integer(type, [&]<class T>() {
             return d.apply([](T x, uint32_t count) { return extract_field(x, 0, count); }, d.source(1, type), width);
           }));
}

// The position of the nth set bit, going up or down from `base`, which counts; or -1.
uint32_t find_nth_set(uint32_t mask, uint32_t base, int32_t nth) {
  if (nth == 0) return (shifted_right(mask, base) & 1) != 0 ? base : ~0U;
  const int step = nth > 0 ? 1 : -1;
  for (uint32_t bit = base; bit < kBitsOf<uint32_t>; bit += step) {
    if (((mask >> bit) & 1) != 0) nth -= step;
    if (nth == 0) return bit;
  }
  return ~0U;
}

void decode_fns(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(4);
  d.assign(type, d.apply([](uint32_t mask, uint32_t base, int32_t nth) { return find_nth_set(mask, base, nth); },
                         d.source(1, kB32), d.source(2, kB32), d.source(3, kB32)));
}

}  // namespace

void add_bit_opcodes(OpcodeTable& table) {
  table.insert({{"and", decode_logic},
                {"or", decode_logic},
                {"xor", decode_logic},
                {"not", decode_logic},
                {"lop3", decode_lop3},
                {"shl", decode_shl},
                {"shr", decode_shr},
                {"shf", decode_funnel_shift},
                {"bfe", decode_bfe},
                {"bfi", decode_bfi},
                {"prmt", decode_prmt},
                {"popc", decode_bit_count},
                {"clz", decode_bit_count},
                {"brev", decode_bit_count},
                {"bmsk", decode_bit_mask},
                {"szext", decode_bit_mask},
                {"fns", decode_fns},
                {"bfind", decode_bfind}});
}

}  // namespace quantcheck::sim
