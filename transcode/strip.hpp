// Some columns of a layer, apart from any layout. The kernels move the codes, and the references read the scales and
// zero points, which are few.
#pragma once

#include "checkpoint/checkpoint.hpp"
#include "transcode/host_kernels.hpp"

namespace quantcheck {

struct Strip {
  Tensor codes;   // U8 [K, columns]
  Floats zeros;   // [G, columns]
  Floats scales;  // [G, columns]
  Indices g_idx;
  bool has_offsets = false;  // As in AWQ's GEMV-fast: `zeros` are then added to the scaled codes.

  [[nodiscard]] Strip columns(Index first, Index count) const;
  [[nodiscard]] Tensor dequantized(DType type = DType::kF16) const;  // [columns, K]
  // Then they dequantize to the same bits. Others may too.
  [[nodiscard]] bool is_identical_to(const Strip& other) const;
};

// They must have the same g_idx.
Strip side_by_side(const Strip& left, const Strip& right);

// A layer's tensors in memory. Several threads may read it at once.
class PackedLayer {
 public:
  PackedLayer(const Checkpoint& checkpoint, const std::string& name)
      : form(checkpoint.layers.at(name)), tensors_(read_layer(checkpoint.files, form)) {}

  // For a format with integer codes, at any column.
  [[nodiscard]] Strip unpack(Index first, Index count) const;
  // [count, K], each weight formed in fp32 and then rounded to `type`. For every layout, but only for the columns of a
  // whole strip.
  [[nodiscard]] Tensor dequantized(Index first, Index count, DType type = DType::kF16) const;
  // Those of the same columns, as another of GPTQ's readers takes them.
  [[nodiscard]] Floats zeros_by(ZeroReader reader, Index first, Index count) const;

  StoredLayer form;

 private:
  TensorMap tensors_;
};

// The tensors of those columns, for any layout that `repack` writes. Throws an InputError if a zero point or a level
// does not survive; its message counts columns from `first_column`.
TensorMap pack_strip(StoredLayer layer, const Strip& strip, Index first_column);

}  // namespace quantcheck
