// mma.sync on 8-bit floats. Ada's tensor cores have it. Hopper's do not, so ptxas goes by way of fp16 there.
#include <algorithm>
#include <cmath>
#include <limits>

#include "simulator/instructions/byte_floats.hpp"
#include "simulator/instructions/matrix_tile.hpp"
#include "simulator/machine/card.hpp"

namespace quantcheck::sim {
namespace {

constexpr int kByteCodes = 256;

struct Fp8Table {
  std::array<float, kByteCodes> values;
  std::array<uint16_t, kByteCodes> halves;  // fp16 holds every value.
  float smallest_normal;

  template <class Format>
  static Fp8Table make() {
    Fp8Table table{.smallest_normal = Format::kSmallestNormal};
    for (int code = 0; code < kByteCodes; ++code) {
      table.values[code] = Format::value(code);
      table.halves[code] = static_cast<uint16_t>(Half::bits(table.values[code]));
    }
    return table;
  }
};

const Fp8Table kE4M3Table = Fp8Table::make<E4M3>();
const Fp8Table kE5M2Table = Fp8Table::make<E5M2>();

const Fp8Table& fp8_table(Element element) { return element == Element::kE4M3 ? kE4M3Table : kE5M2Table; }

// The model of tensor_core.hpp with 16 products at a time, of which 13 bits are kept below the largest exponent. An
// fp32 result is cut to 13 fraction bits too. With so few bits, every other step is exact in fp32.
template <bool kHalfSums>
struct AdaFp8Product {
  static constexpr int kKeptBits = 13;
  using Line = std::array<float, kMmaColumns>;
  using Sums = std::array<Line, kMmaRows>;

  // One deep tile of A or B. A zero has the binade 0.
  template <int kRows, int kColumns>
  struct Factor {
    alignas(kVectorAlignment) std::array<std::array<float, kColumns>, kRows> values;
    alignas(kVectorAlignment) std::array<std::array<float, kColumns>, kRows> binades;

    void find_binades(float smallest_normal) {
      for (int row = 0; row < kRows; ++row) {
#pragma omp simd
        for (int i = 0; i < kColumns; ++i) binades[row][i] = float_binade(values[row][i], smallest_normal);
      }
    }
  };
  using A = Factor<kMmaRows, kMmaDepth>;
  using B = Factor<kMmaDepth, kMmaColumns>;

  static float round_sum(float sum) {
    constexpr uint32_t kLastPlace = 1U << (kFloatFractionBits - kKeptBits);
    if (kHalfSums) return Half::value(Half::bits(sum));
    return std::bit_cast<float>(to_lane(sum) & -kLastPlace);
  }

  static void add_row(const A& a, const B& b, int row, Line& sums) {
    constexpr float kSmallestSum = kHalfSums ? Half::kSmallestNormal : std::numeric_limits<float>::min();
    constexpr float kPrecision = 1.0F / (1 << kKeptBits);
    Line largest{};  // Among the products.
#pragma GCC unroll 16
    for (int k = 0; k < kMmaDepth; ++k) {
#pragma omp simd
      for (int n = 0; n < kMmaColumns; ++n) {
        const float of_product = a.binades[row][k] * b.binades[k][n];
        largest[n] = of_product > largest[n] ? of_product : largest[n];
      }
    }

    Line cut;
    Line per_cut;
#pragma omp simd
    for (int n = 0; n < kMmaColumns; ++n) {
      const float of_sum = float_binade(sums[n], kSmallestSum);
      const float top = of_sum > largest[n] ? of_sum : largest[n];
      // Without products, the sum may be too small for its cut to have a reciprocal. The last step then cuts it.
      cut[n] = largest[n] == 0 ? 1 : top * kPrecision;
      per_cut[n] = 1 / cut[n];
      const float cut_sum = std::trunc(sums[n] * per_cut[n]) * cut[n];
      sums[n] = largest[n] == 0 ? sums[n] : cut_sum;
    }

    Line total{};  // In cuts.
#pragma GCC unroll 16
    for (int k = 0; k < kMmaDepth; ++k) {
#pragma omp simd
      for (int n = 0; n < kMmaColumns; ++n) total[n] += std::trunc(a.values[row][k] * b.values[k][n] * per_cut[n]);
    }
#pragma omp simd
    for (int n = 0; n < kMmaColumns; ++n) sums[n] = round_sum(total[n] * cut[n] + sums[n]);
  }

  static void add_deep_tile(const TileRegisters& tile, int deep, Sums& sums) {
    const Fp8Table& a_table = fp8_table(tile.form.a);
    const Fp8Table& b_table = fp8_table(tile.form.b);
    const auto* upper = reinterpret_cast<const uint8_t*>(tile.a[2 * deep]);
    const auto* lower = reinterpret_cast<const uint8_t*>(tile.a[2 * deep + 1]);
    const auto* columns = reinterpret_cast<const uint8_t*>(tile.b[deep]);
    A a;
    B b;
    for (int line = 0; line < kFragmentSide; ++line) {
#pragma GCC unroll 16
      for (int k = 0; k < kMmaDepth; ++k) {
        a.values[line][k] = a_table.values[upper[line * kMmaDepth + k]];
        a.values[line + kFragmentSide][k] = a_table.values[lower[line * kMmaDepth + k]];
        b.values[k][line] = b_table.values[columns[line * kMmaDepth + k]];
      }
    }
    a.find_binades(a_table.smallest_normal);
    b.find_binades(b_table.smallest_normal);
    for (int row = 0; row < kMmaRows; ++row) add_row(a, b, row, sums[row]);
  }

  // A register of fp16 sums has eight rows, in order.
  static Sums read_sums(const TileRegisters& tile) {
    if (!kHalfSums) return std::bit_cast<Sums>(tile.read_c());
    std::array<float, kMmaRows * kMmaColumns> sums;
    for (int i = 0; i < 2 * kLanes; ++i) {
      const uint32_t pair = tile.c[i / kLanes][i % kLanes];
      sums[2 * i] = Half::value(pair);
      sums[2 * i + 1] = Half::value(pair >> 16);
    }
    return std::bit_cast<Sums>(sums);
  }

  static void write_sums(const TileRegisters& tile, const Sums& lines) {
    const auto sums = std::bit_cast<std::array<float, kMmaRows * kMmaColumns>>(lines);
    if (kHalfSums) {
      for (int i = 0; i < 2 * kLanes; ++i)
        tile.d[i / kLanes][i % kLanes] = Half::bits(sums[2 * i]) | (Half::bits(sums[2 * i + 1]) << 16);
      return;
    }
    TileRegisters::Words words;
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = to_lane(sums[i]);
    tile.write_d(words);
  }

  static void run(const TileRegisters& tile, int /*architecture*/) {
    Sums sums = read_sums(tile);
    for (int deep = 0; deep < tile.form.deep_tiles; ++deep) add_deep_tile(tile, deep, sums);
    write_sums(tile, sums);
  }
};

// The lower or the upper two bytes of each lane, as a pair of fp16.
Lanes<uint32_t> widen_byte_pairs(const uint32_t* words, int pair, const Fp8Table& table) {
  Lanes<uint32_t> halves;
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t bytes = words[lane] >> (16 * pair);
    halves[lane] = table.halves[bytes % kByteCodes] | (uint32_t{table.halves[(bytes >> 8) % kByteCodes]} << 16);
  }
  return halves;
}

uint32_t add_half_pairs(uint32_t a, uint32_t b) {
  const auto add = [](uint32_t x, uint32_t y) { return Half::bits(sum_to_odd(Half::value(x), Half::value(y))); };
  return add(a, b) | (add(a >> 16, b >> 16) << 16);
}

// The machine code of ptxas 13.0: two fp16 products that start from zero, the first with the lower two bytes of each
// word and the second with the upper two. Then an ordinary addition brings in C.
struct HopperFp8Product {
  static void run(const TileRegisters& tile, int architecture) {
    std::array<Lanes<uint32_t>, 4> a;
    std::array<Lanes<uint32_t>, 2> b;
    std::array<Lanes<uint32_t>, 4> sums{};
    TileRegisters wide{.form = tile.form};
    wide.form.a = wide.form.b = Element::kHalf;
    for (int i = 0; i < 4; ++i) {
      wide.a[i] = a[i].data();
      wide.b[i / 2] = b[i / 2].data();
      wide.c[i] = wide.d[i] = sums[i].data();
    }
    for (int pair = 0; pair < 2; ++pair) {
      for (int i = 0; i < 2 * tile.form.deep_tiles; ++i)
        a[i] = widen_byte_pairs(tile.a[i], pair, fp8_table(tile.form.a));
      for (int i = 0; i < tile.form.deep_tiles; ++i) b[i] = widen_byte_pairs(tile.b[i], pair, fp8_table(tile.form.b));
      tile_product(wide.form)(wide, architecture);
    }

    for (int i = 0; i < tile.sum_registers(); ++i) {
      Lanes<uint32_t>& sum = sums[i];
      const uint32_t* c = tile.c[i];
      if (tile.form.sums == Element::kHalf) {
        for (int lane = 0; lane < kLanes; ++lane) sum[lane] = add_half_pairs(sum[lane], c[lane]);
      } else {
        for (int lane = 0; lane < kLanes; ++lane)
          sum[lane] = to_lane(from_lane<float>(sum[lane]) + from_lane<float>(c[lane]));
      }
    }
    for (int i = 0; i < tile.sum_registers(); ++i) std::ranges::copy(sums[i], tile.d[i]);
  }
};

}  // namespace

void multiply_fp8_tile(const TileRegisters& tile, int architecture) {
  if (architecture >= kHopper) return run_compiled<HopperFp8Product>(tile, architecture);
  if (tile.form.sums == Element::kHalf) return run_compiled<AdaFp8Product<true>>(tile, architecture);
  run_compiled<AdaFp8Product<false>>(tile, architecture);
}

}  // namespace quantcheck::sim
