// The formats that keep a row of codes for each output, as PyTorch keeps a weight: FP8, int8, MXFP4, NVFP4, and the
// packed integers of compressed-tensors. Several writers share each, under names of their own.
#pragma once

#include "reference/formats/weight_format.hpp"

namespace quantcheck {

// The last parts of the names of a layer's tensors.
struct RowNames {
  const char* codes;
  const char* scales;
  const char* global_scale = nullptr;
};

constexpr const char* kZeroPointsName = "weight_zero_point";
constexpr const char* kGroupIndexName = "weight_g_idx";
constexpr const char* kShapeName = "weight_shape";
// Calibration leaves one of these for static activations.
inline constexpr std::array kInputScaleNames{"input_scale", "activation_scale", "input_global_scale"};
constexpr const char* kInputZeroPointName = "input_zero_point";

// Whether the global scale of that name divides.
inline bool is_divisor(std::string_view tensor) { return tensor.ends_with("global_scale"); }

class RowFormat : public WeightFormat {
 public:
  RowFormat(FormatTraits traits, const CodeScheme& given) : WeightFormat(std::move(traits)), usual(given) {}

  [[nodiscard]] virtual RowNames names(Convention convention) const = 0;
  [[nodiscard]] CodeScheme scheme_of(const StoredLayer& layer) const;
  // With the names of compressed-tensors. `type` is the model's. Throws an InputError if the groups do not divide K.
  [[nodiscard]] StoredLayer layer_for(Index k, Index n, const CodeScheme& scheme, DType type) const;

  // [K, count], for the outputs from `first` on. In the result each has scales of its own.
  [[nodiscard]] virtual ScaledMatrix decode_outputs(const StoredLayer& layer, const TensorMap& stored, Index first,
                                                    Index count) const;
  // The same as weights in fp32, which the format's own code then rounds to dequantized_type().
  [[nodiscard]] virtual Floats weights_of_outputs(const StoredLayer& layer, const TensorMap& stored, Index first,
                                                  Index count) const;
  // [K, N] weights of that type to the layer's tensors, by the min-max rule.
  [[nodiscard]] virtual TensorMap write(const StoredLayer& layer, const Floats& weights, DType type,
                                        const Indices& g_idx) const;

  [[nodiscard]] const RowFormat* as_row_format() const override { return this; }
  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override;
  [[nodiscard]] Scalars sizes(const StoredLayer& layer) const override;
  [[nodiscard]] Multiples shard_multiples(const StoredLayer& layer) const override;
  [[nodiscard]] std::string describe_scales(const StoredLayer& layer) const override;
  [[nodiscard]] DType dequantized_type(const StoredLayer& layer) const override;

  [[nodiscard]] Claim claim(const FoundLayer& found) const override;
  // The codes decide its sizes, so it has them already, and there is only that one reading.
  [[nodiscard]] StoredLayer outline(const FoundLayer& found) const override;
  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override;

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override;
  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override;
  [[nodiscard]] Floats dequantize(const StoredLayer& layer, const TensorMap& stored) const override;

  [[nodiscard]] TensorMap quantize(const Floats& weights, const Floats& hessian,
                                   const LayerOptions& options) const override;
  [[nodiscard]] NamedValues unpack(const StoredLayer& layer, const TensorMap& stored) const override;
  [[nodiscard]] TensorMap pack(const TensorMap& fields, const LayerOptions& options) const override;

  const CodeScheme usual;

 protected:
  // Sets what the codes' tensor shows: the convention, the element, bits, K and N.
  virtual void read_codes(const FoundLayer& found, StoredLayer& layer) const = 0;
  [[nodiscard]] virtual TensorForm codes_form(const StoredLayer& layer) const = 0;

  // [G, count] of the scales, or of plain zero points.
  static Floats spread_over_outputs(const StoredLayer& layer, const Tensor& tensor, Index first, Index count);
  // The reverse: `values` are a matrix's scales or zero points. As the layer's tensor of that name.
  static Tensor gather_by_blocks(const StoredLayer& layer, const Floats& values, Index block_columns, const char* leaf);

 private:
  void read_scales(const FoundLayer& found, StoredLayer& layer) const;
  [[nodiscard]] std::optional<ScaleBlocks> blocks_that_fit(const Shape& scales, Index k, Index n,
                                                           const std::optional<ScaleBlocks>& stated) const;
  [[nodiscard]] CodeScheme scheme_from(const LayerOptions& options) const;
  [[nodiscard]] bool has_fixed_blocks() const { return usual.narrow_scales.has_value(); }
};

// Null unless the layer has such a format.
inline const RowFormat* row_format_of(const StoredLayer& layer) { return layer.format->as_row_format(); }

// Checkpoints store e8m0 as plain bytes.
inline double stored_scale(const Tensor& scales, Index i) {
  return scales.dtype() == DType::kU8 ? e8m0_value(static_cast<int>(scales.bits_at(i))) : scales.at(i);
}

}  // namespace quantcheck
