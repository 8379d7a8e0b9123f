// One key=value of a kernel's `arithmetic`.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <vector>

#include "reference/errors.hpp"
#include "reference/numbers.hpp"

namespace quantcheck {

struct DeclaredPair {
  explicit DeclaredPair(const std::string& pair) : text(pair), key(pair.substr(0, pair.find('='))) {}

  [[nodiscard]] std::string value() const { return text.substr(std::min(text.size(), key.size() + 1)); }
  // Which of these its value is.
  [[nodiscard]] std::ptrdiff_t choice(const std::vector<std::string>& values) const {
    const auto found = std::ranges::find(values, value());
    require(found != values.end(), "in the arithmetic '{}', {} must be one of {}", text, key, fmt::join(values, ", "));
    return found - values.begin();
  }
  // Its value, if that is a whole number in this range.
  [[nodiscard]] std::optional<Index> number(Index least, Index most) const {
    const std::string digits = value();
    Index whole = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), whole);
    if (error != std::errc() || end != digits.data() + digits.size() || whole < least || whole > most)
      return std::nullopt;
    return whole;
  }

  std::string text;
  std::string key;
};

}  // namespace quantcheck
