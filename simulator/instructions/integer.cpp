// Integer arithmetic. Sums and products are formed unsigned, where overflow wraps as it does in PTX.
#include <algorithm>

#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {
namespace {

Register wrapping_sum(Decoder& d, Type type, Register a, Register b) {
  return for_width(type, [&]<class T>() { return d.apply([](T x, T y) -> T { return x + y; }, a, b); });
}

// add.sat and sub.sat.
void decode_saturating_sum(Decoder& d) {
  d.require_one_of({"s32"});
  d.expect_operands(3);
  const auto clamped = [](int32_t a, int32_t b, int32_t sign) {
    return static_cast<int32_t>(std::clamp<int64_t>(a + int64_t{b} * sign, INT32_MIN, INT32_MAX));
  };
  d.assign(kB32, d.apply(clamped, d.source(1, kB32), d.source(2, kB32), d.constant(d.opcode() == "add" ? 1 : -1)));
}

void decode_integer_add(Decoder& d) {
  if (d.take("sat")) return decode_saturating_sum(d);
  const Type type = d.take_type();
  d.expect_operands(3);
  d.assign(type, wrapping_sum(d, type, d.source(1, type), d.source(2, type)));
}

void decode_integer_sub(Decoder& d) {
  if (d.take("sat")) return decode_saturating_sum(d);
  const Type type = d.take_type();
  const bool negate = d.opcode() == "neg";
  d.expect_operands(negate ? 2 : 3);
  const Register a = negate ? d.constant(0, type.is_wide()) : d.source(1, type);
  const Register b = d.source(negate ? 1 : 2, type);
  d.assign(type, for_width(type, [&]<class T>() { return d.apply([](T x, T y) -> T { return x - y; }, a, b); }));
}

template <class T>
T high_product(T a, T b) {
  using Wide = std::conditional_t<std::is_signed_v<T>, std::conditional_t<sizeof(T) == 4, int64_t, __int128_t>,
                                  std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>>;
  return static_cast<T>((Wide{a} * Wide{b}) >> (8 * sizeof(T)));
}

// mul and mad.
void decode_integer_product(Decoder& d) {
  enum Part : uint8_t { kLow, kHigh, kWhole };
  const auto part = static_cast<Part>(d.require_one_of({"lo", "hi", "wide"}));
  const Type type = d.take_type();
  const bool adds = d.opcode() == "mad";
  d.expect_operands(adds ? 4 : 3);
  if (part == kWhole && type.is_wide()) d.refuse();
  const Type result_type{type.kind, part == kWhole ? 2 * type.bits : type.bits};
  Register product;
  if (part != kWhole || type.bits == 16) {
    product = integer_product(d, type, part == kHigh);
  } else if (type.is_signed()) {
    product = d.apply([](int32_t x, int32_t y) { return int64_t{x} * y; }, d.source(1, type), d.source(2, type));
  } else {
    product = d.apply([](uint32_t x, uint32_t y) { return uint64_t{x} * y; }, d.source(1, type), d.source(2, type));
  }
  d.assign(result_type, adds ? wrapping_sum(d, result_type, product, d.source(3, result_type)) : product);
}

// mul24 and mad24.
void decode_short_product(Decoder& d) {
  const bool high = d.require_one_of({"lo", "hi"}) == 1;
  const Type type = d.take_type();
  const bool adds = d.opcode() == "mad24";
  d.expect_operands(adds ? 4 : 3);
  const auto multiply = [](uint32_t a, uint32_t b, bool is_signed, uint32_t shift) {
    const auto value = [&](uint32_t x) {
      return is_signed ? int64_t{static_cast<int32_t>(x << 8) >> 8} : int64_t{(x << 8) >> 8};
    };
    return static_cast<uint32_t>((value(a) * value(b)) >> shift);
  };
  const Register product = d.apply(multiply, d.source(1, kB32), d.source(2, kB32), d.constant(type.is_signed() ? 1 : 0),
                                   d.constant(high ? 16 : 0));
  d.assign(type, adds ? wrapping_sum(d, type, product, d.source(3, kB32)) : product);
}

void decode_sad(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(4);
  const Register distance = for_integer(type, [&]<class T>() {
    using Unsigned = std::make_unsigned_t<T>;
    return d.apply(
        [](T x, T y) { return static_cast<Unsigned>(std::max(x, y)) - static_cast<Unsigned>(std::min(x, y)); },
        d.integer(1, type), d.integer(2, type));
  });
  d.assign(type, wrapping_sum(d, type, distance, d.source(3, type)));
}

template <class T>
T negated(T value) {
  return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(value));
}

// PTX leaves division by zero unspecified; all ones is used here.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? negated(a) : a / b;
}

template <class T>
T remainder_of(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : a % b;
}

// div, rem, min and max.
void decode_integer_binary(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(3);
  const Register a = d.integer(1, type);
  const Register b = d.integer(2, type);
  const Register result = for_integer(type, [&]<class T>() {
    if (d.opcode() == "div") return d.apply([](T x, T y) { return quotient(x, y); }, a, b);
    if (d.opcode() == "rem") return d.apply([](T x, T y) { return remainder_of(x, y); }, a, b);
    if (d.opcode() == "min") return d.apply([](T x, T y) { return x < y ? x : y; }, a, b);
    return d.apply([](T x, T y) { return x < y ? y : x; }, a, b);
  });
  d.last().hides = Hides::kInValue;
  d.assign(type, result);
}

void decode_integer_abs(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(2);
  if (!type.is_signed()) d.refuse();
  const Register a = d.integer(1, type);
  d.assign(type, for_width(type, [&]<class T>() {
             return d.apply([](std::make_signed_t<T> x) { return x < 0 ? negated(x) : x; }, a);
           }));
}

template <class A, class B>
Register byte_dot_product(Decoder& d, Register a, Register b, Register c) {
  return d.apply(
      [](uint32_t x, uint32_t y, uint32_t sum) {
        for (int shift = 0; shift < 32; shift += 8) sum += static_cast<A>(x >> shift) * static_cast<B>(y >> shift);
        return sum;
      },
      a, b, c);
}

void decode_dp4a(Decoder& d) {
  const bool a_signed = d.take_type().is_signed();
  const bool b_signed = d.take_type().is_signed();
  d.expect_operands(4);
  const auto with_signed_a = b_signed ? byte_dot_product<int8_t, int8_t> : byte_dot_product<int8_t, uint8_t>;
  const auto with_unsigned_a = b_signed ? byte_dot_product<uint8_t, int8_t> : byte_dot_product<uint8_t, uint8_t>;
  d.assign(kB32,
           (a_signed ? with_signed_a : with_unsigned_a)(d, d.source(1, kB32), d.source(2, kB32), d.source(3, kB32)));
}

void decode_dp2a(Decoder& d) {
  const bool high = d.require_one_of({"lo", "hi"}) == 1;
  const Type halves{d.take_type().kind, 16};
  const Type bytes{d.take_type().kind, 8};
  d.expect_operands(4);
  const auto part = [&](int operand, Type type, int index) {
    return d.extend(d.apply([](uint32_t x, uint32_t shift) { return x >> shift; }, d.source(operand, kB32),
                            d.constant(index * type.bits)),
                    type);
  };
  Register sum = d.source(3, kB32);
  for (int i = 0; i < 2; ++i)
    sum = d.apply([](uint32_t a, uint32_t b, uint32_t c) { return a * b + c; }, part(1, halves, i),
                  part(2, bytes, high ? i + 2 : i), sum);
  d.assign(kB32, sum);
}

}  // namespace

Register integer_product(Decoder& d, Type type, bool high) {
  const Register a = d.integer(1, type);
  const Register b = d.integer(2, type);
  if (high && type.bits != 16)
    return for_integer(type, [&]<class T>() { return d.apply([](T x, T y) { return high_product(x, y); }, a, b); });
  const Register low = for_width(type, [&]<class T>() { return d.apply([](T x, T y) -> T { return x * y; }, a, b); });
  return high ? d.apply([](uint32_t x) { return x >> 16; }, low) : low;
}

void add_integer_opcodes(OpcodeTable& table) {
  table.insert({{"add", decode_integer_add},
                {"sub", decode_integer_sub},
                {"neg", decode_integer_sub},
                {"mul", decode_integer_product},
                {"mad", decode_integer_product},
                {"div", decode_integer_binary},
                {"rem", decode_integer_binary},
                {"min", decode_integer_binary},
                {"max", decode_integer_binary},
                {"abs", decode_integer_abs},
                {"mul24", decode_short_product},
                {"mad24", decode_short_product},
                {"sad", decode_sad},
                {"dp2a", decode_dp2a},
                {"dp4a", decode_dp4a}});
}

}  // namespace quantcheck::sim
