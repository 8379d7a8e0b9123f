// One case of a contract: all that a kernel is given.
#pragma once

#include "reference/matrix.hpp"
#include "reference/scalars.hpp"

namespace quantcheck {

struct Problem {
  Scalars scalars;
  TensorMap inputs;
  // For the judge and not for the kernel, such as the arithmetic that it declares.
  Scalars notes;

  [[nodiscard]] const Tensor& input(std::string_view name) const { return tensor_named(inputs, name); }
  [[nodiscard]] Floats floats(std::string_view name) const { return to_matrix<float>(input(name)); }
  [[nodiscard]] Doubles doubles(std::string_view name) const { return to_matrix<double>(input(name)); }
  [[nodiscard]] Codes codes(std::string_view name) const { return to_matrix<int>(input(name)); }
  [[nodiscard]] Words words(std::string_view name) const { return to_matrix<std::uint32_t>(input(name)); }
  [[nodiscard]] Indices indices(std::string_view name) const { return to_vector<int>(input(name)); }
};

}  // namespace quantcheck
