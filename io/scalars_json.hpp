#pragma once

#include <nlohmann/json_fwd.hpp>

#include "reference/scalars.hpp"

namespace quantcheck {

nlohmann::ordered_json scalars_to_json(const Scalars& scalars);
Scalars scalars_from_json(const nlohmann::ordered_json& object);

}  // namespace quantcheck
