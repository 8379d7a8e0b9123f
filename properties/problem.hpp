// One case of a contract: a kernel's arguments, and apart from them the notes for its judge.
#pragma once

#include "properties/notes.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {

struct Problem {
  Scalars scalars;
  TensorMap inputs;
  Notes notes;

  [[nodiscard]] const Tensor& input(std::string_view name) const { return tensor_named(inputs, name); }
  [[nodiscard]] Floats floats(std::string_view name) const { return to_matrix<float>(input(name)); }
  [[nodiscard]] Doubles doubles(std::string_view name) const { return to_matrix<double>(input(name)); }
  [[nodiscard]] Codes codes(std::string_view name) const { return to_matrix<int>(input(name)); }
  [[nodiscard]] Words words(std::string_view name) const { return to_matrix<std::uint32_t>(input(name)); }
  [[nodiscard]] Indices indices(std::string_view name) const { return to_vector<int>(input(name)); }
};

}  // namespace quantcheck
