// Matrix products, as tiles of 16 x 8 sums.
#include "simulator/instructions/matrix.hpp"

#include <cstring>

#include "simulator/instructions/exact_tile.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

// The 64 values of a fragment, line by line.
template <class Format>
std::array<float, 2 * kLanes> widen_fragment(const uint32_t* pairs) {
  std::array<uint16_t, 2 * kLanes> halves;
  std::memcpy(halves.data(), pairs, sizeof(halves));
  std::array<float, 2 * kLanes> values;
  for (int i = 0; i < 2 * kLanes; ++i) values[i] = Format::value(halves[i]);
  return values;
}

// The sources are A's fragments, then B's, then C's.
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

  static bool run_if_exact(const Instruction& instruction, RegisterFile registers) {
    const auto source = [&](int i) { return registers.at<uint32_t>(instruction.source(i)); };
    ExactTile<kDepth> tile;
    for (int fragment = 0; fragment < 2 * kDeepFragments; ++fragment)
      tile.a[fragment] = std::bit_cast<typename ExactTile<kDepth>::Block>(widen_fragment<Format>(source(fragment)));
    for (int fragment = 0; fragment < kDeepFragments; ++fragment) {
      const auto values = widen_fragment<Format>(source(2 * kDeepFragments + fragment));
      for (int n = 0; n < kMmaColumns; ++n) {
        for (int k = 0; k < kFragmentSide; ++k) tile.b[fragment * kFragmentSide + k][n] = values[n * kFragmentSide + k];
      }
    }

    // Two registers hold the even and the odd sums of eight rows.
    std::array<uint32_t, kMmaRows * kMmaColumns> sums;
    for (int half = 0; half < 2; ++half) {
      const uint32_t* even = source(3 * kDeepFragments + 2 * half);
      const uint32_t* odd = source(3 * kDeepFragments + 2 * half + 1);
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[2 * (half * kLanes + lane)] = even[lane];
        sums[2 * (half * kLanes + lane) + 1] = odd[lane];
      }
    }
    tile.sums = std::bit_cast<decltype(tile.sums)>(sums);
    if (!tile.multiply(kSmallestInput)) return false;
    sums = std::bit_cast<decltype(sums)>(tile.sums);
    for (int i = 0; i < instruction.result_count; ++i) {
      auto* result = registers.at<uint32_t>(instruction.result(i));
      const uint32_t* first = &sums[i / 2 * 2 * kLanes + i % 2];
      for (int lane = 0; lane < kLanes; ++lane) result[lane] = first[2 * lane];
    }
    return true;
  }

  static void run(const Instruction& instruction, RegisterFile registers, TensorCore core) {
    if (!kHalfSums && run_if_exact(instruction, registers)) return;
    const auto source = [&](int i) { return registers.at<uint32_t>(instruction.source(i)); };
    MmaTile tile;
    if (kDepth < kMmaDepth) tile.b = {};
    for (int fragment = 0; fragment < 2 * kDeepFragments; ++fragment) {
      const auto values = widen_fragment<Format>(source(fragment));
      for (int row = 0; row < kFragmentSide; ++row) {
        for (int k = 0; k < kFragmentSide; ++k)
          tile.a[fragment / 2 * kFragmentSide + k][fragment % 2 * kFragmentSide + row] =
              values[row * kFragmentSide + k];
      }
    }
    for (int fragment = 0; fragment < kDeepFragments; ++fragment) {
      const auto values = widen_fragment<Format>(source(2 * kDeepFragments + fragment));
      for (int n = 0; n < kMmaColumns; ++n) {
        for (int k = 0; k < kFragmentSide; ++k) tile.b[n][fragment * kFragmentSide + k] = values[n * kFragmentSide + k];
      }
    }
    for_each_sum(tile, [&](int i, int lane, int element, double& sum) {
      const uint32_t bits = source(3 * kDeepFragments + i)[lane];
      sum = kHalfSums ? Half::value(bits >> (16 * element)) : from_lane<float>(bits);
    });

    tile.multiply<Accumulator>(kDepth, kSmallestInput, core);

    std::array<Lanes<uint32_t>, 4> results{};
    for_each_sum(tile, [&](int i, int lane, int element, double sum) {
      results[i][lane] |= kHalfSums ? Half::bits(static_cast<float>(sum)) << (16 * element)
                                    : std::bit_cast<uint32_t>(static_cast<float>(sum));
    });
    for (int i = 0; i < instruction.result_count; ++i) {
      auto* result = registers.at<uint32_t>(instruction.result(i));
      for (int lane = 0; lane < kLanes; ++lane)
        result[lane] = kHalfSums ? results[i][lane] : to_lane(from_lane<float>(results[i][lane]));
    }
  }
};

template <class Format, class Accumulator, int kDepth>
void multiply_matrices(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  static const auto product = compiled<MatrixProduct<Format, Accumulator, kDepth>>();
  require_whole_warp(instruction, warp, lanes);
  const TensorCore core = TensorCore::of(warp.card().architecture);
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool) { product(instruction, registers, core); });
}

template <int kDepth>
Effect matrix_effect(const MatrixProductForm& form) {
  if (form.a == Element::kBF16) return multiply_matrices<BFloat, FloatAccumulator, kDepth>;
  return form.sums == Element::kSingle ? multiply_matrices<Half, FloatAccumulator, kDepth>
                                       : multiply_matrices<Half, HalfAccumulator, kDepth>;
}

// The sources of a tile's product, as for MatrixProduct.
class TileSources {
 public:
  static constexpr int kSums = 4;

  TileSources(const Instruction& instruction, RegisterFile registers)
      : instruction_(&instruction), registers_(registers), depth_((instruction.operand_count - 2 * kSums - 1) / 3) {}

  [[nodiscard]] int words() const { return 4 * depth_; }  // In a line of a factor.
  [[nodiscard]] uint32_t a(int row, int word) const {
    return at(word / 4 * 2 + row / kFragmentSide, row % kFragmentSide * 4 + word % 4);
  }
  [[nodiscard]] uint32_t b(int column, int word) const { return at(2 * depth_ + word / 4, column * 4 + word % 4); }

  // Calls visit(row, column, c, d).
  template <class Visit>
  void for_each_sum(std::array<Lanes<uint32_t>, kSums>& results, Visit visit) const {
    for (int i = 0; i < kSums; ++i) {
      for (int lane = 0; lane < kLanes; ++lane)
        visit(i / 2 * kFragmentSide + lane / 4, lane % 4 * 2 + i % 2, at(3 * depth_ + i, lane), results[i][lane]);
    }
  }

 private:
  [[nodiscard]] uint32_t at(int source, int lane) const {
    return registers_.at<uint32_t>(instruction_->source(source))[lane];
  }

  const Instruction* instruction_;
  RegisterFile registers_;
  int depth_;
};

using TileSums = std::array<Lanes<uint32_t>, TileSources::kSums>;

template <class Multiply>
void multiply_tile(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  require_whole_warp(instruction, warp, lanes);
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool) {
    const TileSums sums =
        Multiply()(TileSources(instruction, registers), instruction.immediate, warp.card().architecture);
    for (int i = 0; i < TileSources::kSums; ++i)
      std::ranges::copy(sums[i], registers.at<uint32_t>(instruction.result(i)));
  });
}

// It is an instruction's immediate, and so must fill eight bytes.
struct IntegerFactors {
  int32_t bits;
  bool a_signed, b_signed, saturates, padding;
};

struct IntegerProduct {
  TileSums operator()(const TileSources& tile, uint64_t form, int /*architecture*/) const {
    const auto factors = std::bit_cast<IntegerFactors>(form);
    const int drop = 32 - factors.bits;
    const auto field = [&](uint32_t word, int shift, bool is_signed) {
      return is_signed ? static_cast<int32_t>(word << shift) >> drop : static_cast<int32_t>((word << shift) >> drop);
    };
    TileSums sums;
    tile.for_each_sum(sums, [&](int row, int column, uint32_t before, uint32_t& after) {
      int64_t sum = static_cast<int32_t>(before);
      for (int word = 0; word < tile.words(); ++word) {
        for (int shift = 0; shift <= drop; shift += factors.bits)
          sum +=
              field(tile.a(row, word), shift, factors.a_signed) * field(tile.b(column, word), shift, factors.b_signed);
      }
      after = static_cast<uint32_t>(factors.saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
    });
    return sums;
  }
};

// As for 16 bits, with half as many products at a time.
struct Tf32Product {
  TileSums operator()(const TileSources& sources, uint64_t /*form*/, int architecture) const {
    constexpr uint32_t kKeptBits = 0xffffe000;
    MmaTile tile{};
    TileSums sums;
    for (int k = 0; k < sources.words(); ++k) {
      for (int row = 0; row < kMmaRows; ++row) tile.a[k][row] = from_lane<float>(sources.a(row, k) & kKeptBits);
      for (int column = 0; column < kMmaColumns; ++column)
        tile.b[column][k] = from_lane<float>(sources.b(column, k) & kKeptBits);
    }
    sources.for_each_sum(sums, [&](int row, int column, uint32_t before, uint32_t&) {
      tile.sums[column][row] = from_lane<float>(before);
    });
    const TensorCore core = TensorCore::of(architecture);
    tile.multiply<FloatAccumulator>(sources.words(), FloatAccumulator::kSmallestNormal,
                                    {core.block / 2, core.fraction_bits});
    sources.for_each_sum(sums, [&](int row, int column, uint32_t, uint32_t& after) {
      after = to_lane(static_cast<float>(tile.sums[column][row]));
    });
    return sums;
  }
};

bool is_integer(Element element) { return element >= Element::kS8 && element <= Element::kU4; }

Effect tile_effect(Decoder& d, const MatrixProductForm& form) {
  if (form.deep_tiles() < 1 || form.deep_tiles() > 2 || bits_of(form.a) != bits_of(form.b)) d.refuse();
  if (is_integer(form.a) && form.sums == Element::kS32) return multiply_tile<IntegerProduct>;
  const bool half_sums = form.a == Element::kHalf && form.sums == Element::kHalf;
  if (form.a != form.b || form.a > Element::kTF32 || form.saturates || (form.sums != Element::kSingle && !half_sums))
    d.refuse();
  if (form.a == Element::kTF32) return multiply_tile<Tf32Product>;
  return form.k == kMmaDepth ? matrix_effect<kMmaDepth>(form) : matrix_effect<kFragmentSide>(form);
}

void decode_mma(Decoder& d) {
  for (const char* required : {"sync", "aligned", "row", "col"}) d.require_one_of({required});
  constexpr std::array<std::pair<int, int>, 7> kShapes{
      {{16, 4}, {16, 8}, {16, 16}, {16, 32}, {16, 64}, {8, 16}, {8, 32}}};
  const auto [m, k] =
      kShapes[d.require_one_of({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32", "m16n8k64", "m8n8k16", "m8n8k32"})];
  const Element sums = take_element(d);
  const MatrixProductForm form{m, kMmaColumns, k, take_element(d), take_element(d), sums, d.take("satfinite")};
  if (take_element(d) != sums) d.refuse();
  emit_matrix_product(d, form);
}

}  // namespace

Element take_element(Decoder& d) {
  return static_cast<Element>(d.require_next_of({"f16", "bf16", "tf32", "s8", "u8", "s4", "u4", "f32", "s32"}));
}

int bits_of(Element element) { return std::array{16, 16, 32, 8, 8, 4, 4, 32, 32}.at(static_cast<int>(element)); }

void require_whole_warp(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (lanes == kAllLanes) return;
  throw Abort(warp.log().make("partial_warp", warp.place(instruction, lanes),
                              fmt::format("this instruction needs all 32 lanes, and only {:#010x} are left", lanes)));
}

Decoder::Registers emit_warp_wide(Decoder& d, Effect effect, std::size_t result_count, Decoder::Registers sources) {
  Decoder::Registers results;
  while (results.size() < result_count) results.push_back(d.temporary());
  sources.push_back(d.constant(kAllLanes));
  d.emit_effect(effect, results, sources).step = Step::kCollective;
  return results;
}

void assign_fragment(Decoder& d, const Decoder::Registers& values) {
  d.expect_elements(0, values.size());
  for (std::size_t i = 0; i < values.size(); ++i) d.assign(d.elements(0)[i], kB32, values[i]);
}

void emit_matrix_product(Decoder& d, const MatrixProductForm& form) {
  const Effect effect = tile_effect(d, form);
  d.expect_operands(4);
  const int row_tiles = form.m / kFragmentSide;
  const int column_tiles = form.n / kFragmentSide;
  const int per_tile = form.sums == Element::kHalf ? 1 : 2;
  // A shape of 8 rows is the upper half of a tile.
  const auto element = [&](int operand, int index, bool exists) {
    if (!exists) return d.constant(0);
    if (index >= std::ssize(d.elements(operand))) d.malformed("a vector has the wrong length");
    return d.source(d.elements(operand)[index], operand == 3 && form.sums == Element::kSingle ? kF32 : kB32);
  };
  const auto is_signed = [](Element type) { return type == Element::kS8 || type == Element::kS4; };
  Decoder::Registers results(static_cast<std::size_t>(row_tiles) * column_tiles * per_tile);
  for (int column = 0; column < column_tiles; ++column) {
    for (int row = 0; row < row_tiles; row += 2) {
      const int first_sum = (column * row_tiles + row) * per_tile;
      const int sums = std::min(2, row_tiles) * per_tile;
      Decoder::Registers sources;
      for (int i = 0; i < 2 * form.deep_tiles(); ++i)
        sources.push_back(element(1, i / 2 * row_tiles + row + i % 2, row + i % 2 < row_tiles));
      for (int i = 0; i < form.deep_tiles(); ++i) sources.push_back(element(2, column * form.deep_tiles() + i, true));
      for (int i = 0; i < 2 * per_tile; ++i) sources.push_back(element(3, first_sum + i, i < sums));
      std::copy_n(emit_warp_wide(d, effect, 2 * per_tile, sources).begin(), sums, results.begin() + first_sum);
      d.last().immediate = std::bit_cast<uint64_t>(
          IntegerFactors{bits_of(form.a), is_signed(form.a), is_signed(form.b), form.saturates});
    }
  }
  assign_fragment(d, results);
}

void add_matrix_opcodes(OpcodeTable& table) { table.insert({"mma", decode_mma}); }

}  // namespace quantcheck::sim
