#include "properties/rounding/declared_rules.hpp"

#include <charconv>
#include <cmath>
#include <sstream>

#include "properties/declared_pair.hpp"

namespace quantcheck {
namespace {

template <auto kMember>
void set_rounding_rule(DeclaredRules& rules, float value) {
  auto& member = rules.rounding.*kMember;
  member = static_cast<std::remove_reference_t<decltype(member)>>(static_cast<int>(value));
}

template <bool DeclaredRules::* kMember>
void set_declared_flag(DeclaredRules& rules, float value) {
  rules.*kMember = value != 0;
}

// The values are in the order of their enumerations.
const std::vector<RuleKey>& rule_keys() {
  using Rules = RoundingRules;
  static const std::vector<std::string> divisions{"divided", "reciprocal", "from_maximum", "approximate"};
  static const std::vector<RuleKey> keys{
      {"scale", divisions, "A / L; A * (1 / L); 1 / (L / A); or within 2^-21", set_rounding_rule<&Rules::scale>},
      {"quotient", divisions, "v / s; v * (1 / s); v * (L / A); or within 2^-21", set_rounding_rule<&Rules::quotient>},
      {"least_maximum",
       {},
       "a floor under A, such as 1e-4",
       [](DeclaredRules& rules, float value) { rules.rounding.least_maximum = value; }},
      {"least_scale",
       {},
       "a floor under s, such as 1/512",
       [](DeclaredRules& rules, float value) { rules.rounding.least_scale = value; }},
      {"empty_scale", {"computed", "one"}, "of a block of zeros", set_rounding_rule<&Rules::empty_scale_is_one>},
      {"zero_scale_codes",
       {"zero", "any"},
       "the codes under a scale of 0",
       set_declared_flag<&DeclaredRules::frees_codes_of_zero_scale>},
      {"scale_rule", {"floor", "even", "rceil"}, "how A gives a power of two", set_rounding_rule<&Rules::power>},
      {"exponent",
       {"bits", "logarithm"},
       "how a power of two is found",
       set_declared_flag<&DeclaredRules::uses_logarithm>},
      {"ties", {"even", "toward_zero", "away", "up"}, "between two codes", set_rounding_rule<&Rules::ties>},
      {"zero_sign",
       {"kept", "plus", "minus", "dropped"},
       "the sign bit for a value of zero; `dropped` clears it in every code of zero",
       set_rounding_rule<&Rules::zero_sign>},
      {"range",
       {"values", "with_zero"},
       "what a scale with a zero point spans",
       set_rounding_rule<&Rules::range_includes_zero>},
      {"least_code",
       {"-128", "-127"},
       "where int8 saturates",
       [](DeclaredRules& rules, float value) {
         rules.rounding.least_integer = Rules().least_integer + static_cast<int>(value);
       }},
      {"sum_of", {"codes", "inputs"}, "what Q8_1's s adds up", set_rounding_rule<&Rules::sums_inputs>},
      {"padding", {"zeros", "unwritten"}, "of 128 x 4 scales", set_declared_flag<&DeclaredRules::frees_padding>},
      {"scale_type",
       {"f32", "io"},
       "what a scale is rounded to before it multiplies",
       set_declared_flag<&DeclaredRules::rounds_scales>},
      {"global_scale",
       {"first", "last"},
       "whether it goes into the block's scale, or onto each product",
       set_declared_flag<&DeclaredRules::applies_global_scale_last>}};
  return keys;
}

// Such as 1e-4, or a quotient in fp32 such as 1/229376.
float parse_floor(const DeclaredPair& pair) {
  const std::string value = pair.value();
  const auto number_in = [](std::string_view text) {
    float number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() ? number : NAN;
  };
  const std::size_t slash = value.find('/');
  float floor = number_in(value.substr(0, slash));
  if (slash != std::string::npos) floor /= number_in(value.substr(slash + 1));
  // A higher one would leave ordinary values no codes but zeros.
  require(floor >= 0 && floor <= 1, "in the arithmetic '{}', {} must be a number from 0 to 1, such as 1e-4 or 1/512",
          pair.text, pair.key);
  return floor;
}

}  // namespace

bool DeclaredRules::is_exact() const {
  constexpr auto kApproximate = RoundingRules::Division::kApproximate;
  return rounding.scale != kApproximate && rounding.quotient != kApproximate && !uses_logarithm;
}

bool DeclaredRules::is_weaker_than(const DeclaredRules& other) const {
  constexpr auto kApproximate = RoundingRules::Division::kApproximate;
  for (const auto division : {&RoundingRules::scale, &RoundingRules::quotient}) {
    if (rounding.*division == kApproximate && other.rounding.*division != kApproximate) return true;
  }
  for (const auto flag : {&DeclaredRules::uses_logarithm, &DeclaredRules::frees_codes_of_zero_scale,
                          &DeclaredRules::frees_padding, &DeclaredRules::rounds_scales}) {
    if (this->*flag && !(other.*flag)) return true;
  }
  return false;
}

const RuleKey* find_rule_key(const std::string& name) {
  const auto found = std::ranges::find(rule_keys(), name, &RuleKey::name);
  return found == rule_keys().end() ? nullptr : &*found;
}

DeclaredRules parse_rules(const std::string& declaration, const std::vector<std::string>& keys,
                          const RoundingRules& usual) {
  DeclaredRules rules{usual};
  bool has_own_floor = false;
  std::istringstream pairs(declaration);
  for (std::string text; pairs >> text;) {
    const DeclaredPair pair(text);
    const RuleKey* key = find_rule_key(pair.key);
    require(key != nullptr && std::ranges::count(keys, pair.key) != 0,
            "the arithmetic '{}' is unknown; the keys are {}", text,
            keys.empty() ? "none" : fmt::format("{}", fmt::join(keys, ", ")));
    if (!key->values.empty()) {
      key->apply(rules, static_cast<float>(pair.choice(key->values)));
      continue;
    }
    if (!has_own_floor) rules.rounding.least_maximum = rules.rounding.least_scale = 0;
    has_own_floor = true;
    key->apply(rules, parse_floor(pair));
  }
  return rules;
}

std::string pairs_with_keys(const std::string& declaration, const std::vector<std::string>& keys) {
  std::vector<std::string> kept;
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) {
    if (std::ranges::count(keys, DeclaredPair(pair).key) != 0) kept.push_back(pair);
  }
  return fmt::format("{}", fmt::join(kept, " "));
}

}  // namespace quantcheck
