// The `dynamic` field of a GPTQ configuration, matched as vLLM does (docs/formats/gptq-awq.md, section 6).
#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>

namespace quantcheck {

// The settings of one module: `base` with the first matching rule's overrides, or nothing if it stays unquantized.
// Throws an InputError for a malformed rule.
std::optional<nlohmann::ordered_json> apply_dynamic_rules(const nlohmann::ordered_json& rules,
                                                          nlohmann::ordered_json base, const std::string& module);

}  // namespace quantcheck
