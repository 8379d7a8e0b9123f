// A format that is only codes and a scale for each block of consecutive rows. From its description alone it gets the
// contracts NAME.matmul and NAME.dequantize, its recognition in checkpoints, and a quantizer that rounds to nearest.
#pragma once

#include "reference/formats/weight_format.hpp"

namespace quantcheck {

struct BlockScheme {
  std::string name;
  std::string summary;  // Completes "x times ...".
  int bits;
  Element element;  // Not an integer: those formats have zero points.
  Index group_size;
  DType scale_type;
  std::vector<TensorForm> tensors;  // Their shapes may name k, n, bits and groups.
};

// A subclass gives `sides`, `decode` and `encode`. K is a multiple of the group size, and N is anything.
class BlockFormat : public WeightFormat {
 public:
  explicit BlockFormat(BlockScheme given);

  [[nodiscard]] StoredLayer layer_of(Index k, Index n) const;
  // With [K, N] codes and [K / group_size, N] scales.
  [[nodiscard]] ScaledMatrix matrix_of(Codes codes, Floats scales) const;
  // Each block's scale makes its largest magnitude the element's largest. The scales are rounded to their type.
  [[nodiscard]] virtual ScaledMatrix round_to_nearest(const Floats& weights) const;
  [[nodiscard]] std::string product_contract() const { return name + ".matmul"; }
  [[nodiscard]] std::string dequantizer_contract() const { return name + ".dequantize"; }

  [[nodiscard]] const BlockFormat* as_block_format() const override { return this; }
  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& /*layer*/) const override { return scheme.tensors; }
  [[nodiscard]] Multiples shard_multiples(const StoredLayer& /*layer*/) const override {
    return {scheme.group_size, 1};
  }
  [[nodiscard]] Claim claim(const FoundLayer& found) const override;
  [[nodiscard]] StoredLayer outline(const FoundLayer& found) const override;
  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override;
  [[nodiscard]] std::optional<ProductForm> own_product(const StoredLayer& layer, const TensorMap& stored, Index rows,
                                                       Index columns) const override;
  [[nodiscard]] TensorMap quantize(const Floats& weights, const Floats& hessian,
                                   const LayerOptions& options) const override;
  [[nodiscard]] TensorMap pack(const TensorMap& fields, const LayerOptions& options) const override;

  const BlockScheme scheme;

 protected:
  // The K and N that the found tensors suggest.
  [[nodiscard]] virtual std::pair<Index, Index> sides(const FoundLayer& found) const = 0;

 private:
  void require_own_sizes(const LayerOptions& options) const;
};

}  // namespace quantcheck
