// The arithmetic of mma.sync with 16-bit floats. PTX leaves it open; this is the published model that matches results
// captured on A100, Ada and H100 (docs/simulator.md).
#pragma once

#include <algorithm>
#include <array>

#include "simulator/instructions/float_math.hpp"
#include "simulator/lanes.hpp"

namespace quantcheck::sim {

constexpr int kMmaRows = 16;
constexpr int kMmaColumns = 8;
constexpr int kMmaDepth = 16;

struct TensorCore {
  int block;          // Products that are added before one rounding.
  int fraction_bits;  // Kept below the block's largest exponent.

  static constexpr TensorCore of(int architecture) {
    return architecture >= 90 ? TensorCore{16, 25} : TensorCore{8, 24};
  }
};

// 2^exponent, where a subnormal counts as having the smallest normal exponent. 0 for zero, and finite for all else.
inline double binade(double value, double smallest_normal) {
  constexpr std::uint64_t kExponentBits = std::uint64_t{0x7ff} << 52;
  const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & kExponentBits);
  const double capped = power < 0x1p127 ? power : 0x1p127;
  const double raised = capped > smallest_normal ? capped : smallest_normal;
  return value == 0 ? 0 : raised;
}

// As binade(), but that of an infinity or a NaN is 1. The result is then the same wherever the terms are cut.
inline float float_binade(float value, float smallest_normal) {
  const std::uint32_t exponent = std::bit_cast<std::uint32_t>(value) & kFloatInfinity;
  const float power = exponent == kFloatInfinity ? 1 : std::bit_cast<float>(exponent);
  const float raised = power > smallest_normal ? power : smallest_normal;
  return value == 0 ? 0 : raised;
}

struct FloatAccumulator {
  static constexpr double kSmallestNormal = 0x1p-126;
  static constexpr double kFinestCut = 0x1p-156;

  // Toward zero, but a sum of 2^128 or more is infinite.
  static double round(double sum) {
    const auto nearest = static_cast<float>(sum);
    const bool overshot = std::abs(double{nearest}) > std::abs(sum) && std::abs(sum) < 0x1p128;
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(nearest) - (overshot ? 1 : 0));
  }
};

struct HalfAccumulator {
  static constexpr double kSmallestNormal = Half::kSmallestNormal;
  static constexpr double kFinestCut = 0x1p-44;

  static double round(double sum) { return Half::value(Half::bits(narrow_to_odd(sum))); }
};

// D = A B + C, with a column of A and of C in each array, so that loops over rows vectorise.
struct MmaTile {
  using Column = std::array<double, kMmaRows>;

  alignas(kVectorAlignment) std::array<Column, kMmaDepth> a;
  alignas(kVectorAlignment) std::array<std::array<double, kMmaDepth>, kMmaColumns> b;
  alignas(kVectorAlignment) std::array<Column, kMmaColumns> sums;

  // Every step is exact in fp64 but the cut and the final rounding. Infinities and NaNs pass through by themselves.
  template <class Accumulator>
  void multiply(int depth, double smallest_input, TensorCore core) {
    alignas(kVectorAlignment) std::array<Column, kMmaDepth> a_binades;
    for (int k = 0; k < depth; ++k) {
      for (int m = 0; m < kMmaRows; ++m) a_binades[k][m] = binade(a[k][m], smallest_input);
    }
    const double precision = 1.0 / (1 << core.fraction_bits);
    // sm_90 keeps one bit more, and also goes one binade lower.
    const double finest = Accumulator::kFinestCut * (core.fraction_bits == TensorCore::of(90).fraction_bits ? 0.25 : 1);
    for (int n = 0; n < kMmaColumns; ++n) {
      std::array<double, kMmaDepth> b_binades;
      for (int k = 0; k < kMmaDepth; ++k) b_binades[k] = binade(b[n][k], smallest_input);
      for (int first = 0; first < depth; first += core.block) {
        const int end = std::min(depth, first + core.block);
        Column largest;
        Column per_cut;
        Column total;
        for (int m = 0; m < kMmaRows; ++m) largest[m] = binade(sums[n][m], Accumulator::kSmallestNormal);
        for (int k = first; k < end; ++k) {
#pragma omp simd
          for (int m = 0; m < kMmaRows; ++m) largest[m] = std::max(largest[m], a_binades[k][m] * b_binades[k]);
        }
#pragma omp simd
        for (int m = 0; m < kMmaRows; ++m) {
          largest[m] = std::max(largest[m] * precision, finest);
          per_cut[m] = reciprocal_of_power(largest[m]);
          total[m] = std::trunc(sums[n][m] * per_cut[m]) + 0.0;
        }
        for (int k = first; k < end; ++k) {
#pragma omp simd
          for (int m = 0; m < kMmaRows; ++m) total[m] += std::trunc(a[k][m] * b[n][k] * per_cut[m]);
        }
#pragma omp simd
        for (int m = 0; m < kMmaRows; ++m) sums[n][m] = Accumulator::round(total[m] * largest[m]);
      }
    }
  }

 private:
  static double reciprocal_of_power(double power) {
    return std::bit_cast<double>(2 * std::bit_cast<std::uint64_t>(1.0) - std::bit_cast<std::uint64_t>(power));
  }
};

}  // namespace quantcheck::sim
