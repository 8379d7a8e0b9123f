// The named numbers and options of a problem.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "reference/numbers.hpp"

namespace quantcheck {

// In the order of qc_scalar_kind.
using Scalar = std::variant<Index, double, std::string, std::vector<Index>>;

std::string describe(const Scalar& value);

// Each accessor throws an error that names the scalar if it is missing or of another kind.
struct Scalars : std::map<std::string, Scalar, std::less<>> {
  using map::map;

  [[nodiscard]] Index integer(std::string_view name) const;
  [[nodiscard]] int small(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const { return integer(name) != 0; }
  [[nodiscard]] double real(std::string_view name) const;
  [[nodiscard]] const std::string& text(std::string_view name) const;
  [[nodiscard]] const std::vector<Index>& list(std::string_view name) const;
  [[nodiscard]] std::string describe() const;  // "bits=4 k=32"
};

}  // namespace quantcheck
