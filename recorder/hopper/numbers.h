// Number formats, and the operands that the tensor-core cases use.
#pragma once

#include <cmath>

#include "common.h"

struct Format {
  std::string name;
  int bytes;
  int exponent_bits = 0;  // 0 for integers
  int fraction_bits = 0;
  int ignored_bits = 0;  // below the fraction

  bool is_float() const { return exponent_bits != 0; }
  bool has_infinity() const { return exponent_bits != 4; }  // all but e4m3
  int bias() const { return (1 << exponent_bits) / 2 - 1; }
  int min_exponent() const { return 1 - bias(); }
  int max_exponent() const { return bias() + !has_infinity(); }
  uint32_t sign() const { return 1u << (8 * bytes - 1); }
  uint32_t nan() const { return sign() - 1; }
  uint32_t infinity() const { return ((1u << exponent_bits) - 1) << (fraction_bits + ignored_bits); }
};

inline const Format kF32{"f32", 4, 8, 23}, kTf32{"tf32", 4, 8, 10, 13}, kF16{"f16", 2, 5, 10}, kBf16{"bf16", 2, 8, 7},
    kE4m3{"e4m3", 1, 4, 3}, kE5m2{"e5m2", 1, 5, 2}, kS32{"s32", 4}, kS8{"s8", 1}, kU8{"u8", 1}, kB1{"b1", 1};

// Every finite value of these formats, and every product of two, is exact in a double.
inline double value_of(const Format& f, uint32_t bits) {
  const uint32_t magnitude = (bits & (f.sign() - 1)) >> f.ignored_bits, one = 1u << f.fraction_bits;
  const int field = magnitude >> f.fraction_bits, fraction = magnitude & (one - 1);
  double value = std::ldexp(fraction + (field ? one : 0), std::max(field, 1) - f.bias() - f.fraction_bits);
  if (f.has_infinity() && field == (1 << f.exponent_bits) - 1) value = fraction ? NAN : INFINITY;
  if (!f.has_infinity() && magnitude == f.nan()) value = NAN;
  return bits & f.sign() ? -value : value;
}

// A subnormal counts as having its format's smallest normal exponent.
inline int exponent_of(const Format& f, double value) { return std::max(std::ilogb(value), f.min_exponent()); }

enum Rounding : uint8_t { kTowardZero, kNearestEven };

// Overflow gives infinity in both modes.
inline uint32_t bits_of(const Format& f, double value, Rounding rounding = kNearestEven) {
  if (std::isnan(value)) return f.nan();
  const uint32_t sign = std::signbit(value) ? f.sign() : 0;
  const int exponent = exponent_of(f, value);
  if (exponent > f.max_exponent()) return sign | f.infinity();
  const double scaled = std::ldexp(std::fabs(value), f.fraction_bits - exponent);
  const auto significand = static_cast<uint32_t>(rounding == kNearestEven ? std::nearbyint(scaled) : scaled);
  return sign | ((static_cast<uint32_t>(exponent - f.min_exponent()) << f.fraction_bits) + significand)
                    << f.ignored_bits;
}

// A finite value of either sign with an exponent in [low, high], as far as the format reaches. TF32 gets random bits
// in the part that is ignored.
inline uint32_t random_float(Random& random, const Format& f, int low, int high) {
  const int exponent = std::clamp(random.between(low, high), f.min_exponent() - f.fraction_bits, f.max_exponent());
  const int width = f.fraction_bits + f.ignored_bits;
  const uint32_t noise = random.next(), significand = 1u << width | (noise & ((1u << width) - 1));
  const int above = exponent - f.min_exponent();
  uint32_t magnitude = above < 0 ? significand >> -above : (static_cast<uint32_t>(above) << width) + significand;
  if (magnitude == f.nan()) --magnitude;
  return magnitude | (noise >> 31 ? f.sign() : 0);
}

inline uint32_t random_zero(Random& random, const Format& f) { return random.one_in(2) ? f.sign() : 0; }

// An infinity or a NaN. Some NaNs have only their lowest bit set, which TF32 does not read.
inline uint32_t random_special(Random& random, const Format& f) {
  const uint32_t sign = random_zero(random, f), noise = random.next();
  if (!f.has_infinity()) return sign | f.nan();
  const int kind = random.between(0, 5);
  return sign | f.infinity() | (kind == 0 ? 1 : kind == 1 ? (noise & f.nan()) | 1 : 0);
}

enum Pattern : uint8_t {
  kIntegers,   // small whole numbers: every sum is exact, so only the layouts matter
  kUnit,       // magnitudes near 1
  kPositive,   // one sign and one exponent: the most carries
  kWide,       // exponents far enough apart for terms to be cut
  kCancel,     // two large products cancel, and show what is left of the small ones
  kLargeC,     // the accumulator sets the alignment
  kCancelC,    // the accumulator cancels the sum
  kTiny,       // subnormal inputs and results
  kZeros,      // mostly zeros of both signs, beside large factors
  kSpecial,    // infinities and NaNs
  kHuge,       // around overflow
  kAnyFinite,  // the whole range of each format
};

inline const std::vector<Pattern> kHardPatterns{kUnit, kPositive, kWide,    kCancel, kLargeC,   kCancelC,
                                                kTiny, kZeros,    kSpecial, kHuge,   kAnyFinite};

struct Types {
  Format d, a, b;
};

// Bit patterns, by rows: a is [M][K], b is [N][K] and c is [M][N].
struct Operands {
  std::vector<Words> a, b, c;
};

template <class Make>
void each(std::vector<Words>& matrix, Make make) {
  for (int i = 0; i < static_cast<int>(matrix.size()); ++i)
    for (int j = 0; j < static_cast<int>(matrix[i].size()); ++j) matrix[i][j] = make(i, j);
}

// Columns of B come in opposite pairs, and each row of A is large in one pair.
inline void draw_cancelling(Random& random, const Types& t, Operands& o, int depth) {
  std::vector<int> order(depth);
  for (int k = 0; k < depth; ++k) {
    order[k] = k;
    std::swap(order[k], order[random.between(0, k)]);
  }
  for (Words& column : o.b)
    for (int k = 0; k < depth; k += 2) column[order[k + 1]] = column[order[k]] ^ t.b.sign();
  each(o.a, [&](int, int) { return random_float(random, t.a, -12, -4); });
  for (Words& row : o.a) {
    const int k = 2 * random.between(0, depth / 2 - 1);
    row[order[k]] = row[order[k + 1]] = random_float(random, t.a, 0, 15);
  }
}

inline void draw_tiny(Random& random, const Types& t, Operands& o, int rows, int columns, bool half) {
  std::vector<int> row(rows), column(columns);
  for (int& e : row) e = t.a.min_exponent() - random.between(-3, t.a.fraction_bits);
  for (int& e : column) e = random.between(half ? -16 : -24, 3);
  each(o.a, [&](int m, int) { return random_float(random, t.a, row[m] - 2, row[m] + 2); });
  each(o.b, [&](int n, int) { return random_float(random, t.b, column[n] - 2, column[n] + 2); });
  each(o.c, [&](int m, int n) {
    const int kind = random.between(0, 2), e = row[m] + column[n], least = t.d.min_exponent();
    if (kind == 0) return random_zero(random, t.d);
    return kind == 1 ? random_float(random, t.d, least - t.d.fraction_bits, least)
                     : random_float(random, t.d, e - 4, e + 4);
  });
}

inline void draw_zeros(Random& random, const Types& t, Operands& o) {
  each(o.a, [&](int m, int) {
    if (m % 8 < 2) return m % 8 ? 0 : t.a.sign();
    const int least = t.a.min_exponent();
    return random.one_in(4) ? random_float(random, t.a, least - 2, least + 4) : random_zero(random, t.a);
  });
  each(o.b, [&](int n, int) {
    const int low = random.one_in(8) ? 8 : -12;
    const uint32_t bits = random.one_in(4) ? random_zero(random, t.b) : random_float(random, t.b, low, low + 7);
    return n % 4 ? bits : bits & ~t.b.sign();
  });
  each(o.c, [&](int, int) { return random.one_in(3) ? random_float(random, t.d, -30, 0) : random_zero(random, t.d); });
}

inline void draw_special(Random& random, const Types& t, Operands& o, int depth) {
  const auto draw = [&](const Format& f, int rarity) {
    if (random.one_in(rarity)) return random_special(random, f);
    return random.one_in(8) ? random_zero(random, f) : random_float(random, f, -2, 1);
  };
  each(o.a, [&](int, int) { return draw(t.a, 2 * depth); });
  each(o.b, [&](int, int) { return draw(t.b, 3 * depth); });
  each(o.c, [&](int, int) { return draw(t.d, 6); });
}

inline Operands make_operands(Random& random, Pattern pattern, const Types& t, int rows, int columns, int depth) {
  Operands o{std::vector(rows, Words(depth)), std::vector(columns, Words(depth)), std::vector(rows, Words(columns))};
  const auto floats = [&](int low, int high, int c_low, int c_high) {
    each(o.a, [&](int, int) { return random_float(random, t.a, low, high); });
    each(o.b, [&](int, int) { return random_float(random, t.b, low, high); });
    each(o.c, [&](int, int) { return random_float(random, t.d, c_low, c_high); });
  };
  if (!t.d.is_float()) {  // any bytes; with kHuge, accumulators close to both limits
    each(o.a, [&](int, int) { return random.next() & 255; });
    each(o.b, [&](int, int) { return random.next() & 255; });
    each(o.c, [&](int, int) { return (pattern == kHuge ? 0x80000000u : 0u) + random.between(-50000, 50000); });
    return o;
  }
  const bool half = t.d.bytes == 2;
  switch (pattern) {
    case kIntegers:
      each(o.a, [&](int, int) { return bits_of(t.a, random.between(-4, 4)); });
      each(o.b, [&](int, int) { return bits_of(t.b, random.between(-4, 4)); });
      each(o.c, [&](int, int) { return bits_of(t.d, random.between(-64, 64)); });
      break;
    case kUnit:
      floats(-2, 1, -2, 3);
      break;
    case kPositive:
      floats(0, 0, -3, 3);
      each(o.a, [&](int m, int k) { return o.a[m][k] & ~t.a.sign(); });
      each(o.b, [&](int n, int k) { return o.b[n][k] & ~t.b.sign(); });
      each(o.c, [&](int m, int n) { return o.c[m][n] & ~t.d.sign(); });
      break;
    case kWide:
      half ? floats(-10, 5, -14, 10) : floats(-12, 12, -20, 20);
      break;
    case kCancel:
      floats(-3, 3, -14, -4);
      draw_cancelling(random, t, o, depth);
      break;
    case kLargeC:
      floats(-2, 1, 4, half ? 14 : 28);
      break;
    case kCancelC:
      floats(-4, 2, 0, 0);
      each(o.c, [&](int m, int n) {
        double sum = 0;
        for (int k = 0; k < depth; ++k) sum += value_of(t.a, o.a[m][k]) * value_of(t.b, o.b[n][k]);
        return bits_of(t.d, -sum);
      });
      break;
    case kTiny:
      draw_tiny(random, t, o, rows, columns, half);
      break;
    case kZeros:
      draw_zeros(random, t, o);
      break;
    case kSpecial:
      draw_special(random, t, o, depth);
      break;
    case kHuge: {
      const int top = t.d.max_exponent(), root = std::min(top / 2, t.a.max_exponent());
      floats(root - 3, root + !half, top - 3, top);
      break;
    }
    case kAnyFinite: {
      const auto draw = [&](const Format& f) {
        return random_float(random, f, f.min_exponent() - f.fraction_bits, f.max_exponent());
      };
      each(o.a, [&](int, int) { return draw(t.a); });
      each(o.b, [&](int, int) { return draw(t.b); });
      each(o.c, [&](int, int) { return draw(t.d); });
      break;
    }
  }
  return o;
}
