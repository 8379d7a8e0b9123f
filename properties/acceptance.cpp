#include "properties/acceptance.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <sstream>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

// Keeps the cases that a rule forces within what a machine can hold.
constexpr Index kLargestRuleSize = Index{1} << 20;

std::optional<Index> parse_integer(std::string_view text) {
  Index number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// None if the scalar is not there yet, or is no number.
std::vector<Index> numbers_in(const Scalars& scalars, const std::string& name) {
  const auto found = scalars.find(name);
  if (found == scalars.end()) return {};
  if (const auto* list = std::get_if<std::vector<Index>>(&found->second)) return *list;
  const auto* number = std::get_if<Index>(&found->second);
  return number == nullptr ? std::vector<Index>() : std::vector{*number};
}

// A text is compared with the rule's own words, even if they name a scalar, as in layout=routed.
bool is_relation(const std::string& other, const Scalar& value) {
  return !other.empty() && !std::holds_alternative<std::string>(value);
}

}  // namespace

Acceptance::Acceptance(const std::string& text, const std::vector<std::string>& scalar_names) {
  std::istringstream words(text);
  for (Rule rule; words >> rule.text; rule = {}) {
    require(std::ranges::all_of(rule.text, [](unsigned char c) { return std::isgraph(c) != 0; }),
            "the rule '{}' has a character that is not ASCII, such as a non-breaking space", rule.text);
    const std::size_t start = std::min(rule.text.find_first_of("=%<>"), rule.text.size());
    const std::size_t end = std::min(rule.text.find_first_not_of("=%<>", start), rule.text.size());
    rule.name = rule.text.substr(0, start);
    rule.relation = rule.text.substr(start, end - start);
    require(rule.name == kStreams || std::ranges::count(scalar_names, rule.name) != 0,
            "the rule '{}' names none of the contract's scalars: {}", rule.text, fmt::join(scalar_names, ", "));
    std::istringstream choices(rule.text.substr(end));
    for (std::string choice; std::getline(choices, choice, ',');) rule.choices.push_back(choice);
    const std::optional<Index> number = parse_integer(rule.text.substr(end));
    rule.number = number.value_or(0);
    if (std::ranges::count(scalar_names, rule.text.substr(end)) != 0) rule.other = rule.text.substr(end);
    const bool relates = !rule.other.empty();
    const bool bound = (rule.relation == "<=" || rule.relation == ">=") && (number || relates);
    const bool multiple = rule.relation == "%" && (relates || (rule.number > 0 && rule.number <= kLargestRuleSize));
    require(bound || multiple || (rule.relation == "=" && !rule.choices.empty()),
            "the rule '{}' must look like bits=4,8 or k%128 or n<=4096 or n>=64, or relate two scalars as k%group_size "
            "does",
            rule.text);
    rules_.push_back(rule);
  }
}

void Acceptance::add_unless_ruled(const Acceptance& other) {
  for (const Rule& rule : other.rules_) {
    if (std::ranges::count(rules_, rule.name, &Rule::name) == 0) rules_.push_back(rule);
  }
}

bool Acceptance::Rule::allows(const Scalar& value, Index bound) const {
  if (const auto* list = std::get_if<std::vector<Index>>(&value))
    return std::ranges::all_of(*list, [&](Index item) { return allows(item, bound); });
  if (relation == "=" && !is_relation(other, value)) return std::ranges::count(choices, describe(value)) != 0;
  const auto* integer = std::get_if<Index>(&value);
  if (integer == nullptr) return false;
  // A group size of -1 is no size, but a choice.
  if (relation == "%") return *integer < 0 || bound <= 0 || *integer % bound == 0;
  if (relation == "=") return *integer == bound;
  return relation == "<=" ? *integer <= bound : *integer >= bound;
}

Index Acceptance::multiple_of(const std::string& name) const {
  Index multiple = 1;
  for (const Rule& rule : rules_) {
    if (rule.name == name && rule.relation == "%" && rule.other.empty())
      multiple = std::min(kLargestRuleSize, std::lcm(multiple, rule.number));
  }
  return multiple;
}

std::vector<Scalar> Acceptance::narrow(const Axis& axis) const {
  std::vector<Scalar> candidates = axis.values;
  for (const Rule& rule : rules_) {
    if (rule.name != axis.name || axis.kind != Axis::kSize || !rule.other.empty()) continue;
    if (rule.relation != "=" && rule.relation != ">=") continue;
    for (const std::string& choice : rule.choices) {
      const Index size = parse_integer(choice).value_or(0);
      if (size > 0 && size <= kLargestRuleSize) candidates.emplace_back(size);
    }
    if (rule.relation != ">=" || rule.number > kLargestRuleSize) continue;
    // Shifted copies keep the variety of sizes above a lower bound.
    for (const Scalar& value : axis.values) {
      if (std::get<Index>(value) > 0 && !rule.allows(value, rule.number))
        candidates.emplace_back(rule.number + std::get<Index>(value));
    }
  }
  std::vector<Scalar> values;
  for (Scalar value : candidates) {
    if (axis.kind == Axis::kSize && std::get<Index>(value) > 0)
      value = quantcheck::round_up(std::get<Index>(value), multiple_of(axis.name));
    if (!broken_rule({{axis.name, value}}) && std::ranges::count(values, value) == 0) values.push_back(value);
  }
  return values;
}

Index Acceptance::round_up(Scalars& scalars, const std::string& name, Index multiple) const {
  for (const Rule& rule : rules_) {
    if (rule.name != name || rule.other.empty()) continue;
    for (const Index other : numbers_in(scalars, rule.other)) {
      if (rule.relation == "%" && other > 0) multiple = std::lcm(multiple, other);
      if (rule.relation == "=" || (rule.relation == ">=" && scalars.integer(name) < other)) scalars[name] = other;
    }
  }
  const Index rounded = quantcheck::round_up(scalars.integer(name), std::lcm(multiple, multiple_of(name)));
  scalars[name] = rounded;
  return rounded;
}

Index Acceptance::nearest(const std::string& name, Index size) const {
  const Index multiple = multiple_of(name);
  size = quantcheck::round_up(size, multiple);
  for (const Rule& rule : rules_) {
    if (rule.name != name || !rule.other.empty()) continue;
    if (rule.relation == "<=") size = std::min(size, rule.number / multiple * multiple);
    if (rule.relation == ">=")
      size = std::max(size, quantcheck::round_up(std::min(rule.number, kLargestRuleSize), multiple));
    if (rule.relation != "=") continue;
    const auto value_of = [](const std::string& choice) {
      return std::min(parse_integer(choice).value_or(0), kLargestRuleSize);
    };
    size = value_of(*std::ranges::min_element(
        rule.choices, {}, [&](const std::string& choice) { return std::abs(value_of(choice) - size); }));
  }
  return size;
}

std::optional<std::string> Acceptance::broken_rule(const Scalars& scalars) const {
  for (const Rule& rule : rules_) {
    const auto found = scalars.find(rule.name);
    if (found == scalars.end()) continue;
    for (const Index bound :
         is_relation(rule.other, found->second) ? numbers_in(scalars, rule.other) : std::vector{rule.number}) {
      if (!rule.allows(found->second, bound)) return rule.text;
    }
  }
  return std::nullopt;
}

}  // namespace quantcheck
