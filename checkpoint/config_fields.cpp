#include "checkpoint/config_fields.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "reference/errors.hpp"

namespace quantcheck {

using nlohmann::ordered_json;

namespace {

const ordered_json* find_field(const ordered_json& object, Spellings keys, bool (*is_right)(const ordered_json&),
                               const char* kind) {
  for (const char* key : keys) {
    const auto found = object.find(key);
    if (found == object.end() || found->is_null()) continue;
    require(is_right(*found), "the field '{}' must be {}, not {:.60}", key, kind, found->dump());
    return &*found;
  }
  return nullptr;
}

}  // namespace

bool is_whole_number(const ordered_json& value) {
  constexpr double kLargest = 1 << 30;
  return value.is_number() && std::abs(value.get<double>()) <= kLargest &&
         std::floor(value.get<double>()) == value.get<double>();
}

std::optional<Index> whole_field(const ordered_json& object, Spellings keys) {
  const ordered_json* value = find_field(object, keys, is_whole_number, "a whole number");
  return value == nullptr ? std::nullopt : std::optional(value->get<Index>());
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return text;
}

std::vector<int> parse_version(const std::string& text) {
  std::vector<int> parts(3);
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): four digits cannot overflow.
  return std::sscanf(text.c_str(), "%4d.%4d.%4d", parts.data(), &parts[1], &parts[2]) > 0 ? parts : std::vector<int>();
}

std::optional<bool> flag_field(const ordered_json& object, const char* key) {
  const ordered_json* value =
      find_field(object, {key}, [](const ordered_json& found) { return found.is_boolean(); }, "true or false");
  return value == nullptr ? std::nullopt : std::optional(value->get<bool>());
}

std::string word_field(const ordered_json& object, Spellings keys) {
  const ordered_json* value =
      find_field(object, keys, [](const ordered_json& found) { return found.is_string(); }, "a string");
  return value == nullptr ? "" : lower_case(*value);
}

const ordered_json& object_field(const ordered_json& object, const char* key) {
  static const ordered_json empty = ordered_json::object();
  const ordered_json* value =
      find_field(object, {key}, [](const ordered_json& found) { return found.is_object(); }, "an object");
  return value == nullptr ? empty : *value;
}

std::vector<std::string> names_field(const ordered_json& object, const char* key) {
  std::vector<std::string> names;
  const auto found = object.find(key);
  if (found == object.end()) return names;
  for (const ordered_json& entry : *found) {
    for (const ordered_json& name : entry) {
      require(name.is_string() && !found->is_object(), "the field '{}' must be a list of names", key);
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace quantcheck
