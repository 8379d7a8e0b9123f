// One quantized layer as a checkpoint holds it: its tensors' names and shapes, and their meaning.
#pragma once

#include "checkpoint/config.hpp"
#include "checkpoint/model_files.hpp"
#include "reference/layout/exl2_layout.hpp"
#include "reference/layout/exl3_layout.hpp"

namespace quantcheck {

struct StoredLayer {
  std::string name;
  Layout layout = Layout::kGptq;
  int bits = 0;  // 0 for EXL2's mixed widths.
  Index k = 0;   // Both with EXL2's and EXL3's padding.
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

  // Only the tensors' values show these.
  std::optional<bool> act_order;
  std::optional<bool> symmetric;
  bool has_zero_point_of_0 = false;
  bool has_unequal_groups = false;  // As a rank's rows have under activation order.

  // By the last part of their names, without the bias.
  [[nodiscard]] TensorSpecs tensors() const;
  [[nodiscard]] std::pair<const char*, const char*> marlin_names() const;  // Of the weights and the scales.
  [[nodiscard]] double bits_per_weight() const;
  [[nodiscard]] bool fits_group_size(Index size) const { return group_count(k, size) == groups; }
  // A single group has every size from K up.
  [[nodiscard]] bool has_group_size(Index size) const {
    return group_size == size || (groups == 1 && fits_group_size(size));
  }
  // Whether it holds a matrix of that size, with the padding of its layout.
  [[nodiscard]] bool holds(Index rows, Index columns) const;
  [[nodiscard]] std::string describe() const;  // "gptq, 4 bits, K = 256, N = 64, groups of 128"
};

TensorMap read_layer(const ModelFiles& files, const StoredLayer& layer);
// A layer on its own, whose layout is known. Throws an InputError unless its tensors fit that and the settings.
StoredLayer recognise_layer(Layout layout, const Settings& settings, const TensorSpecs& found);
exl2::Layer decode_exl2(const TensorMap& tensors);
exl3::Layer decode_exl3(const StoredLayer& layer, const TensorMap& tensors);
// suh or svh, from the legacy signs if need be.
Floats exl3_scales(const TensorMap& tensors, const std::string& name);
// For every layout but EXL3.
AffineLayer decode(const StoredLayer& layer, const TensorMap& tensors);
// [K, N] fp16 values, as the layout's own kernels make them.
Floats dequantize(const StoredLayer& layer, const TensorMap& tensors);
// As qzeros. Throws an InputError if one does not survive; its message counts columns from `first_column`.
Words encode_zeros(const StoredLayer& layer, const Codes& zeros, Index first_column = 0);
// For every layout but EXL2 and EXL3. Throws an InputError if a zero point or a level does not survive.
TensorMap encode(const StoredLayer& layer, const AffineLayer& values);

}  // namespace quantcheck
