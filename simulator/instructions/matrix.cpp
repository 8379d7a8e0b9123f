// mma and ldmatrix. In a fragment, lane 4g + t holds elements 2t and 2t + 1 of line g of an 8 x 8 matrix.
#include <cstring>

#include "simulator/instructions/opcodes.hpp"
#include "simulator/instructions/tensor_core.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

constexpr int kFragmentSide = 8;

void require_whole_warp(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (lanes == kAllLanes) return;
  throw Abort(warp.log().make("partial_warp", warp.place(instruction, lanes),
                              fmt::format("this instruction needs all 32 lanes, and only {:#010x} are left", lanes)));
}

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

  static void run(const Instruction& instruction, RegisterFile registers, TensorCore core) {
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
      sum = kHalfSums ? Half::value(bits >> 16 * element) : from_lane<float>(bits);
    });

    tile.multiply<Accumulator>(
        kDepth, std::is_same_v<Format, Half> ? Half::kSmallestNormal : FloatAccumulator::kSmallestNormal, core);

    std::array<Lanes<uint32_t>, 4> results{};
    for_each_sum(tile, [&](int i, int lane, int element, double sum) {
      results[i][lane] |= kHalfSums ? Half::bits(static_cast<float>(sum)) << 16 * element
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
  const TensorCore core = TensorCore::of(warp.architecture().number);
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool) { product(instruction, registers, core); });
}

template <int kDepth>
Effect matrix_effect(Type input, Type sums) {
  if (input.kind == Type::kBFloat) return multiply_matrices<BFloat, FloatAccumulator, kDepth>;
  return sums == kF32 ? multiply_matrices<Half, FloatAccumulator, kDepth>
                      : multiply_matrices<Half, HalfAccumulator, kDepth>;
}

// Waits for the whole warp, and assigns the results to the first operand.
void emit_warp_wide(Decoder& d, Effect effect, std::size_t result_count, Decoder::Registers sources,
                    const std::function<void(Instruction&)>& adjust = {}) {
  if (d.elements(0).size() != result_count) d.malformed("a vector has the wrong length");
  Decoder::Registers results;
  while (results.size() < result_count) results.push_back(d.temporary());
  sources.push_back(d.constant(kAllLanes));
  d.emit_effect(effect, results, sources).step = Step::kCollective;
  if (adjust) adjust(d.last());
  for (std::size_t i = 0; i < result_count; ++i) d.assign(d.elements(0)[i], kB32, results[i]);
}

void decode_mma(Decoder& d) {
  for (const char* required : {"sync", "aligned", "row", "col"}) d.require_one_of({required});
  const bool deep = d.require_one_of({"m16n8k8", "m16n8k16"}) == 1;
  const Type sums = d.take_type();
  const Type input = d.take_type();
  if (d.take_type() != input || d.take_type() != sums || !input.is_half() || input.paired) d.refuse();
  if (sums != kF32 && (sums != input || input.kind == Type::kBFloat)) d.refuse();
  d.expect_operands(4);

  const std::size_t sum_registers = sums == kF32 ? 4 : 2;
  const std::array<std::size_t, 3> lengths{deep ? 4U : 2U, deep ? 2U : 1U, sum_registers};
  Decoder::Registers sources;
  for (int operand = 1; operand <= 3; ++operand) {
    if (d.elements(operand).size() != lengths.at(operand - 1)) d.malformed("a vector has the wrong length");
    for (const ptx::Operand& element : d.elements(operand))
      sources.push_back(d.source(element, operand == 3 && sums == kF32 ? kF32 : kB32));
  }
  emit_warp_wide(d, deep ? matrix_effect<kMmaDepth>(input, sums) : matrix_effect<kFragmentSide>(input, sums),
                 sum_registers, sources);
}

// Lane 8i + r gives the address of row r of matrix i.
template <bool kTransposed>
void load_matrices(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  require_whole_warp(instruction, warp, lanes);
  Payload payload;
  warp.memory().load(
      warp.request(instruction, kAllLanes >> (kLanes - kFragmentSide * instruction.result_count), kMaxAccessBytes),
      payload);
  if (payload.has_twin) warp.start_twin();
  // Every lane has what all have read, so none can overwrite it too early.
  warp.checks().on_warp_sync(warp.index(), kAllLanes);
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool is_twin) {
    const std::byte* rows = (is_twin && payload.has_twin ? payload.twin : payload.data).data();
    for (int i = 0; i < instruction.result_count; ++i) {
      std::array<uint16_t, 2 * kLanes> matrix;
      std::memcpy(matrix.data(), rows + i * sizeof(matrix), sizeof(matrix));
      for (int row = 0; kTransposed && row < kFragmentSide; ++row) {
        for (int column = 0; column < row; ++column)
          std::swap(matrix[row * kFragmentSide + column], matrix[column * kFragmentSide + row]);
      }
      std::memcpy(registers.at<uint32_t>(instruction.result(i)), matrix.data(), sizeof(matrix));
    }
  });
}

void decode_ldmatrix(Decoder& d) {
  for (const char* required : {"sync", "aligned", "m8n8", "b16"}) d.require_one_of({required});
  const std::size_t count = 1U << d.require_one_of({"x1", "x2", "x4"});
  const Effect effect = d.take("trans") ? load_matrices<true> : load_matrices<false>;
  const Space space = d.take_space();
  d.expect_operands(2);
  const Address address = d.address(1, space);
  emit_warp_wide(d, effect, count, {address.base}, [&](Instruction& instruction) {
    instruction.space = space;
    instruction.immediate = address.offset;
  });
}

}  // namespace

void add_matrix_opcodes(OpcodeTable& table) { table.insert({{"mma", decode_mma}, {"ldmatrix", decode_ldmatrix}}); }

}  // namespace quantcheck::sim
