// How a quantizer, a dequantizer or a swizzle says that it computes: the key=value pairs of its `arithmetic`
// (docs/judges.md).
#pragma once

#include <string>
#include <vector>

#include "properties/declared_key.hpp"
#include "reference/algorithm/rounding_rules.hpp"

namespace quantcheck {

struct DeclaredRules {
  RoundingRules rounding;
  bool uses_logarithm = false;
  bool frees_codes_of_zero_scale = false;
  bool frees_padding = false;
  // These are a dequantizer's.
  bool rounds_scales = false;
  bool applies_global_scale_last = false;

  // Whether the rules leave one right scale and one right code.
  [[nodiscard]] bool is_exact() const;
  // Whether it allows some output besides the one right one that `other` does not.
  [[nodiscard]] bool is_weaker_than(const DeclaredRules& other) const;
};

struct RuleKey : DeclaredKey {
  // With the value's place among those of the key, or with the number.
  void (*apply)(DeclaredRules& rules, float value);
};

// Null if no contract has it.
const RuleKey* find_rule_key(const std::string& name);

// `usual` with the pairs applied. A declared floor replaces both usual ones. Throws an InputError that names a bad
// pair, or one whose key is not among `keys`.
DeclaredRules parse_rules(const std::string& declaration, const std::vector<std::string>& keys,
                          const RoundingRules& usual = {});
// The pairs that have one of these keys.
std::string pairs_with_keys(const std::string& declaration, const std::vector<std::string>& keys);

}  // namespace quantcheck
