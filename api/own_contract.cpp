#include "api/own_contract.hpp"

#include "io/scalars_json.hpp"
#include "properties/own_contract.hpp"
#include "reference/errors.hpp"

namespace quantcheck::api {
namespace {

Axis read_own_axis(const nlohmann::ordered_json& description) {
  Axis axis{json_text(description, "name")};
  for (const nlohmann::ordered_json& value : json_field(description, "values")) {
    if (value.is_string()) {
      axis.values.emplace_back(value.get<std::string>());
    } else {
      axis.values.emplace_back(value.get<Index>());
    }
  }
  return axis;
}

Problem ask_for_problem(qc_hook* make_case, const Scalars& choices, Reply question) {
  require(make_case != nullptr, "without the hook make_case, only a saved case can be judged");
  question.document["choices"] = scalars_to_json(choices);
  Problem problem{choices, ask_hook(make_case, std::move(question)).tensors};
  validate_own_problem(problem);
  return problem;
}

}  // namespace

Contract make_own_contract(const std::string& name, const nlohmann::ordered_json& description, qc_hook* make_case) {
  Contract contract = find_own_contract(name);
  for (const nlohmann::ordered_json& axis : description.value("axes", nlohmann::ordered_json::array())) {
    contract.axes.push_back(read_own_axis(axis));
    contract.scalars.push_back({contract.axes.back().name});
  }
  contract.quick_cases = option_or(description, "cases", contract.quick_cases);
  require(contract.quick_cases > 0, "cases must be positive, not {}", contract.quick_cases);
  contract.draw_own_problem = [make_case](const Scalars& choices, std::uint64_t seed) {
    return ask_for_problem(make_case, choices, {{{"seed", seed}}});
  };
  return contract;
}

void adopt_saved_case(const Contract& own, qc_hook* make_case, Case& stored) {
  if (!stored.contract->is_own || stored.contract->name != own.name) return;
  stored.contract = &own;
  if (make_case != nullptr)
    stored.problem = ask_for_problem(make_case, stored.problem.scalars, {.tensors = std::move(stored.problem.inputs)});
}

}  // namespace quantcheck::api
