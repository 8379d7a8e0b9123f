// Turning eight codes into eight fp16 weights without a conversion instruction.
#pragma once

#include <cuda_fp16.h>

#include "kernels/layout/bit_stream.cuh"

namespace kernels {

constexpr int kPairs = kOctet / 2;
using HalfOctet = Vector<half2, kPairs>;

// The last place of the fp16 number 1024 is 1, so a code written into its low bits gives 1024 + code.
constexpr uint32_t kBiasPair = 0x64006400;
constexpr int kHalfBits = 16;

__device__ inline half2 biased_pair(uint32_t two_codes) {
  const uint32_t bits = two_codes | kBiasPair;
  half2 pair;
  memcpy(static_cast<void*>(&pair), &bits, sizeof(pair));
  return pair;
}

// 1024 + code(i) for each of eight columns.
template <class Code>
__device__ HalfOctet biased_octet(Code code) {
  HalfOctet octet;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) octet[i] = biased_pair(code(2 * i) | (code(2 * i + 1) << kHalfBits));
  return octet;
}

__device__ inline HalfOctet biased_row(const CodeTile& tile, int row) {
  return biased_octet([&](int column) { return tile.code(row, column); });
}

// What interleaving is for: one shift and one mask yield two neighbours.
__device__ inline HalfOctet biased_interleaved(uint32_t word) {
  constexpr uint32_t kNibblePair = 0x000f000f;
  HalfOctet octet;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) octet[i] = biased_pair((word >> (kNibbleBits * i)) & kNibblePair);
  return octet;
}

// The scales and zero points of eight columns.
struct OctetScaling {
  HalfOctet biased_zeros;
  HalfOctet scales;

  // The biases cancel exactly, so only the product rounds.
  [[nodiscard]] __device__ HalfOctet decode(const HalfOctet& biased_codes) const {
    HalfOctet weights;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) weights[i] = __hmul2(__hsub2(biased_codes[i], biased_zeros[i]), scales[i]);
    return weights;
  }
};

// Copied as integers: half2's own assignment would split the access in four.
__device__ inline HalfOctet load_octet(View<const half> matrix, int64_t row, int64_t column) {
  const uint4 bits = *reinterpret_cast<const uint4*>(&matrix(row, column));
  HalfOctet octet;
  memcpy(static_cast<void*>(&octet), &bits, sizeof(bits));
  return octet;
}

__device__ inline void store_octet(View<half> matrix, int64_t row, int64_t column, const HalfOctet& octet) {
  store_whole(&matrix(row, column), octet);
}

// The octet of value(0) to value(7).
template <class Value>
__device__ HalfOctet gather_octet(Value value) {
  HalfOctet octet;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) octet[i] = __halves2half2(value(2 * i), value(2 * i + 1));
  return octet;
}

}  // namespace kernels
