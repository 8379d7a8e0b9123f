// One quantized layer as a checkpoint holds it: its format, its sizes, and which optional tensors it has.
#pragma once

#include <optional>

#include "reference/formats/code_scheme.hpp"
#include "reference/formats/exl3/layout.hpp"
#include "reference/formats/gptq/zero_points.hpp"
#include "reference/scaled_matrix.hpp"

namespace quantcheck {

class WeightFormat;

// What only a layer in a RowFormat has.
struct RowForm {
  Convention convention = Convention::kCompressedTensors;
  Element::Kind element = Element::Kind::kInteger;
  Index block_outputs = 1;         // That share a scale; kNoGroups for all.
  int scale_axes = 2;              // Writers leave out axes of length 1.
  std::optional<DType> zero_type;  // If it has zero points: I32 where they are packed, and otherwise I8.
  bool has_padded_words = false;   // The older packing of compressed-tensors.
  Index experts = 0;               // If its tensors have an axis for them. N then counts the outputs of all.
  bool has_joined_names = false;   // As in "down_proj_blocks", and not "down_proj.blocks".
  TensorSpecs single_values;       // The global scale, and what calibration left for the activations.
};

struct StoredLayer {
  std::string name;
  const WeightFormat* format = nullptr;
  int bits = 0;  // 0 for EXL2's mixed widths.
  Index k = 0;   // Both with the format's padding.
  Index n = 0;
  Index groups = 0;
  Index group_size = kNoGroups;  // 0 for EXL2's mixed sizes.
  DType scale_type = DType::kF16;
  ZeroReader reader = ZeroReader::kV2;
  bool has_g_idx = false;
  bool has_awq_names = false;  // Marlin's tensors are then qweight and scales, and not B and s.
  Index word_rows = 0;         // Of EXL2's q_weight.
  std::optional<TensorSpec> bias;

  exl3::Codebook codebook = exl3::Codebook::k3Inst;
  bool has_input_signs = false;  // EXL3's legacy su in place of suh.
  bool has_output_signs = false;

  RowForm row;

  // Only the tensors' values show these.
  std::optional<bool> act_order;
  std::optional<bool> symmetric;
  bool has_zero_point_of_0 = false;
  bool has_unequal_groups = false;  // As a rank's rows have under activation order.

  [[nodiscard]] bool is(const WeightFormat& other) const { return format == &other; }
  // By the last part of their names, without the bias.
  [[nodiscard]] TensorSpecs tensors() const;
  [[nodiscard]] double bits_per_weight() const;
  [[nodiscard]] bool fits_group_size(Index size) const { return group_count(k, size) == groups; }
  // A single group has every size from K up.
  [[nodiscard]] bool has_group_size(Index size) const {
    return group_size == size || (groups == 1 && fits_group_size(size));
  }
  // Whether it holds a matrix of that size, with the padding of its format.
  [[nodiscard]] bool holds(Index rows, Index columns) const;
  [[nodiscard]] std::string describe() const;  // "gptq, 4 bits, K = 256, N = 64, groups of 128"
};

}  // namespace quantcheck
