#include "properties/experts/contracts.hpp"

#include "properties/contracts/common.hpp"
#include "properties/contracts/router.hpp"

namespace quantcheck {

bool take_leave_to_limit(Scalars& choices) {
  const bool was_given = choices.erase(kMayLimit) != 0;
  // A model's layer keeps its shape, and asks for the rows that it needs.
  const bool needs_rows = choices.contains("rows") && choices.text("rows") == "needed";
  return !choices.contains(kManyExperts) && (was_given || needs_rows || !choices.flag("keep_shape"));
}

std::vector<Contract> expert_contracts(const std::vector<Contract>& products) {
  const auto example = std::make_shared<const Contract>(*std::ranges::find(products, "gptq.matmul", &Contract::name));
  std::vector<Contract> contracts{router_contract(), align_contract()};
  for (const auto make : {grouped_product, expert_layer}) {
    Contract& contract = contracts.emplace_back(make(example));
    contract.format = "gptq";
    contract.in_format = [make](const std::string& format) { return make(dense_product_for(format)); };
  }
  return contracts;
}

}  // namespace quantcheck
