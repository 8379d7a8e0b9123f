// Runs of fp16 and bf16 values to and from fp32. GCC vectorises neither of fp16's conversions by itself.
#pragma once

#include <immintrin.h>

#include <bit>

#include "kernels/cpu/rows.hpp"

namespace kernels::cpu {

constexpr int kHalfWordBits = 16;

struct BFloat {
  uint16_t bits;

  // To nearest even. The sum could turn a NaN into a number.
  explicit BFloat(float value) {
    constexpr uint32_t kJustUnderHalf = 0x7fff;
    const auto wide = std::bit_cast<uint32_t>(std::isnan(value) ? NAN : value);
    bits = (wide + kJustUnderHalf + ((wide >> kHalfWordBits) & 1)) >> kHalfWordBits;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << kHalfWordBits); }
};

constexpr int kHalvesAtOnce = 8;

// Both return how many they have done.
[[gnu::target(HWY_TARGET_STR_AVX2)]] inline int64_t widen_vectors(const Half* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kHalvesAtOnce <= count; i += kHalvesAtOnce)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  return i;
}
[[gnu::target(HWY_TARGET_STR_AVX2)]] inline int64_t narrow_vectors(const float* from, int64_t count, Half* to) {
  int64_t i = 0;
  for (; i + kHalvesAtOnce <= count; i += kHalvesAtOnce)
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
  return i;
}

template <class T>
void widen(const T* from, int64_t count, float* to) {
  int64_t i = 0;
  if constexpr (std::is_same_v<T, Half>) i = kVectors == Vectors::kPortable ? 0 : widen_vectors(from, count, to);
  for (; i < count; ++i) to[i] = static_cast<float>(from[i]);
}

template <class T>
void narrow(const float* from, int64_t count, T* to) {
  int64_t i = 0;
  if constexpr (std::is_same_v<T, Half>) i = kVectors == Vectors::kPortable ? 0 : narrow_vectors(from, count, to);
  for (; i < count; ++i) to[i] = static_cast<T>(from[i]);
}

// Into rows of the workspace, on all threads.
inline void widen_rows(Rows<const Half> from, int64_t rows, int64_t columns, Rows<float> to) {
  for_each_piece(rows, rows_in_task(columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) widen(from[row], columns, to[row]);
  });
}

}  // namespace kernels::cpu
