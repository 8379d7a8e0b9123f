// The tensors of an FP8, int8, MXFP4 or NVFP4 matrix. Weights [N, K] and activations [M, K] are stored alike: a row is
// an output or a token, and K is the fast axis.
#pragma once

#include <optional>

#include "reference/scaled_matrix.hpp"

namespace quantcheck {

constexpr Index kFp8Block = 128;
constexpr Index kMxfp4Block = 32;
constexpr Index kNvfp4Block = 16;

struct OperandScheme {
  Element::Kind element = Element::Kind::kE4M3;  // Or e5m2, e2m1, or an integer of 8 bits with a sign.
  // So many rows and channels share a scale; kNoGroups stands for all. Blocks at the edges may be short.
  Index block_rows = 1;
  Index block_channels = kNoGroups;
  DType scale_type = DType::kF32;
  bool is_swizzled = false;  // The scales have the 128 x 4 layout.

  [[nodiscard]] int bits() const { return element == Element::Kind::kE2M1 ? kE2M1Float.bits() : kByteBits; }
  [[nodiscard]] DType code_type() const;
  // Of the scales before any swizzle.
  [[nodiscard]] Index scale_rows(Index rows) const;
  [[nodiscard]] Index scale_columns(Index channels) const { return group_count(channels, block_channels); }
};

constexpr OperandScheme kMxfp4Scheme{Element::Kind::kE2M1, 1, kMxfp4Block, DType::kF8E8M0};
constexpr OperandScheme kNvfp4Scheme{Element::Kind::kE2M1, 1, kNvfp4Block, DType::kF8E4M3};

struct Operand {
  Tensor codes;                       // [rows, K]; e2m1 has two in a byte, the first in the low nibble.
  Tensor scales;                      // Of any shape that has the right number. e8m0 may come as U8.
  std::optional<Tensor> zero_points;  // Like the scales.
  float global_scale = 1;             // It multiplies.
};

// The matrix is [K, rows]. An FP8 code is its byte, and an integer's is its value with the sign.
// Throws an InputError for tensors that do not fit the scheme or each other.
ScaledMatrix decode_operand(const OperandScheme& scheme, const Operand& operand);
// The matrix must have the scheme's blocks. Zero points become I32, and the padding of swizzled scales is 0.
Operand encode_operand(const OperandScheme& scheme, const ScaledMatrix& matrix);
// From [K, rows] codes, and scales in the matrix's order: [scale_columns, scale_rows].
ScaledMatrix operand_matrix(const OperandScheme& scheme, Codes codes, Floats scales);

// Between [rows, K] codes of 4 bits and U8 [rows, K / 2].
Tensor pack_nibble_pairs(const Codes& codes);
Codes unpack_nibble_pairs(const Tensor& packed);

// The 128 x 4 layout of one-byte scales. A tile of 128 rows by 4 columns is 512 consecutive bytes.
namespace swizzle {

constexpr Index kTileRows = 128;
constexpr Index kTileColumns = 4;
constexpr Index kTileBytes = kTileRows * kTileColumns;

Shape shape_of(Index rows, Index columns);  // [tiles down, tiles across, 512]
Index position(Index row, Index column, Index columns);
Tensor apply(const Tensor& scales);  // From [rows, columns]. The padding is 0.
Tensor undo(const Tensor& swizzled, Index rows, Index columns);

}  // namespace swizzle
}  // namespace quantcheck
