// A contract whose cases come from the caller's hook.
#pragma once

#include "api/exchange.hpp"
#include "properties/case_file.hpp"

namespace quantcheck::api {

// `description` is the option "own" of qc_check_with_hooks.
Contract make_own_contract(const std::string& name, const nlohmann::ordered_json& description, qc_hook* make_case);

// Makes a saved case one of that contract, if it has its name. With a hook, today's reference replaces the saved
// answers.
void adopt_saved_case(const Contract& own, qc_hook* make_case, Case& stored);

}  // namespace quantcheck::api
