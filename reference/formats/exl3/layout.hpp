// EXL3's codebooks, bit strings and rotations (docs/formats/exl3.md, sections 1 to 5).
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck::exl3 {

constexpr Index kTileSide = 16;
constexpr Index kTileValues = kTileSide * kTileSide;
constexpr Index kRunValues = 128;  // That one rotation mixes. Layers are padded to a multiple.
constexpr int kStateBits = 16;
constexpr int kStates = 1 << kStateBits;
constexpr int kMostBits = 8;

enum class Codebook : std::uint8_t { k3Inst, kMcg, kMul1 };

Codebook parse_codebook(std::string_view name);
std::string_view name_of(Codebook codebook);
// What the marker tensor of that name holds.
std::uint32_t multiplier_of(Codebook codebook);
// c(s) for every state.
const std::vector<float>& values_of(Codebook codebook);

constexpr Index padded(Index size) { return round_up(size, kRunValues); }
void require_width(Index bits);

// Tiles are the rows of a matrix, in row-major order, with their values in the order of their states.
template <class T>
Matrix<T> to_tiles(const Matrix<T>& matrix);
template <class T>
Matrix<T> from_tiles(const Matrix<T>& tiles, Index columns);

// [tiles, 256] to [tiles, 16 bits] 16-bit elements, and back.
Codes pack(const Codes& states, int bits);
Codes unpack(const Codes& trellis);
Floats decode(const Codes& states, Codebook codebook);

// R of section 5, on each row.
template <class Real>
Matrix<Real> rotate_rows(Matrix<Real> matrix);
template <class Real>
Matrix<Real> rotate_columns(const Matrix<Real>& matrix) {
  return rotate_rows<Real>(matrix.transpose()).transpose();
}

struct Layer {
  Floats inner;          // Q, [k, n].
  Floats input_scales;   // suh, [1, k].
  Floats output_scales;  // svh, [1, n].
};

// From the legacy su or sv.
Floats unpack_signs(const Codes& words);

// With upstream's four roundings.
Floats dequantize(const Layer& layer);
// x' of section 5.
Floats rotate_input(const Floats& x, const Floats& scales);

// The formats in which a product holds its values between the steps.
struct Roundings {
  FloatFormat input;   // x times suh, and its rotation.
  FloatFormat sums;    // Before their rotation.
  FloatFormat output;  // After it, and after svh.
};

// In fp32, before the rounding to the type of y. `bias` has one row.
Floats forward(const Layer& layer, const Floats& x, const Floats& bias, const Roundings& roundings);

}  // namespace quantcheck::exl3
