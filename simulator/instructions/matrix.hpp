// What mma and wmma share. A fragment is a list of registers, one for each tile of 8 lines. Lane 4g + t holds quarter t
// of line g: one register's worth of a factor, or two sums. Tiles go down the lines first, but B's go along them.
#pragma once

#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {

constexpr int kFragmentSide = 8;

enum class Element : uint8_t { kHalf, kBF16, kTF32, kS8, kU8, kS4, kU4, kSingle, kS32, kE4M3, kE5M2, kBit };

Element take_element(Decoder& d);
constexpr int bits_of(Element element) {
  return std::array{16, 16, 32, 8, 8, 4, 4, 32, 32, 8, 8, 1}[static_cast<int>(element)];
}
// Of factors.
constexpr bool is_integer(Element element) { return element >= Element::kS8 && element <= Element::kU4; }
constexpr bool is_fp8(Element element) { return element == Element::kE4M3 || element == Element::kE5M2; }

struct MatrixProductForm {
  int m, n, k;
  Element a, b, sums;
  bool saturates;

  [[nodiscard]] int deep_tiles() const { return k * bits_of(a) / (4 * 32); }
};

// D = A B + C, from the statement's four operands. It refuses a form that tensor cores lack.
void emit_matrix_product(Decoder& d, const MatrixProductForm& form);
// Waits for the whole warp. Returns the results.
Decoder::Registers emit_warp_wide(Decoder& d, Effect effect, std::size_t result_count, Decoder::Registers sources);
void assign_fragment(Decoder& d, const Decoder::Registers& values);
void require_whole_warp(const Instruction& instruction, Warp& warp, LaneMask lanes);

}  // namespace quantcheck::sim
