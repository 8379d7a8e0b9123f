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

KeyValue exact_rule(const char* name, const char* effect) { return {name, kNoLooseness, effect}; }

DeclaredKey floor_key(const char* name, const char* meaning, const std::vector<const char*>& known_floors) {
  DeclaredKey key{.name = name, .meaning = meaning, .numbers = "a number"};
  for (const char* floor : known_floors)
    key.values.push_back(exact_rule(floor, "A block below this floor, if any, uses fewer of its codes, or none."));
  return key;
}

std::vector<RuleKey> keys_of_scales() {
  using Rules = RoundingRules;
  return {
      {{"scale",
        "A / L; A * (1 / L); 1 / (L / A); or within 2^-21",
        {exact_rule("divided", "The scale is one division, so this costs nothing."),
         exact_rule("reciprocal", "The scale comes from a rounded reciprocal, and may be off by 2^-23."),
         exact_rule("from_maximum", "The scale comes from two divisions, and may be off by 2^-23."),
         {"approximate", kLoose, "The scale comes from approximate instructions, and may be off by 2^-21."}}},
       set_rounding_rule<&Rules::scale>},
      {floor_key("least_maximum", "a floor under A, such as 1e-4", {"0", "1e-4", "1e-10", "1e-12"}),
       [](DeclaredRules& rules, float value) { rules.rounding.least_maximum = value; }},
      {floor_key("least_scale", "a floor under s, such as 1/512", {"1/229376", "1/512", "1e-10"}),
       [](DeclaredRules& rules, float value) { rules.rounding.least_scale = value; }},
      {{"empty_scale",
        "of a block of zeros",
        {exact_rule("computed", "A block of zeros gets its scale as any other does, which costs nothing."),
         exact_rule("one", "A block of zeros gets the scale 1, which costs nothing.")}},
       set_rounding_rule<&Rules::empty_scale_is_one>},
      {{"scale_rule",
        "how A gives a power of two",
        {exact_rule("floor", "The scale comes from the maximum's exponent, so the largest values may be clipped."),
         exact_rule("even", "The scale comes from the rounded maximum, so a value is clipped by half a step at most."),
         exact_rule("rceil", "The scale is rounded up, so nothing is clipped, but steps may be twice as coarse.")}},
       set_rounding_rule<&Rules::power>},
      {{"exponent",
        "how a power of two is found",
        {exact_rule("bits", "The power of two comes from the float's bits, so this costs nothing."),
         {"logarithm", kSlightlyLoose,
          "The power of two comes from a logarithm. A maximum within its error of a power may get a scale that is off "
          "by a factor of 2."}}},
       set_declared_flag<&DeclaredRules::uses_logarithm>},
      {{"range",
        "what a scale with a zero point spans",
        {exact_rule("values", "The scale spans the values alone, so this costs nothing."),
         exact_rule("with_zero", "The scale spans 0 too, so values that all have one sign get coarser steps.")}},
       set_rounding_rule<&Rules::range_includes_zero>},
      {{"padding",
        "of 128 x 4 scales",
        {exact_rule("zeros", "The scales' padding holds zeros."),
         {"unwritten", kOneMoreRounding,
          "The scales' padding is not written. That costs no accuracy, unless a product lets it reach y."}}},
       set_declared_flag<&DeclaredRules::frees_padding>}};
}

std::vector<RuleKey> keys_of_codes() {
  using Rules = RoundingRules;
  constexpr const char* kNearTies = "Only a value within a few fp32 roundings of a tie may get the other code.";
  constexpr const char* kBiasedTies = "No error gets larger than with ties to even, but those of ties do not cancel.";
  constexpr const char* kOnlySigns = "This decides only the sign of a zero, so it costs nothing.";
  return {
      {{"quotient",
        "v / s; v * (1 / s); v * (L / A); or within 2^-21",
        {exact_rule("divided", "Each value is divided by its scale, so this costs nothing."),
         exact_rule("reciprocal", kNearTies),
         exact_rule("from_maximum", kNearTies),
         {"approximate", kLoose, "A value within 2^-21 of a tie may get either code."}}},
       set_rounding_rule<&Rules::quotient>},
      {{"zero_scale_codes",
        "the codes under a scale of 0",
        {exact_rule("zero", "Under a scale of 0, the codes are zeros."),
         {"any", kOneMoreRounding, "Under a scale of 0, a code may be anything finite. Its value is 0 all the same."}}},
       set_declared_flag<&DeclaredRules::frees_codes_of_zero_scale>},
      {{"ties",
        "between two codes",
        {exact_rule("even", "Ties go to the even code, so their errors cancel."),
         exact_rule("toward_zero", kBiasedTies), exact_rule("away", kBiasedTies), exact_rule("up", kBiasedTies)}},
       set_rounding_rule<&Rules::ties>},
      {{"zero_sign",
        "the sign bit for a value of zero; `dropped` clears it in every code of zero",
        {exact_rule("kept", kOnlySigns), exact_rule("plus", kOnlySigns), exact_rule("minus", kOnlySigns),
         exact_rule("dropped", kOnlySigns)}},
       set_rounding_rule<&Rules::zero_sign>},
      {{"least_code",
        "where int8 saturates",
        {exact_rule("-128", "All of int8 is used, so this costs nothing."),
         exact_rule("-127", "The code -128 is not used, so the lowest values are clipped one step sooner.")}},
       [](DeclaredRules& rules, float value) {
         rules.rounding.least_integer = Rules().least_integer + static_cast<int>(value);
       }},
      {{"sum_of",
        "what Q8_1's s adds up",
        {exact_rule("codes", "The stored sum is that of the codes' values."),
         exact_rule("inputs",
                    "The stored sum is that of the values before they were rounded, so it differs from the codes' by "
                    "their errors.")}},
       set_rounding_rule<&Rules::sums_inputs>}};
}

std::vector<RuleKey> keys_of_dequantizers() {
  return {{{"scale_type",
            "what a scale is rounded to before it multiplies",
            {exact_rule("f32", "Scales multiply in fp32, so this costs nothing."),
             {"io", kOneMoreRounding,
              "Scales are rounded to the result's type first. That moves a whole block by up to 2^-11 in fp16, or 2^-8 "
              "in bf16."}}},
           set_declared_flag<&DeclaredRules::rounds_scales>},
          {{"global_scale",
            "whether it goes into the block's scale, or onto each product",
            {exact_rule("first", "The global scale goes into each block's scale, which is one fp32 rounding."),
             exact_rule("last", "The global scale multiplies each value, which is one fp32 rounding.")}},
           set_declared_flag<&DeclaredRules::applies_global_scale_last>}};
}

// The values are in the order of their enumerations. The defaults are the format's, so no key names a usual value.
const std::vector<RuleKey>& rule_keys() {
  static const std::vector<RuleKey> keys = [] {
    std::vector<RuleKey> all;
    for (const auto group : {keys_of_scales, keys_of_codes, keys_of_dequantizers})
      std::ranges::move(group(), std::back_inserter(all));
    return all;
  }();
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
    if (key->numbers.empty()) {
      key->apply(rules, static_cast<float>(pair.choice(key->value_names())));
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
