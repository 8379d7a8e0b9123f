// A short cut for mma.sync with fp32 sums. Where a tensor core would drop no bit, plain fp32 arithmetic gives its
// results several times as fast. That is so for most tiles of most probes.
#pragma once

#include <limits>

#include "simulator/instructions/tensor_core.hpp"

namespace quantcheck::sim {

// D = A B + C, line by line. A is kept in blocks of 8 x 8, as its fragments are.
template <int kDepth>
struct ExactTile {
  static constexpr int kSide = 8;
  static constexpr int kDeepBlocks = kDepth / kSide;
  using Line = std::array<float, kSide>;
  using Block = std::array<Line, kSide>;

  alignas(kVectorAlignment) std::array<Block, 2 * kDeepBlocks> a;  // Down the rows first.
  alignas(kVectorAlignment) std::array<Line, kDepth> b;
  alignas(kVectorAlignment) std::array<Line, kMmaRows> sums;

  // Returns false, and spoils the sums, unless all terms of each are multiples of one quantum and their magnitudes add
  // up to less than 2^24 of it. NaN and infinity fail that test.
  bool multiply(float smallest_input) {
    constexpr float kQuantaInFloat = 0x1p24F;
    constexpr float kLeastQuantum = std::numeric_limits<float>::min();
    alignas(kVectorAlignment) std::array<Line, kDepth> b_magnitudes;
    Line b_quanta;
    b_quanta.fill(kNoQuantum);
    for (int k = 0; k < kDepth; ++k) measure(b[k], smallest_input, b_magnitudes[k], b_quanta);

    for (int row = 0; row < kMmaRows; ++row) {
      std::array<Line, kDeepBlocks> a_magnitudes;
      Line a_quanta;
      a_quanta.fill(kNoQuantum);
      for (int block = 0; block < kDeepBlocks; ++block)
        measure(line_of_a(row, block), smallest_input, a_magnitudes[block], a_quanta);
      float a_quantum = kNoQuantum;
#pragma omp simd reduction(min : a_quantum)
      for (int k = 0; k < kSide; ++k) a_quantum = a_quanta[k] < a_quantum ? a_quanta[k] : a_quantum;

      Line total;
      Line magnitudes;
#pragma omp simd
      for (int n = 0; n < kSide; ++n) {
        total[n] = sums[row][n] + 0.0F;  // A tensor core never gives -0.
        magnitudes[n] = std::abs(sums[row][n]);
      }
#pragma GCC unroll 16
      for (int k = 0; k < kDepth; ++k) {
        const float value = line_of_a(row, k / kSide)[k % kSide];
        const float magnitude = a_magnitudes[k / kSide][k % kSide];
#pragma omp simd
        for (int n = 0; n < kSide; ++n) {
          total[n] += value * b[k][n];
          magnitudes[n] += magnitude * b_magnitudes[k][n];
        }
      }

      int inexact = 0;
#pragma omp simd reduction(| : inexact)
      for (int n = 0; n < kSide; ++n) {
        const float of_products = a_quantum * b_quanta[n];
        const float of_sum = quantum_of(sums[row][n]);
        const float quantum = of_sum < of_products ? of_sum : of_products;
        inexact |= (magnitudes[n] < quantum * kQuantaInFloat ? 0 : 1) | (quantum >= kLeastQuantum ? 0 : 1);
        sums[row][n] = total[n];
      }
      if (inexact != 0) return false;
    }
    return true;
  }

 private:
  static constexpr float kNoQuantum = std::numeric_limits<float>::infinity();

  [[nodiscard]] const Line& line_of_a(int row, int block) const { return a[2 * block + row / kSide][row % kSide]; }

  // The largest power of two that divides the value.
  static float quantum_of(float value) {
    constexpr std::uint32_t kFraction = (std::uint32_t{1} << kFloatFractionBits) - 1;
    const float magnitude = std::abs(value);
    const auto bits = std::bit_cast<std::uint32_t>(magnitude);
    const auto above_lowest_bit = std::bit_cast<float>((bits & kFraction) == 0 ? 0 : bits & (bits - 1));
    return bits == 0 ? kNoQuantum : magnitude - above_lowest_bit;
  }

  // A tensor core aligns a subnormal as if it were the smallest normal number.
  static void measure(const Line& values, float smallest_normal, Line& magnitudes, Line& least_quanta) {
#pragma omp simd
    for (int i = 0; i < kSide; ++i) {
      const float magnitude = std::abs(values[i]);
      const float floor = magnitude == 0 ? 0 : smallest_normal;
      magnitudes[i] = magnitude < floor ? floor : magnitude;
      const float quantum = quantum_of(magnitude);
      least_quanta[i] = quantum < least_quanta[i] ? quantum : least_quanta[i];
    }
  }
};

}  // namespace quantcheck::sim
