// The settings that EXL2's converter tries for each module (docs/formats/exl2.md, section 9).
#pragma once

#include "quant/model/layout.hpp"
#include "reference/formats/exl2/groups.hpp"

namespace quantcheck::quant {

// One setting for each of the module's matrices.
using Candidate = std::vector<exl2::Setting>;

std::vector<Candidate> candidates_for(const ModuleLayout& module);
// Throws an InputError for a width that has none.
exl2::Setting head_setting(Index bits);

nlohmann::ordered_json setting_to_json(const exl2::Setting& setting);
// Also the early form, with one group size for all widths.
exl2::Setting setting_from_json(const nlohmann::ordered_json& object);

// As the optimizer counts them. Throws an InputError if the setting cannot store the matrix.
Index stored_bits(const exl2::Setting& setting, const MatrixLayout& matrix, bool has_bias);

}  // namespace quantcheck::quant
