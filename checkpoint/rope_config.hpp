// RoPE in config.json. `transformers` 4 and exllamav2 read `rope_theta` and `rope_scaling`. `transformers` 5 writes
// only `rope_parameters`, and those loaders then take a base of 10000 without a word.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace quantcheck {

// As `transformers` 5 resolves them from either spelling. Empty if the config has neither. Throws an InputError if one
// is no object.
nlohmann::ordered_json rope_parameters_of(const nlohmann::ordered_json& config);
// Writes them in both spellings, also in a nested `text_config`.
void spell_out_rope(nlohmann::ordered_json& config);

}  // namespace quantcheck
