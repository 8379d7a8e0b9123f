// ldmatrix, stmatrix and movmatrix, on 8 x 8 matrices of 16-bit values. Lane 8i + r gives the address of row r of
// matrix i.
#include <cstring>

#include "simulator/instructions/matrix.hpp"
#include "simulator/machine/warp.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::size_t kMatrixBytes = kLanes * sizeof(uint32_t);

template <bool kTransposed>
void move_matrix(void* to, const void* from) {
  std::array<uint16_t, 2 * kLanes> matrix;
  std::memcpy(matrix.data(), from, kMatrixBytes);
  for (int row = 0; kTransposed && row < kFragmentSide; ++row) {
    for (int column = 0; column < row; ++column)
      std::swap(matrix[row * kFragmentSide + column], matrix[column * kFragmentSide + row]);
  }
  std::memcpy(to, matrix.data(), kMatrixBytes);
}

Request matrix_rows(const Instruction& instruction, Warp& warp, LaneMask lanes, int matrices) {
  require_whole_warp(instruction, warp, lanes);
  const Request rows = warp.request(instruction, kAllLanes >> (kLanes - kFragmentSide * matrices), kMaxAccessBytes);
  const LaneMask elsewhere = lanes_where([&](int lane) { return base_of_space(rows.addresses[lane]) != kSharedBase; });
  if (const LaneMask culprits = rows.lanes & elsewhere) {
    throw Abort(warp.log().make("bad_address_space", warp.place(instruction, culprits),
                                "ldmatrix and stmatrix reach only shared memory, and this address is not there",
                                rows.addresses[first_lane(culprits)]));
  }
  return rows;
}

template <bool kTransposed>
void load_matrices(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  Payload payload;
  warp.memory().load(matrix_rows(instruction, warp, lanes, instruction.result_count), payload);
  if (payload.has_twin) warp.start_twin();
  // Every lane has what all have read, so none can overwrite it too early.
  warp.checks().order().on_warp_sync(warp.index(), kAllLanes);
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool is_twin) {
    const std::byte* rows = payload.guess(is_twin).data();
    for (int i = 0; i < instruction.result_count; ++i)
      move_matrix<kTransposed>(registers.at<uint32_t>(instruction.result(i)), rows + i * kMatrixBytes);
  });
}

template <bool kTransposed>
void store_matrices(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const int matrices = instruction.operand_count - 2;  // Between the address and the mask.
  Payload payload{.has_twin = warp.has_twin()};
  for (int i = 0; i < matrices; ++i) {
    move_matrix<kTransposed>(&payload.data[i * kMatrixBytes], warp.registers().at<uint32_t>(instruction.source(1 + i)));
    if (payload.has_twin)
      move_matrix<kTransposed>(&payload.twin[i * kMatrixBytes], warp.twin().at<uint32_t>(instruction.source(1 + i)));
  }
  // Its values come from all lanes, so all have done their earlier reads.
  warp.checks().order().on_warp_sync(warp.index(), kAllLanes);
  warp.memory().store(matrix_rows(instruction, warp, lanes, matrices), payload);
}

void transpose_matrix(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  require_whole_warp(instruction, warp, lanes);
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool) {
    move_matrix<true>(registers.at<uint32_t>(instruction.result()), registers.at<uint32_t>(instruction.source(0)));
  });
}

void decode_matrix_move(Decoder& d) {
  for (const char* required : {"sync", "aligned", "m8n8", "b16"}) d.require_one_of({required});
  const bool transposes = d.take("trans");
  d.expect_operands(2);
  if (d.opcode() == "movmatrix") return assign_fragment(d, emit_warp_wide(d, transpose_matrix, 1, {d.source(1, kB32)}));

  const bool loads = d.opcode() == "ldmatrix";
  const std::size_t count = 1U << d.require_one_of({"x1", "x2", "x4"});
  const Space space = d.take_space();
  const Address address = d.address(loads ? 1 : 0, space);
  Decoder::Registers sources{address.base};
  if (!loads) d.expect_elements(1, count);
  for (std::size_t i = 0; !loads && i < count; ++i) sources.push_back(d.source(d.elements(1)[i], kB32));
  const Effect load = transposes ? load_matrices<true> : load_matrices<false>;
  const Effect store = transposes ? store_matrices<true> : store_matrices<false>;
  const Decoder::Registers results = emit_warp_wide(d, loads ? load : store, loads ? count : 0, sources);
  d.last().space = space;
  d.last().immediate = address.offset;
  if (loads) assign_fragment(d, results);
}

}  // namespace

void add_matrix_move_opcodes(OpcodeTable& table) {
  for (const char* opcode : {"ldmatrix", "stmatrix", "movmatrix"}) table[opcode] = decode_matrix_move;
}

}  // namespace quantcheck::sim
