// The fields of a config. A null counts as absent. Each function throws an InputError for a field of another kind.
#pragma once

#include <nlohmann/json.hpp>

#include <optional>

#include "reference/numbers.hpp"

namespace quantcheck {

using Spellings = std::initializer_list<const char*>;

bool is_whole_number(const nlohmann::ordered_json& value);
std::string lower_case(std::string text);
// The three numbers that "0.17.1" starts with; empty if it starts with none.
std::vector<int> parse_version(const std::string& text);

std::optional<Index> whole_field(const nlohmann::ordered_json& object, Spellings keys);
std::optional<bool> flag_field(const nlohmann::ordered_json& object, const char* key);
std::string word_field(const nlohmann::ordered_json& object, Spellings keys);  // In lower case.
const nlohmann::ordered_json& object_field(const nlohmann::ordered_json& object, const char* key);
// A name, a list of names, or a list of such lists.
std::vector<std::string> names_field(const nlohmann::ordered_json& object, const char* key);

}  // namespace quantcheck
