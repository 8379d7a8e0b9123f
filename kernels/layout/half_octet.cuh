// Turning two, four or eight codes into fp16 weights without a conversion instruction.
#pragma once

#include <cuda_fp16.h>

#include "kernels/layout/bit_stream.cuh"

namespace kernels {

constexpr int kPairs = kOctet / 2;
template <int kCount>
using Halves = Vector<half2, kCount / 2>;
using HalfQuad = Halves<kQuad>;
using HalfOctet = Halves<kOctet>;

// The last place of the fp16 number 1024 is 1, so a code written into its low bits gives 1024 + code.
constexpr uint32_t kBiasPair = 0x64006400;
constexpr int kHalfBits = 16;

// The source is taken by value, so that one in memory is read in a single access. half2's own copy would split it.
template <class To, class From>
__device__ To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(to));
  return to;
}

__device__ inline half2 biased_pair(uint32_t two_codes) { return same_bits<half2>(two_codes | kBiasPair); }

// 1024 + code(i) for each of kCount columns.
template <int kCount, class Code>
__device__ Halves<kCount> biased_halves(Code code) {
  Halves<kCount> halves;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) halves[i] = biased_pair(code(2 * i) | (code(2 * i + 1) << kHalfBits));
  return halves;
}

// What interleaving is for: one shift and one mask yield two neighbours.
__device__ inline HalfOctet biased_interleaved(uint32_t word) {
  constexpr uint32_t kNibblePair = 0x000f000f;
  HalfOctet octet;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) octet[i] = biased_pair((word >> (kNibbleBits * i)) & kNibblePair);
  return octet;
}

// The scales and zero points of kCount columns.
template <int kCount>
struct Scaling {
  Halves<kCount> biased_zeros;
  Halves<kCount> scales;

  // Each code less its zero point. The biases cancel exactly.
  [[nodiscard]] __device__ Halves<kCount> levels(Halves<kCount> biased_codes) const {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) biased_codes[i] = __hsub2(biased_codes[i], biased_zeros[i]);
    return biased_codes;
  }

  // Only the product rounds.
  [[nodiscard]] __device__ Halves<kCount> decode(const Halves<kCount>& biased_codes) const {
    Halves<kCount> weights = levels(biased_codes);
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) weights[i] = __hmul2(weights[i], scales[i]);
    return weights;
  }
};
using QuadScaling = Scaling<kQuad>;
using OctetScaling = Scaling<kOctet>;

template <int kCount>
__device__ Halves<kCount> load_halves(View<const half> matrix, int64_t row, int64_t column) {
  using Bits = Vector<uint32_t, kCount / 2>;
  return same_bits<Halves<kCount>>(*reinterpret_cast<const Bits*>(&matrix(row, column)));
}

template <int kPairCount>
__device__ void store_halves(View<half> matrix, int64_t row, int64_t column, const Vector<half2, kPairCount>& halves) {
  store_whole(&matrix(row, column), halves);
}

// From value(0) to value(kCount - 1).
template <int kCount, class Value>
__device__ Halves<kCount> gather_halves(Value value) {
  Halves<kCount> halves;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) halves[i] = __halves2half2(value(2 * i), value(2 * i + 1));
  return halves;
}

__device__ inline half half_at(const HalfQuad& halves, int i) { return i % 2 == 0 ? halves[i / 2].x : halves[i / 2].y; }

}  // namespace kernels
