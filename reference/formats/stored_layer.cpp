#include "reference/formats/stored_layer.hpp"

#include "reference/formats/weight_format.hpp"

namespace quantcheck {

TensorSpecs StoredLayer::tensors() const {
  const Scalars sizes = format->sizes(*this);
  TensorSpecs specs;
  for (const TensorForm& tensor : format->tensors(*this))
    specs[tensor.name] = {tensor.dtype, evaluate_shape(tensor.shape, sizes)};
  return specs;
}

double StoredLayer::bits_per_weight() const {
  double bytes = 0;
  for (const auto& [leaf, spec] : tensors()) bytes += static_cast<double>(spec.bytes());
  return kByteBits * bytes / static_cast<double>(k * n);
}

bool StoredLayer::holds(Index rows, Index columns) const {
  return k == round_up(rows, format->padding.rows) && n == round_up(columns, format->padding.columns);
}

std::string StoredLayer::describe() const {
  const std::string width = bits == 0 ? "" : fmt::format(", {} bits", bits);
  return fmt::format("{}{}, K = {}, N = {}, {}", format->name, width, k, n, format->describe_scales(*this));
}

}  // namespace quantcheck
