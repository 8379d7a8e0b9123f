// What `declare` has found, as JSON and for people (docs/declaring.md).
#pragma once

#include "properties/declare/search.hpp"
#include "properties/report/document.hpp"

namespace quantcheck {

// `verdict` is that of the report in `found`.
nlohmann::ordered_json declaration_to_json(const KernelInfo& kernel, const FoundDeclaration& found,
                                           const nlohmann::ordered_json& verdict);
// For a kernel whose contract has no arithmetic.
nlohmann::ordered_json nothing_to_declare(const KernelInfo& kernel);

// `line` is what the user pastes, with {} for the pairs.
std::string declaration_to_text(const nlohmann::ordered_json& entry, std::string_view line,
                                std::optional<DeviceKind> usual_device);

}  // namespace quantcheck
