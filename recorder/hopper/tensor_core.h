// The host model of the H100's tensor cores: one output's arithmetic, and where fragments lie in registers.
#pragma once

#include <bitset>
#include <sstream>

#include "numbers.h"

// c + a . b for one instruction's worth of floating-point products.
inline uint32_t fused_dot(const Types& t, const Words& a, const Words& b, uint32_t c) {
  const bool fp8 = t.a.bytes == 1, half = t.d.bytes == 2;
  const int kept_bits = fp8 ? 13 : 25;

  std::vector<double> terms(1 + a.size(), value_of(t.d, c));
  int top = half ? -21 : -133;
  if (std::isfinite(terms[0]) && terms[0] != 0) top = std::max(top, exponent_of(t.d, terms[0]));
  for (size_t k = 0; k < a.size(); ++k) {
    const double x = value_of(t.a, a[k]), y = value_of(t.b, b[k]);
    terms[1 + k] = x * y;
    if (std::isfinite(x * y) && x * y != 0) top = std::max(top, exponent_of(t.a, x) + exponent_of(t.b, y));
  }
  double sum = 0;  // exact, since the terms are whole numbers below 2^27; infinities and NaNs follow IEEE 754
  const double unit = std::ldexp(1.0, top - kept_bits);
  for (const double term : terms) sum += std::trunc(term / unit);
  sum *= unit;

  const uint32_t bits = bits_of(t.d, sum, half ? kNearestEven : kTowardZero);
  return fp8 && !half && std::isfinite(sum) ? bits & ~0x3ffu : bits;
}

inline uint32_t integer_dot(const Types& t, const Words& a, const Words& b, uint32_t c, bool saturate) {
  const auto value = [](const Format& f, uint32_t bits) {
    return f.name == "s8" ? static_cast<int8_t>(bits) : static_cast<int>(bits);
  };
  int64_t sum = static_cast<int32_t>(c);
  for (size_t k = 0; k < a.size(); ++k)
    sum +=
        t.a.name == "b1" ? static_cast<int>(std::bitset<8>(a[k] & b[k]).count()) : value(t.a, a[k]) * value(t.b, b[k]);
  return static_cast<uint32_t>(saturate ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
}

// The first three type names in an opcode.
inline Types types_in(const std::string& opcode) {
  std::vector<Format> found;
  std::istringstream parts(opcode);
  for (std::string part; std::getline(parts, part, '.');)
    for (const Format& f : {kF32, kTf32, kF16, kBf16, kE4m3, kE5m2, kS32, kS8, kU8, kB1})
      if (f.name == part) found.push_back(f);
  return {found.at(0), found.at(1), found.at(2)};
}

// Fragments, the same for wgmma and mma.sync. Each warp has 16 rows. `byte` counts along K, whatever the type.
struct Place {
  int thread, index;
};

// index: the byte within the thread's registers.
inline Place place_of_a(int row, int byte) {
  return {row / 16 * 32 + row % 8 * 4 + byte % 16 / 4, byte / 16 * 8 + row % 16 / 8 * 4 + byte % 4};
}

// index: the byte within the thread's registers. Only mma.sync has B in registers.
inline Place place_of_b(int column, int byte) { return {column * 4 + byte % 16 / 4, byte / 16 * 4 + byte % 4}; }

// index: the element among the thread's, of which a register holds one, or two of fp16.
inline Place place_of_d(int row, int column) {
  return {row / 16 * 32 + row % 8 * 4 + column % 8 / 2, column / 8 * 4 + row % 16 / 8 * 2 + column % 2};
}
