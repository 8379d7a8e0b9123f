#include "io/scalars_json.hpp"

#include <nlohmann/json.hpp>

#include "io/files.hpp"
#include "reference/errors.hpp"

namespace quantcheck {

nlohmann::ordered_json scalars_to_json(const Scalars& scalars) {
  auto object = nlohmann::ordered_json::object();
  for (const auto& [name, value] : scalars)
    object[name] = std::visit([](const auto& held) { return nlohmann::ordered_json(held); }, value);
  return object;
}

Scalars scalars_from_json(const nlohmann::ordered_json& object) {
  require(object.is_object(), "the scalars must be a JSON object");
  Scalars scalars;
  for (const auto& [name, value] : object.items()) {
    if (value.is_number_float()) {
      scalars[name] = value.get<double>();
    } else if (value.is_string()) {
      scalars[name] = value.get<std::string>();
    } else if (value.is_array()) {
      scalars[name] = json_integers(object, name);
    } else {
      scalars[name] = json_integer(object, name);
    }
  }
  return scalars;
}

}  // namespace quantcheck
