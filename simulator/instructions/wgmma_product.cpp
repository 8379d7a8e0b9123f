#include "simulator/instructions/wgmma_product.hpp"

#include "simulator/instructions/byte_floats.hpp"
#include "simulator/instructions/tensor_core.hpp"

namespace quantcheck::sim {
namespace {

// Loops over the 64 rows vectorise, with one factor of B at a time.
template <class T>
struct alignas(kVectorAlignment) TileColumn : std::array<T, kWgmmaRows> {};

using SumColumns = std::array<TileColumn<uint32_t>, kFragmentSide>;

// Calls visit(register, column's parity, first of eight rows) for the parts of the fragments of eight columns.
template <bool kHalfSums, class Visit>
void for_each_part(const WgmmaTile& tile, int group, Visit visit) {
  for (int warp = 0; warp < kWarpgroupWarps; ++warp) {
    for (int i = 0; i < 4; ++i) {
      const int index = 4 * group + i;
      visit(tile.accumulators[warp][kHalfSums ? index / 2 : index], i % 2, (2 * warp + i / 2) * kFragmentSide);
    }
  }
}

// Calls add_column(column, sums) for each column, with its sums out of their fragments.
template <bool kHalfSums, class AddColumn>
void for_each_column(const WgmmaTile& tile, AddColumn add_column) {
  SumColumns sums;
  for (int group = 0; group < tile.form.column_groups; ++group) {
    for_each_part<kHalfSums>(tile, group, [&](const uint32_t* lanes, int parity, int first_row) {
      const int shift = kHalfSums ? 16 * parity : 0;
#pragma omp simd
      for (int row = 0; row < kFragmentSide; ++row) {
#pragma GCC unroll 4
        for (int pair = 0; pair < 4; ++pair) sums[2 * pair + parity][first_row + row] = lanes[4 * row + pair] >> shift;
      }
    });
    for (int column = 0; column < kFragmentSide; ++column) add_column(group * kFragmentSide + column, sums[column]);
    for_each_part<kHalfSums>(tile, group, [&](uint32_t* lanes, int parity, int first_row) {
      const bool is_upper_half = kHalfSums && parity == 1;
#pragma omp simd
      for (int row = 0; row < kFragmentSide; ++row) {
#pragma GCC unroll 4
        for (int pair = 0; pair < 4; ++pair) {
          const uint32_t sum = sums[2 * pair + parity][first_row + row];
          lanes[4 * row + pair] = is_upper_half ? lanes[4 * row + pair] | (sum << 16) : sum;
        }
      }
    });
  }
}

struct TensorFloat {
  static float value(uint32_t bits) { return std::bit_cast<float>(bits & 0xffffe000); }
};

template <class Code, bool kHalfSums>
class FloatWgmma {
 public:
  static void run(const WgmmaTile& tile) {
    Factor a;
    Factor b;
    const bool a_is_moderate = a.decode(tile.a, kWgmmaRows, tile.form.a);
    const bool b_is_moderate = b.decode(tile.b, tile.form.columns(), tile.form.b);
    const bool is_moderate = a_is_moderate && b_is_moderate;
    const float sign = tile.form.negates ? -1.0F : 1.0F;
    RowsOfA rows;
    for (int row = 0; row < kWgmmaRows; ++row) {
      for (int k = 0; k < kDepth; ++k) rows.values[k][row] = sign * a.values[row * kDepth + k];
    }
    for (int k = 0; k < kDepth; ++k) {
#pragma omp simd
      for (int row = 0; row < kWgmmaRows; ++row)
        rows.binades[k][row] = float_binade(rows.values[k][row], a.smallest_normal);
    }
    for_each_column<kHalfSums>(tile, [&](int column, TileColumn<uint32_t>& sums) {
      const float* values = &b.values[column * kDepth];
      std::array<float, kDepth> binades;
#pragma omp simd
      for (int k = 0; k < kDepth; ++k) binades[k] = float_binade(values[k], b.smallest_normal);
      if (is_moderate && are_moderate(sums)) return add_column<float, int32_t>(rows, values, binades.data(), sums);
      add_column<double, double>(rows, values, binades.data(), sums);
    });
  }

 private:
  static constexpr int kDepth = kWgmmaLineBytes / sizeof(Code);
  static constexpr bool kIsFp8 = sizeof(Code) == 1;
  static constexpr int kKeptBits = kIsFp8 ? 13 : 25;
  // Within these ranges every term is exact in fp32, and their sum fits 32 bits. That is three times as fast as fp64.
  static constexpr float kFactorRange = 0x1p40F;
  static constexpr float kSumRange = 0x1p100F;

  static bool lies_within(float value, float range) {
    const float magnitude = std::abs(value);
    return static_cast<int>(magnitude == 0) |
           (static_cast<int>(magnitude >= 1 / range) & static_cast<int>(magnitude <= range));
  }

  struct Factor {
    alignas(kVectorAlignment) std::array<float, std::size_t{kMostWgmmaColumns} * kDepth> values;
    float smallest_normal;

    // Returns whether all values are moderate.
    bool decode(const WgmmaLine* lines, int count, Element element) {
      if constexpr (kIsFp8) {
        return element == Element::kE4M3 ? decode_as<E4M3>(lines, count, E4M3::kSmallestNormal)
                                         : decode_as<E5M2>(lines, count, E5M2::kSmallestNormal);
      } else if constexpr (sizeof(Code) == sizeof(float)) {
        return decode_as<TensorFloat>(lines, count, std::numeric_limits<float>::min());
      } else {
        return element == Element::kHalf ? decode_as<Half>(lines, count, Half::kSmallestNormal)
                                         : decode_as<BFloat>(lines, count, std::numeric_limits<float>::min());
      }
    }

    template <class Format>
    bool decode_as(const WgmmaLine* lines, int count, float smallest) {
      using Item [[gnu::may_alias]] = Code;
      const auto* codes = reinterpret_cast<const Item*>(lines);
      smallest_normal = smallest;
      int extreme = 0;
#pragma omp simd reduction(| : extreme)
      for (int i = 0; i < count * kDepth; ++i) {
        values[i] = Format::value(codes[i]);
        extreme |= lies_within(values[i], kFactorRange) ? 0 : 1;
      }
      return extreme == 0;
    }
  };

  struct RowsOfA {
    std::array<TileColumn<float>, kDepth> values;
    std::array<TileColumn<float>, kDepth> binades;
  };

  static float value_of_sum(uint32_t bits) { return kHalfSums ? Half::value(bits) : from_lane<float>(bits); }

  static uint32_t round_sum(double sum) {
    if (kHalfSums) return Half::bits(narrow_to_odd(sum));
    constexpr uint32_t kLastPlace = kIsFp8 ? 1U << (kFloatFractionBits - kKeptBits) : 1;
    const auto rounded = static_cast<float>(FloatAccumulator::round(sum));
    return rounded != rounded ? kCanonicalNan : std::bit_cast<uint32_t>(rounded) & -kLastPlace;
  }

  static bool are_moderate(const TileColumn<uint32_t>& sums) {
    int extreme = 0;
#pragma omp simd reduction(| : extreme)
    for (int row = 0; row < kWgmmaRows; ++row) extreme |= lies_within(value_of_sum(sums[row]), kSumRange) ? 0 : 1;
    return extreme == 0;
  }

  // Terms are counted in cuts. Infinities and NaNs pass through fp64 by themselves.
  template <class Real, class Term>
  static void add_column(const RowsOfA& a, const float* b, const float* b_binades, TileColumn<uint32_t>& sums) {
    constexpr float kSmallestSum = kHalfSums ? Half::kSmallestNormal : std::numeric_limits<float>::min();
    constexpr double kLeastFloatBinade = std::is_same_v<Real, float> ? 1 / kSumRange : 0x1p-133;
    constexpr auto kLeastBinade = static_cast<Real>(kHalfSums ? 0x1p-21 : kLeastFloatBinade);
    const auto cut_off = [](Real cuts) {
      return static_cast<Term>(std::is_integral_v<Term> ? cuts : std::trunc(cuts));
    };
#pragma omp simd
    for (int row = 0; row < kWgmmaRows; ++row) {
      const float sum = value_of_sum(sums[row]);
      Real largest = float_binade(sum, kSmallestSum);
      largest = largest > kLeastBinade ? largest : kLeastBinade;
#pragma GCC unroll 32
      for (int k = 0; k < kDepth; ++k) {
        const Real of_product = Real{a.binades[k][row]} * b_binades[k];
        largest = of_product > largest ? of_product : largest;
      }
      const Real cut = largest / (1 << kKeptBits);
      const Real per_cut = 1 / cut;
      Term total = 0;
#pragma GCC unroll 32
      for (int k = 0; k < kDepth; ++k) total += cut_off(Real{a.values[k][row]} * b[k] * per_cut);
      sums[row] = round_sum((static_cast<double>(total) + cut_off(sum * per_cut)) * cut);
    }
  }
};

struct IntegerWgmma {
  static int32_t value_of(uint8_t byte, Element element) {
    return element == Element::kS8 ? static_cast<int8_t>(byte) : byte;
  }

  // Of single bits, those that both bytes have are counted.
  static int32_t count_common_bits(int32_t a, int32_t b) {
    const int32_t pairs = (a & b) - (((a & b) >> 1) & 0x55);
    const int32_t nibbles = (pairs & 0x33) + ((pairs >> 2) & 0x33);
    return (nibbles + (nibbles >> 4)) & 0xf;
  }

  static void run(const WgmmaTile& tile) {
    const WgmmaForm form = tile.form;
    std::array<TileColumn<int32_t>, kWgmmaLineBytes> a;
    for (int row = 0; row < kWgmmaRows; ++row) {
      for (int k = 0; k < kWgmmaLineBytes; ++k) a[k][row] = value_of(tile.a[row][k], form.a);
    }
    for_each_column<false>(tile, [&](int column, TileColumn<uint32_t>& sums) {
      TileColumn<int32_t> products{};  // These alone cannot overflow.
      for (int k = 0; k < kWgmmaLineBytes; ++k) {
        const int32_t b = value_of(tile.b[column][k], form.b);
        if (form.a == Element::kBit) {
          for (int row = 0; row < kWgmmaRows; ++row) products[row] += count_common_bits(a[k][row], b);
        } else {
          for (int row = 0; row < kWgmmaRows; ++row) products[row] += a[k][row] * b;
        }
      }
      for (int row = 0; row < kWgmmaRows; ++row) {
        const int64_t sum = int64_t{static_cast<int32_t>(sums[row])} + products[row];
        sums[row] = static_cast<uint32_t>(form.saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
      }
    });
  }
};

template <class Product>
void multiply_as(const WgmmaTile& tile) {
  static const auto product = compiled<Product>();
  product(tile);
}

}  // namespace

void multiply(const WgmmaTile& tile) {
  const bool has_half_sums = tile.form.sums == Element::kHalf;
  if (tile.form.sums == Element::kS32) return multiply_as<IntegerWgmma>(tile);
  if (tile.form.a == Element::kTF32) return multiply_as<FloatWgmma<uint32_t, false>>(tile);
  if (is_fp8(tile.form.a))
    return has_half_sums ? multiply_as<FloatWgmma<uint8_t, true>>(tile) : multiply_as<FloatWgmma<uint8_t, false>>(tile);
  return has_half_sums ? multiply_as<FloatWgmma<uint16_t, true>>(tile) : multiply_as<FloatWgmma<uint16_t, false>>(tile);
}

}  // namespace quantcheck::sim
