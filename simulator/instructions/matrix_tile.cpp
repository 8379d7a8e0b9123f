#include "simulator/instructions/matrix_tile.hpp"

#include <algorithm>
#include <cstring>

#include "simulator/instructions/exact_tile.hpp"

namespace quantcheck::sim {
namespace {

constexpr int kLineWords = 4;  // In one register.

// The 64 values of a fragment, line by line.
template <class Format>
std::array<float, 2 * kLanes> widen_fragment(const uint32_t* pairs) {
  std::array<uint16_t, 2 * kLanes> halves;
  std::memcpy(halves.data(), pairs, sizeof(halves));
  std::array<float, 2 * kLanes> values;
  for (int i = 0; i < 2 * kLanes; ++i) values[i] = Format::value(halves[i]);
  return values;
}

// For fp16 and bf16.
template <class Format, class Accumulator, int kDepth>
struct MatrixProduct {
  static constexpr int kDeepFragments = kDepth / kFragmentSide;
  static constexpr bool kHalfSums = std::is_same_v<Accumulator, HalfAccumulator>;
  static constexpr float kSmallestInput =
      std::is_same_v<Format, Half> ? Half::kSmallestNormal : std::numeric_limits<float>::min();

  // Calls visit(register, lane, element of the lane's pair, sum) for each of the 128 sums.
  template <class Visit>
  static void for_each_sum(MmaTile& tile, Visit visit) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
#pragma GCC unroll 32
      for (int lane = 0; lane < kLanes; ++lane)
        visit(kHalfSums ? i / 2 : i, lane, i % 2, tile.sums[lane % 4 * 2 + i % 2][i / 2 * kFragmentSide + lane / 4]);
    }
  }

  static bool run_if_exact(const TileRegisters& registers) {
    ExactTile<kDepth> tile;
    for (int fragment = 0; fragment < 2 * kDeepFragments; ++fragment)
      tile.a[fragment] =
          std::bit_cast<typename ExactTile<kDepth>::Block>(widen_fragment<Format>(registers.a[fragment]));
    for (int fragment = 0; fragment < kDeepFragments; ++fragment) {
      const auto values = widen_fragment<Format>(registers.b[fragment]);
      for (int n = 0; n < kMmaColumns; ++n) {
        for (int k = 0; k < kFragmentSide; ++k) tile.b[fragment * kFragmentSide + k][n] = values[n * kFragmentSide + k];
      }
    }
    tile.sums = std::bit_cast<decltype(tile.sums)>(registers.read_c());
    if (!tile.multiply(kSmallestInput)) return false;
    registers.write_d(std::bit_cast<TileRegisters::Words>(tile.sums));
    return true;
  }

  static void run(const TileRegisters& registers, int architecture) {
    if (!kHalfSums && run_if_exact(registers)) return;
    MmaTile tile;
    if (kDepth < kMmaDepth) tile.b = {};
    for (int fragment = 0; fragment < 2 * kDeepFragments; ++fragment) {
      const auto values = widen_fragment<Format>(registers.a[fragment]);
      for (int row = 0; row < kFragmentSide; ++row) {
        for (int k = 0; k < kFragmentSide; ++k)
          tile.a[fragment / 2 * kFragmentSide + k][fragment % 2 * kFragmentSide + row] =
              values[row * kFragmentSide + k];
      }
    }
    for (int fragment = 0; fragment < kDeepFragments; ++fragment) {
      const auto values = widen_fragment<Format>(registers.b[fragment]);
      for (int n = 0; n < kMmaColumns; ++n) {
        for (int k = 0; k < kFragmentSide; ++k) tile.b[n][fragment * kFragmentSide + k] = values[n * kFragmentSide + k];
      }
    }
    for_each_sum(tile, [&](int i, int lane, int element, double& sum) {
      const uint32_t bits = registers.c[i][lane];
      sum = kHalfSums ? Half::value(bits >> (16 * element)) : from_lane<float>(bits);
    });

    tile.multiply<Accumulator>(kDepth, kSmallestInput, TensorCore::of(architecture));

    std::array<Lanes<uint32_t>, 4> results{};
    for_each_sum(tile, [&](int i, int lane, int element, double sum) {
      results[i][lane] |= kHalfSums ? Half::bits(static_cast<float>(sum)) << (16 * element)
                                    : std::bit_cast<uint32_t>(static_cast<float>(sum));
    });
    for (int i = 0; i < registers.sum_registers(); ++i) {
      uint32_t* result = registers.d[i];
      for (int lane = 0; lane < kLanes; ++lane)
        result[lane] = kHalfSums ? results[i][lane] : to_lane(from_lane<float>(results[i][lane]));
    }
  }
};

template <int kDepth>
TileProduct product_of_halves(const TileForm& form) {
  if (form.a == Element::kBF16) return run_compiled<MatrixProduct<BFloat, FloatAccumulator, kDepth>>;
  if (form.sums == Element::kHalf) return run_compiled<MatrixProduct<Half, HalfAccumulator, kDepth>>;
  return run_compiled<MatrixProduct<Half, FloatAccumulator, kDepth>>;
}

struct IntegerProduct {
  using Line = std::array<int32_t, kMmaColumns>;

  // From each lane, the element that has `shift` bits above it.
  static Lanes<int32_t> elements_at(const uint32_t* words, int shift, Element type) {
    const int drop = 32 - bits_of(type);
    const bool is_signed = type == Element::kS8 || type == Element::kS4;
    Lanes<int32_t> elements;
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t top = words[lane] << shift;
      elements[lane] = is_signed ? static_cast<int32_t>(top) >> drop : static_cast<int32_t>(top >> drop);
    }
    return elements;
  }

  // Adds the products of one element from each word of a deep tile.
  static void add_products(const TileRegisters& tile, int deep, int shift, std::array<Line, kMmaRows>& products) {
    const Lanes<int32_t> by_columns = elements_at(tile.b[deep], shift, tile.form.b);
    std::array<Line, kLineWords> b;
    for (int lane = 0; lane < kLanes; ++lane) b[lane % kLineWords][lane / kLineWords] = by_columns[lane];
    for (int half = 0; half < 2; ++half) {
      const Lanes<int32_t> a = elements_at(tile.a[2 * deep + half], shift, tile.form.a);
      for (int row = 0; row < kFragmentSide; ++row) {
        Line& line = products[half * kFragmentSide + row];
#pragma GCC unroll 4
        for (int k = 0; k < kLineWords; ++k) {
#pragma omp simd
          for (int n = 0; n < kMmaColumns; ++n) line[n] += a[row * kLineWords + k] * b[k][n];
        }
      }
    }
  }

  // The products alone cannot overflow.
  static void run(const TileRegisters& tile, int /*architecture*/) {
    std::array<Line, kMmaRows> products{};
    for (int deep = 0; deep < tile.form.deep_tiles; ++deep) {
      for (int shift = 0; shift < 32; shift += bits_of(tile.form.a)) add_products(tile, deep, shift, products);
    }
    TileRegisters::Words sums = tile.read_c();
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const int64_t sum = int64_t{static_cast<int32_t>(sums[i])} + products[i / kMmaColumns][i % kMmaColumns];
      sums[i] = static_cast<uint32_t>(tile.form.saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
    }
    tile.write_d(sums);
  }
};

// As for 16 bits, with half as many products at a time.
void multiply_tf32_tile(const TileRegisters& registers, int architecture) {
  constexpr uint32_t kKeptBits = 0xffffe000;
  MmaTile tile{};
  for (int deep = 0; deep < registers.form.deep_tiles; ++deep) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int k = deep * kLineWords + lane % kLineWords;
      const int line = lane / kLineWords;
      tile.a[k][line] = from_lane<float>(registers.a[2 * deep][lane] & kKeptBits);
      tile.a[k][line + kFragmentSide] = from_lane<float>(registers.a[2 * deep + 1][lane] & kKeptBits);
      tile.b[line][k] = from_lane<float>(registers.b[deep][lane] & kKeptBits);
    }
  }
  TileRegisters::Words sums = registers.read_c();
  for (std::size_t i = 0; i < sums.size(); ++i) tile.sums[i % kMmaColumns][i / kMmaColumns] = from_lane<float>(sums[i]);
  const TensorCore core = TensorCore::of(architecture);
  tile.multiply<FloatAccumulator>(registers.form.deep_tiles * kLineWords, FloatAccumulator::kSmallestNormal,
                                  {core.block / 2, core.fraction_bits});
  for (std::size_t i = 0; i < sums.size(); ++i)
    sums[i] = to_lane(static_cast<float>(tile.sums[i % kMmaColumns][i / kMmaColumns]));
  registers.write_d(sums);
}

}  // namespace

TileProduct tile_product(const TileForm& form) {
  if (is_integer(form.a)) return run_compiled<IntegerProduct>;
  if (is_fp8(form.a)) return multiply_fp8_tile;
  if (form.a == Element::kTF32) return multiply_tf32_tile;
  return form.deep_tiles == 2 ? product_of_halves<kMmaDepth>(form) : product_of_halves<kFragmentSide>(form);
}

}  // namespace quantcheck::sim
