#include "properties/declared_key.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace quantcheck {

std::vector<std::string> DeclaredKey::value_names() const {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), &KeyValue::name);
  return names;
}

const KeyValue& DeclaredKey::value(const std::string& value_name) const {
  const auto found = std::ranges::find(values, value_name, &KeyValue::name);
  return found == values.end() ? values.back() : *found;
}

std::vector<std::string> DeclaredKey::declarations_of(const KeyValue& chosen) const {
  const std::string pair = fmt::format("{}={}", name, chosen.name);
  if (chosen.companions.empty()) return {pair};
  std::vector<std::string> declarations;
  declarations.reserve(chosen.companions.size());
  for (const std::string& others : chosen.companions)
    declarations.push_back(others.empty() ? pair : fmt::format("{} {}", others, pair));
  return declarations;
}

std::vector<std::string> other_declarations(const DeclaredKeys& keys) {
  std::vector<std::string> declarations;
  for (const DeclaredKey& key : keys) {
    if (key.is_companion) continue;
    for (const KeyValue& value : key.values) {
      if (value.looseness < kLoose) std::ranges::move(key.declarations_of(value), std::back_inserter(declarations));
    }
  }
  return declarations;
}

}  // namespace quantcheck
