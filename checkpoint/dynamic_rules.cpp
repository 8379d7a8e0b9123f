#include "checkpoint/dynamic_rules.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

std::string regex_error(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// As Python's re.match.
bool matches_at_start(const std::string& pattern, const std::string& text) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_ANCHORED, &error, &offset,
                    nullptr),
      pcre2_code_free);
  require(code != nullptr, "the dynamic rule '{}' is no regular expression: {} at offset {}", pattern,
          code == nullptr ? regex_error(error) : "", offset);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create_from_pattern(code.get(), nullptr), pcre2_match_data_free);
  const int result =
      pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, match.get(), nullptr);
  if (result < 0 && result != PCRE2_ERROR_NOMATCH)
    reject("the dynamic rule '{}' cannot be matched: {}", pattern, regex_error(result));
  return result >= 0;
}

}  // namespace

std::optional<nlohmann::ordered_json> apply_dynamic_rules(const nlohmann::ordered_json& rules,
                                                          nlohmann::ordered_json base, const std::string& module) {
  require(rules.is_object() || rules.is_null(), "'dynamic' must be an object");
  for (const auto& [key, overrides] : rules.items()) {
    const bool excludes = key.starts_with("-:");
    if (!matches_at_start(excludes || key.starts_with("+:") ? key.substr(2) : key, module)) continue;
    if (excludes) return std::nullopt;
    require(overrides.is_object(), "the dynamic rule '{}' must give an object", key);
    for (const char* setting : {"bits", "group_size", "desc_act", "sym"}) {
      if (overrides.contains(setting)) base[setting] = overrides[setting];
    }
    break;
  }
  return base;
}

}  // namespace quantcheck
