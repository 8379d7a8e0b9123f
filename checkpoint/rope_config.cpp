#include "checkpoint/rope_config.hpp"

#include <nlohmann/json.hpp>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

bool is_set(const ordered_json& object, const char* key) { return object.contains(key) && !object.at(key).empty(); }

void spell_out_in(ordered_json& config) {
  const ordered_json parameters = rope_parameters_of(config);
  // Parameters for each kind of block have no older spelling that all models share.
  if (parameters.empty() || std::ranges::any_of(parameters, &ordered_json::is_object)) return;
  config["rope_parameters"] = parameters;

  ordered_json scaling = parameters;
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (scaling.erase(key) != 0) config[key] = parameters.at(key);
  }
  const bool scales = scaling.at("rope_type") != "default" || scaling.size() > 1;
  config["rope_scaling"] = scales ? scaling : nullptr;
}

}  // namespace

ordered_json rope_parameters_of(const ordered_json& config) {
  const char* key = is_set(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
  ordered_json parameters = is_set(config, key) ? config.at(key) : ordered_json::object();
  require(parameters.is_object(), "field '{}' must be an object", key);
  const auto default_to = [&](const char* name, const ordered_json& value) {
    if (!is_set(parameters, name) && !value.is_null()) parameters[name] = value;
  };
  const auto outer = [&](const char* name) { return config.value(name, ordered_json()); };
  default_to("rope_theta", outer("rope_theta"));
  if (parameters.empty()) return parameters;

  default_to("partial_rotary_factor", outer("partial_rotary_factor"));
  default_to("rope_type", parameters.value("type", ordered_json()));
  default_to("rope_type", "default");
  parameters.erase("type");  // exllamav2 refuses an object that has both.
  if (parameters.at("rope_type") == "llama3") {
    constexpr const char* kOriginal = "original_max_position_embeddings";
    if (is_set(config, kOriginal)) parameters[kOriginal] = config.at(kOriginal);
    default_to(kOriginal, outer("max_position_embeddings"));
  }
  return parameters;
}

void spell_out_rope(ordered_json& config) {
  spell_out_in(config);
  if (config.contains("text_config") && config.at("text_config").is_object()) spell_out_in(config.at("text_config"));
}

}  // namespace quantcheck
