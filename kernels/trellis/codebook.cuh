// From a tile's ring of bits to fp16 values, two at a time (docs/formats/exl3.md, sections 2 and 3).
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/matmul/tensor_ops.cuh"

namespace kernels {

constexpr int kTrellisSide = 16;
constexpr int kTrellisValues = kTrellisSide * kTrellisSide;
constexpr int kRingWordBits = 32;
constexpr int kStateBits = 16;
constexpr uint32_t kStateMask = 0xffff;

__device__ inline half2 as_half2(uint32_t bits) {
  return __halves2half2(__ushort_as_half(bits), __ushort_as_half(bits >> kStateBits));
}
__device__ inline uint32_t bits_of(const half2& pair) {
  return __half_as_ushort(pair.x) | (uint32_t{__half_as_ushort(pair.y)} << kStateBits);
}

// The sum of the two fp16 values that a scrambled state is made into.
template <uint32_t kMultiplier, uint32_t kIncrement>
struct FoldedCodebook {
  __device__ static half2 values(uint32_t first, uint32_t second) {
    constexpr uint32_t kKeptBits = 0x8FFF8FFF;
    constexpr uint32_t kFlippedBits = 0x3B603B60;
    const half2 a = as_half2(((first * kMultiplier + kIncrement) & kKeptBits) ^ kFlippedBits);
    const half2 b = as_half2(((second * kMultiplier + kIncrement) & kKeptBits) ^ kFlippedBits);
    return __hadd2(__lows2half2(a, b), __highs2half2(a, b));
  }
};

// The sum of four bytes, which the bits of fp16's 1024 make a number.
struct SummedCodebook {
  __device__ static half2 values(uint32_t first, uint32_t second) {
    constexpr uint32_t kMultiplier = 0x83DCD12D;
    constexpr uint32_t kOnes = 0x01010101;
    constexpr uint32_t kScales = 0x1EEE1EEE;
    constexpr uint32_t kShifts = 0xC931C931;
    const uint32_t sums = __dp4a(first * kMultiplier, kOnes, Format<half>::kBiasBits) +
                          (__dp4a(second * kMultiplier, kOnes, 0U) << kStateBits);
    return __hfma2(as_half2(sums), as_half2(kScales), as_half2(kShifts));
  }
};

template <class Use>
void with_codebook(const qc::Call& call, Use use) {
  const std::string_view name = call.text("codebook");
  if (name == "mul1") return use(SummedCodebook());
  if (name == "mcg") return use(FoldedCodebook<0xCBAC1FED, 0>());
  use(FoldedCodebook<89226354, 64248484>());
}

// Where the states 2 pair and 2 pair + 1 lie. Together they span at most 24 bits, and so two words.
struct StatePair {
  int earlier_word;
  int last_word;
  int shift;

  __device__ StatePair(int pair, int bits) {
    const int last_bit = (2 * pair + 2) * bits - 1;
    last_word = last_bit / kRingWordBits;
    earlier_word = (last_word == 0 ? bits * kTrellisValues / kRingWordBits : last_word) - 1;
    shift = kRingWordBits - 1 - last_bit % kRingWordBits;
  }

  template <class Codebook>
  [[nodiscard]] __device__ half2 decode(uint32_t earlier, uint32_t last, int bits) const {
    const uint32_t window = __funnelshift_r(last, earlier, shift);
    return Codebook::values((window >> bits) & kStateMask, window & kStateMask);
  }
};

}  // namespace kernels
