#include "reference/formats/code_scheme.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace quantcheck {
namespace {

constexpr std::array<std::string_view, 4> kConventionNames{"compressed-tensors", "deepseek", "modelopt", "gpt-oss"};

}  // namespace

std::string ScaleBlocks::describe() const {
  if (*this == kPerTensor) return "one scale";
  if (*this == kPerRow) return "a scale for each row";
  if (rows == 1) return fmt::format("groups of {}", channels);
  return fmt::format("blocks of {} x {}", rows, channels);
}

std::string CodeScheme::element_name() const {
  if (element == Element::Kind::kE4M3) return "e4m3";
  if (element == Element::Kind::kE5M2) return "e5m2";
  if (element == Element::Kind::kE2M1) return "e2m1";
  return fmt::format("int{}", bits);
}

std::string CodeScheme::describe() const {
  return fmt::format("{}{}, {}", element_name(), is_symmetric ? "" : " with zero points", blocks.describe());
}

std::string_view name_of(Convention convention) { return kConventionNames.at(static_cast<std::size_t>(convention)); }

Convention parse_convention(std::string_view name) {
  const auto* found = std::ranges::find(kConventionNames, name);
  require(found != kConventionNames.end(), "there is no convention '{}'; known are {}", name,
          fmt::join(kConventionNames, ", "));
  return static_cast<Convention>(found - kConventionNames.begin());
}

}  // namespace quantcheck
