#include "quant/convert/target.hpp"

#include "checkpoint/columns.hpp"
#include "checkpoint/values.hpp"
#include "reference/formats/awq/layout.hpp"
#include "reference/formats/gptq/layout.hpp"

namespace quantcheck::quant {

StoredLayer Target::layer_for(Index k, Index n) const {
  if (format == &exl2_format()) {
    const exl2::Groups groups = exl2::lay_out_groups(setting, k);
    exl2::require_readable(groups);
    return {.format = format,
            .k = k,
            .n = exl2::padded_columns(n),
            .groups = std::ssize(groups),
            .group_size = 0,
            .word_rows = exl2::total_words(groups)};
  }
  if (format == &exl3_format()) {
    exl3::require_width(bits);
    return {
        .format = format, .bits = bits, .k = exl3::padded(k), .n = exl3::padded(n), .groups = 1, .codebook = codebook};
  }
  gptq::require_width(bits);
  require(k % kWordBits == 0 && n % kWordBits == 0, "K is {} and N is {}, and {} needs multiples of {}", k, n,
          format->name, kWordBits);
  require(is_gptq(format) || (format == &awq_format() && bits == awq::kBits && group_size > 0 && k % group_size == 0),
          "AWQ needs 4 bits and whole groups");
  return {.format = format,
          .bits = bits,
          .k = k,
          .n = n,
          .groups = group_count(k, group_size),
          .group_size = group_size,
          .reader = format == &gptq_format() ? ZeroReader::kPlain : ZeroReader::kV2,
          .has_g_idx = is_gptq(format)};
}

// In slices, since the references take several words for each weight.
Tensor decode_weights(const StoredLayer& layer, const TensorMap& tensors, Index k, Index n) {
  constexpr Index kSliceColumns = 256;
  Tensor weights({DType::kF16, {k, n}});
  for (Index first = 0; first < n; first += kSliceColumns) {
    StoredLayer slice = layer;
    slice.n = std::min(kSliceColumns, layer.n - first);
    const Floats found = dequantize(slice, slice_packed(layer, tensors, first, slice.n));
    require(found.rows() == layer.k, "it has {} rows, and not {}", found.rows(), layer.k);
    const Index count = std::min(slice.n, n - first);
    view_of<Half>(weights).middleCols(first, count) = found.topLeftCorner(k, count).cast<Half>();
  }
  return weights;
}

}  // namespace quantcheck::quant
