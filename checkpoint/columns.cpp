#include "checkpoint/columns.hpp"

#include <cstring>

namespace quantcheck {
namespace {

std::optional<std::size_t> column_axis(const StoredLayer& layer, const std::string& leaf) {
  const std::vector<TensorForm> forms = layer.format->tensors(layer);
  const auto found = std::ranges::find(forms, leaf, &TensorForm::name);
  return found == forms.end() ? std::nullopt : found->column_axis;
}

// Where some columns lie in a tensor: in `runs` runs of `bytes`, which are `stride` apart.
struct ColumnBytes {
  ColumnBytes(const StoredLayer& layer, const TensorSpec& whole, std::size_t axis, Index first, Index count)
      : part(whole) {
    const Index extent = whole.shape[axis];
    require(first * extent % layer.n == 0 && count * extent % layer.n == 0,
            "{}: its columns from {} do not fill whole words", layer.name, first);
    part.shape[axis] = count * extent / layer.n;
    runs = axis == 0 ? 1 : whole.shape[0];
    stride = whole.bytes() / runs;
    start = first * stride / layer.n;
    bytes = count * stride / layer.n;
  }

  TensorSpec part;
  Index runs;
  Index stride;
  Index start;
  Index bytes;
};

}  // namespace

TensorMap slice_packed(const StoredLayer& layer, const TensorMap& tensors, Index first, Index count) {
  const Index granule = layer.format->tile_columns;
  require(first % granule == 0 && count % granule == 0, "{}: its columns from {} are not whole runs of {}", layer.name,
          first, granule);

  TensorMap slice;
  for (const auto& [leaf, tensor] : tensors) {
    const std::optional<std::size_t> axis = column_axis(layer, leaf);
    if (!axis) {
      slice[leaf] = tensor;
      continue;
    }
    const ColumnBytes at(layer, tensor.spec(), *axis, first, count);
    Tensor& part = slice[leaf] = Tensor(at.part);
    for (Index run = 0; run < at.runs; ++run)
      std::memcpy(&part.bytes()[run * at.bytes], &tensor.bytes()[run * at.stride + at.start], at.bytes);
  }
  return slice;
}

void paste_packed(const StoredLayer& layer, const TensorMap& slice, Index first, Index count, TensorMap& tensors) {
  for (const auto& [leaf, part] : slice) {
    Tensor& tensor = tensors.at(leaf);
    const std::optional<std::size_t> axis = column_axis(layer, leaf);
    if (!axis) {
      if (first == 0) std::ranges::copy(part.bytes(), tensor.bytes().begin());
      continue;
    }
    const ColumnBytes at(layer, tensor.spec(), *axis, first, count);
    for (Index run = 0; run < at.runs; ++run)
      std::memcpy(&tensor.bytes()[run * at.stride + at.start], &part.bytes()[run * at.bytes], at.bytes);
  }
}

}  // namespace quantcheck
