// A key of a kernel's `arithmetic`, and its values. Parsing, `list`, `declare` and diagnosis all go by these.
#pragma once

#include <string>
#include <vector>

namespace quantcheck {

// How much error a value allows. A declaration's looseness is the sum over its keys. Values that only compute in
// another way, as the forms of `weights` do, are not ordered, and all have kNoLooseness.
constexpr int kNoLooseness = 0;
constexpr int kOneMoreRounding = 1;
constexpr int kSlightlyLoose = 2;
// From here on a value would excuse many faults, so diagnosis does not name it as a cause.
constexpr int kLoose = 20;
constexpr int kNarrowCoreLooseness = 100;
constexpr int kNarrowSumLooseness = 400;

struct KeyValue {
  std::string name;
  int looseness;
  std::string effect;  // In whole sentences: what the kernel then does, and what that costs in accuracy.
  // If it makes sense only beside other pairs: each set of those that is worth trying.
  std::vector<std::string> companions;
};

struct DeclaredKey {
  std::string name;
  std::string meaning;
  std::vector<KeyValue> values;  // Where it takes numbers, only those that are worth trying.
  std::string usual;             // Its default. Empty if that depends on the case.
  std::string numbers;           // Which it takes, if any, such as "from 11 to 24".
  bool is_companion = false;     // It means nothing until another key's value brings it along.

  [[nodiscard]] std::vector<std::string> value_names() const;
  // A number that is not listed is described as the last that is.
  [[nodiscard]] const KeyValue& value(const std::string& value_name) const;
  // The declarations that give it this value, each with its companions.
  [[nodiscard]] std::vector<std::string> declarations_of(const KeyValue& chosen) const;
};

using DeclaredKeys = std::vector<DeclaredKey>;

// Each way to set one of these keys that is not too loose to explain anything.
std::vector<std::string> other_declarations(const DeclaredKeys& keys);

}  // namespace quantcheck
