// One tensor of a format, with its shape in terms of a layer's sizes. Checkpoints and contracts both go by it.
#pragma once

#include <optional>

#include "reference/scalars.hpp"
#include "reference/tensor.hpp"

namespace quantcheck {

enum class Content : std::uint8_t {
  kValues,            // Scales, activations, and whatever else is stored one to an element.
  kPackedCodes,       // Several to an element.
  kPackedZeroPoints,  // Likewise.
  kSignBits,          // All of them may be 0.
  kIndices,           // Such as the group of each row.
  kPermutation,
};

struct TensorForm {
  std::string name;
  DType dtype;
  std::vector<std::string> shape;  // Each extent is scalars and numbers, joined by * and /.
  std::string meaning;
  Content content = Content::kValues;
  // The axis that holds the layer's columns, in their order and equally spaced. Empty if all columns share the tensor.
  std::optional<std::size_t> column_axis;
};

// Whether the scalar is one of its terms.
bool depends_on(std::string_view extent, std::string_view scalar);
// Throws an InputError if an extent is no whole number, or is absurd.
Shape evaluate_shape(const std::vector<std::string>& extents, const Scalars& scalars);

}  // namespace quantcheck
