#include "reference/scalars.hpp"

#include <fmt/ranges.h>

#include <utility>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

template <class T>
const T& scalar_of_kind(const Scalars& scalars, std::string_view name, std::string_view kind) {
  const auto found = scalars.find(name);
  require(found != scalars.end(), "the scalar '{}' is missing", name);
  require(std::holds_alternative<T>(found->second), "the scalar '{}' must be {}", name, kind);
  return std::get<T>(found->second);
}

}  // namespace

std::string describe(const Scalar& value) {
  if (const auto* list = std::get_if<std::vector<Index>>(&value)) return fmt::format("{}", fmt::join(*list, "/"));
  return std::visit([](const auto& single) { return fmt::format("{}", single); }, value);
}

Index Scalars::integer(std::string_view name) const { return scalar_of_kind<Index>(*this, name, "an integer"); }
double Scalars::real(std::string_view name) const { return scalar_of_kind<double>(*this, name, "a real number"); }
const std::string& Scalars::text(std::string_view name) const {
  return scalar_of_kind<std::string>(*this, name, "text");
}
const std::vector<Index>& Scalars::list(std::string_view name) const {
  return scalar_of_kind<std::vector<Index>>(*this, name, "a list of integers");
}

int Scalars::small(std::string_view name) const {
  require(std::in_range<int>(integer(name)), "the scalar '{}' is out of range: {}", name, integer(name));
  return static_cast<int>(integer(name));
}

std::string Scalars::describe() const {
  std::vector<std::string> pairs;
  for (const auto& [name, value] : *this) pairs.push_back(name + "=" + quantcheck::describe(value));
  return fmt::format("{}", fmt::join(pairs, " "));
}

}  // namespace quantcheck
