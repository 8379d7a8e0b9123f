// GGUF's block types (docs/formats/gguf.md). A row of K values is K / size blocks, end to end.
#pragma once

#include <optional>
#include <span>

#include "reference/scaled_matrix.hpp"

namespace quantcheck::gguf {

struct BlockType {
  std::string_view name;  // Such as "q4_k".
  int id;                 // In a file.
  Index size;             // The values in a block.
  Index bytes;
  int bits;          // Of a code.
  Index group_size;  // The values that share a scale and an offset.
  // Where a block has its d, and its m or Q8_1's s. They are fp16, but MXFP4's d is a byte and Q8_K's is fp32.
  Index scale_at;
  std::optional<Index> second_at;

  [[nodiscard]] Index row_bytes(Index channels) const { return channels / size * bytes; }
};

// The 13 types of weights, and after them Q8_1 and Q8_K, which are for activations.
std::span<const BlockType> block_types();
std::span<const BlockType> weight_types();
// Throws an InputError that lists the known ones.
const BlockType& block_type(std::string_view name);

// From U8 [rows, row_bytes] to [K, rows]. A value is D * (element(code) - zero point) + O, where D and O are the
// matrix's scales and offsets. Codes are the unsigned fields, but for the 8-bit types, whose codes have their sign.
// Throws an InputError unless each row is whole blocks.
ScaledMatrix decode(const BlockType& type, const Tensor& blocks);
// [rows, K], bit for bit as ggml computes it.
Floats dequantize(const BlockType& type, const Tensor& blocks);

}  // namespace quantcheck::gguf
