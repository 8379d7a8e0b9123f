// Contracts, their references, and golden cases.
#include "api/exchange.hpp"
#include "golden/golden_set.hpp"
#include "io/scalars_json.hpp"
#include "properties/report/document.hpp"

namespace quantcheck::api {
namespace {

using nlohmann::ordered_json;

const Contract& named_contract(const ordered_json& options) {
  return contract_of(
      {.contract = json_text(options, "contract"), .format = option_or<std::string>(options, "format", "")});
}

Reply compute_reference(const ordered_json& options, TensorMap inputs) {
  const Contract& contract = named_contract(options);
  Problem problem{scalars_from_json(json_field(options, "scalars")), std::move(inputs)};
  if (problem.scalars.contains("arithmetic")) {
    problem.notes.arithmetic = problem.scalars.text("arithmetic");
    require(contract.has_arithmetic() || problem.notes.arithmetic.empty(), "{} has no arithmetic to declare",
            contract.name);
    if (contract.rounding) parse_rules(problem.notes.arithmetic, contract.rounding->keys);
  }
  return {.tensors = contract.validate(problem)};
}

Reply list_golden_set(const ordered_json& options) {
  const std::filesystem::path folder = json_text(options, "folder");
  if (options.contains("make")) {
    const ordered_json& make = options.at("make");
    const GoldenOptions wanted{.contracts = {&named_contract(make)},
                               .cases = option_or(make, "cases", 1),
                               .seed = seed_option(make),
                               .fixed = {{"arithmetic", option_or<std::string>(make, "arithmetic", "")}},
                               .accepts = option_or<std::string>(make, "accepts", "")};
    require(wanted.cases > 0, "cases must be positive, not {}", wanted.cases);
    make_golden_set(folder, wanted);
  }
  Reply reply{ordered_json::array()};
  for (const GoldenCase& golden : load_golden_set(folder)) reply.document.push_back(golden.file);
  return reply;
}

Reply open_case(const ordered_json& options) {
  const Case stored = load_any_case(json_text(options, "file"));
  Reply reply{{{"contract", stored.contract->name},
               {"format", stored.contract->format},
               {"is_own", stored.contract->is_own},
               {"scalars", scalars_to_json(stored.problem.scalars)},
               {"origin", stored.origin}}};
  for (const auto& [name, tensor] : stored.problem.inputs) reply.tensors["input." + name] = tensor;
  // A saved failure holds none.
  const bool computes = stored.expected.empty();
  for (const auto& [name, tensor] : computes ? stored.contract->expected(stored.problem) : stored.expected)
    reply.tensors["expected." + name] = tensor;
  return reply;
}

}  // namespace

extern "C" const qc_answer* qc_describe(const char* options, const qc_tensor* const* /*tensors*/, size_t /*count*/) {
  return answer(options, [](const ordered_json& given) { return Reply{contract_to_json(named_contract(given))}; });
}

extern "C" const qc_answer* qc_reference(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options,
                [&](const ordered_json& given) { return compute_reference(given, copy_tensors(tensors, count)); });
}

extern "C" const qc_answer* qc_golden_set(const char* options, const qc_tensor* const* /*tensors*/, size_t /*count*/) {
  return answer(options, list_golden_set);
}

extern "C" const qc_answer* qc_load_case(const char* options, const qc_tensor* const* /*tensors*/, size_t /*count*/) {
  return answer(options, open_case);
}

}  // namespace quantcheck::api
