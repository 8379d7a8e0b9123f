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
    require(std::ranges::count(scalar_names, rule.name) != 0, "the rule '{}' names none of the contract's scalars: {}",
            rule.text, fmt::join(scalar_names, ", "));
    std::istringstream choices(rule.text.substr(end));
    for (std::string choice; std::getline(choices, choice, ',');) rule.choices.push_back(choice);
    const std::optional<Index> number = parse_integer(rule.text.substr(end));
    rule.number = number.value_or(0);
    const bool bound = (rule.relation == "<=" || rule.relation == ">=") && number;
    const bool multiple = rule.relation == "%" && rule.number > 0 && rule.number <= kLargestRuleSize;
    require(bound || multiple || (rule.relation == "=" && !rule.choices.empty()),
            "the rule '{}' must look like bits=4,8 or k%128 or n<=4096 or n>=64", rule.text);
    rules_.push_back(rule);
  }
}

bool Acceptance::Rule::allows(const Scalar& value) const {
  if (const auto* list = std::get_if<std::vector<Index>>(&value))
    return std::ranges::all_of(*list, [&](Index item) { return allows(item); });
  if (relation == "=") return std::ranges::count(choices, describe(value)) != 0;
  const auto* integer = std::get_if<Index>(&value);
  if (integer == nullptr) return false;
  // A group size of -1 is no size, but a choice.
  if (relation == "%") return *integer < 0 || *integer % number == 0;
  return relation == "<=" ? *integer <= number : *integer >= number;
}

Index Acceptance::multiple_of(const std::string& name) const {
  Index multiple = 1;
  for (const Rule& rule : rules_) {
    if (rule.name == name && rule.relation == "%")
      multiple = std::min(kLargestRuleSize, std::lcm(multiple, rule.number));
  }
  return multiple;
}

std::vector<Scalar> Acceptance::narrow(const Axis& axis) const {
  std::vector<Scalar> candidates = axis.values;
  for (const Rule& rule : rules_) {
    if (rule.name != axis.name || axis.kind != Axis::kSize) continue;
    for (const std::string& choice :
         rule.relation == "=" || rule.relation == ">=" ? rule.choices : std::vector<std::string>()) {
      const Index size = parse_integer(choice).value_or(0);
      if (size > 0 && size <= kLargestRuleSize) candidates.emplace_back(size);
    }
    // Shifted copies keep the variety of sizes above a lower bound.
    for (const Scalar& value :
         rule.relation == ">=" && rule.number <= kLargestRuleSize ? axis.values : std::vector<Scalar>()) {
      if (std::get<Index>(value) > 0 && !rule.allows(value))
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
  const Index rounded = quantcheck::round_up(scalars.integer(name), std::lcm(multiple, multiple_of(name)));
  scalars[name] = rounded;
  return rounded;
}

std::optional<std::string> Acceptance::broken_rule(const Scalars& scalars) const {
  for (const Rule& rule : rules_) {
    const auto found = scalars.find(rule.name);
    if (found != scalars.end() && !rule.allows(found->second)) return rule.text;
  }
  return std::nullopt;
}

}  // namespace quantcheck
