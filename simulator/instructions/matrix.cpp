// mma, and how a matrix product is cut into tiles of 16 x 8 sums.
#include "simulator/instructions/matrix.hpp"

#include "simulator/instructions/matrix_tile.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

// The sources are A's registers, then B's, then C's.
TileRegisters find_tile(const Instruction& instruction, RegisterFile registers) {
  TileRegisters tile{.form = std::bit_cast<TileForm>(instruction.immediate)};
  int source = 0;
  const auto next_source = [&] { return registers.at<uint32_t>(instruction.source(source++)); };
  for (int i = 0; i < 2 * tile.form.deep_tiles; ++i) tile.a[i] = next_source();
  for (int i = 0; i < tile.form.deep_tiles; ++i) tile.b[i] = next_source();
  for (int i = 0; i < tile.sum_registers(); ++i) {
    tile.c[i] = next_source();
    tile.d[i] = registers.at<uint32_t>(instruction.result(i));
  }
  return tile;
}

void multiply_tile(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  require_whole_warp(instruction, warp, lanes);
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool) {
    const TileRegisters tile = find_tile(instruction, registers);
    tile_product(tile.form)(tile, warp.card().architecture);
  });
}

bool tensor_cores_have(const MatrixProductForm& form) {
  if (form.deep_tiles() < 1 || form.deep_tiles() > 2 || bits_of(form.a) != bits_of(form.b)) return false;
  if (is_integer(form.a)) return is_integer(form.b) && form.sums == Element::kS32;
  if (form.saturates) return false;
  const bool has_float_sums = form.sums == Element::kSingle || form.sums == Element::kHalf;
  if (is_fp8(form.a)) return is_fp8(form.b) && has_float_sums;
  if (form.a != form.b) return false;
  if (form.a == Element::kHalf) return has_float_sums;
  return (form.a == Element::kBF16 || form.a == Element::kTF32) && form.sums == Element::kSingle;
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
  return static_cast<Element>(
      d.require_next_of({"f16", "bf16", "tf32", "s8", "u8", "s4", "u4", "f32", "s32", "e4m3", "e5m2", "b1"}));
}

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
  if (!tensor_cores_have(form)) d.refuse();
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
      std::copy_n(emit_warp_wide(d, multiply_tile, 2 * per_tile, sources).begin(), sums, results.begin() + first_sum);
      d.last().immediate =
          std::bit_cast<uint64_t>(TileForm{form.a, form.b, form.sums, form.saturates, form.deep_tiles()});
    }
  }
  assign_fragment(d, results);
}

void add_matrix_opcodes(OpcodeTable& table) { table.insert({"mma", decode_mma}); }

}  // namespace quantcheck::sim
