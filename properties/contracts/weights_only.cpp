#include "properties/contracts/weights_only.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "device/steps.hpp"

namespace quantcheck {
namespace {

std::string unless_weights_only() { return fmt::format("not {}", kWeightsOnly); }

std::vector<std::string> names_beside_weights(const Contract& contract) {
  std::vector<std::string> names;
  for (const TensorRole& tensor : contract.tensors) {
    if (tensor.only_if.ends_with(unless_weights_only())) names.push_back(tensor.name);
  }
  return names;
}

}  // namespace

Contract with_optional_flag(Contract contract, const std::string& name, bool usual, const std::string& meaning) {
  const Index value = usual ? 1 : 0;
  contract.scalars.push_back({.name = name, .meaning = meaning, .usual = value});
  contract.usual_rules.push_back(fmt::format("{}={}", name, value));
  contract.derive = [name, value, own = contract.derive](Scalars& choices, const Acceptance& rules) {
    if (rules.broken_rule({{name, value}})) choices[name] = 1 - value;
    return own(choices, rules);
  };
  return contract;
}

Contract with_weights_only(Contract contract, const std::string& weights) {
  for (TensorRole& tensor : contract.tensors) {
    if (tensor.role != Role::kOutput || tensor.name == weights || tensor.name == "status") continue;
    if (!tensor.only_if.empty()) tensor.only_if += " and ";
    tensor.only_if += unless_weights_only();
  }
  contract.reference = [others = names_beside_weights(contract), whole = contract.reference](const Problem& problem) {
    TensorMap outputs = whole(problem);
    if (!is_weights_only(problem.scalars)) return outputs;
    for (const std::string& name : others) outputs.erase(name);
    return outputs;
  };
  return with_optional_flag(
      std::move(contract), kWeightsOnly, false,
      fmt::format("0, unless a kernel has accepts = \"{}=1\": it then writes only {}", kWeightsOnly, weights));
}

bool is_weights_only(const Scalars& scalars) { return scalars.contains(kWeightsOnly) && scalars.flag(kWeightsOnly); }

std::string outputs_beside_weights(const Contract& contract) {
  return fmt::format("{}", fmt::join(names_beside_weights(contract), ", "));
}

std::string suggest_weights_only(const Contract& contract, const TensorMap& outputs) {
  for (const std::string& name : names_beside_weights(contract)) {
    const auto output = outputs.find(name);
    if (output == outputs.end()) continue;
    if (std::ranges::all_of(output->second.bytes(), [](std::byte byte) { return byte == kPoisons[0]; })) {
      return fmt::format(". Nothing of {} was written: a kernel that repacks only the weights says accepts = \"{}=1\"",
                         name, kWeightsOnly);
    }
  }
  return {};
}

}  // namespace quantcheck
