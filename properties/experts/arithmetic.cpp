#include "properties/experts/arithmetic.hpp"

#include <sstream>

#include "properties/declared_pair.hpp"

namespace quantcheck {
namespace {

// Returns false for a pair of the dense product.
bool apply_expert_pair(const DeclaredPair& pair, ExpertOperation operation, Arithmetic& arithmetic) {
  const bool is_layer = operation == ExpertOperation::kLayer;
  if (pair.key == "router_weights") {
    arithmetic.router_weights =
        static_cast<Arithmetic::RouterWeights>(pair.choice({"exact", "rounded", "after_rounding"}));
  } else if (!is_layer && pair.key == "dropped_rows") {
    arithmetic.writes_dropped_rows = pair.choice({"untouched", "free"}) == 1;
  } else if (is_layer && pair.key == "routes") {
    arithmetic.routes = static_cast<Arithmetic::Routes>(pair.choice({"exact", "rounded", "atomic"}));
  } else if (is_layer && pair.key == "swiglu") {
    arithmetic.swiglu_after_rounding = pair.choice({"before_rounding", "after_rounding"}) == 1;
  } else {
    return false;
  }
  return true;
}

}  // namespace

std::string dense_declaration(const std::string& declaration, ExpertOperation operation) {
  Arithmetic unused("", DType::kF16);
  std::vector<std::string> kept;
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) {
    if (!apply_expert_pair(DeclaredPair(pair), operation, unused)) kept.push_back(pair);
  }
  return fmt::format("{}", fmt::join(kept, " "));
}

void apply_expert_keys(const std::string& declaration, ExpertOperation operation, Arithmetic& arithmetic) {
  // A layer's default is vLLM's, which stores each step's result.
  if (operation == ExpertOperation::kLayer) arithmetic.swiglu_after_rounding = true;
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) apply_expert_pair(DeclaredPair(pair), operation, arithmetic);
}

std::function<Arithmetic(const std::string&, DType)> expert_arithmetic(const ProductAbilities& dense,
                                                                       ExpertOperation operation) {
  return [parse = dense.arithmetic, operation](const std::string& declaration, DType dtype) {
    Arithmetic arithmetic = parse(dense_declaration(declaration, operation), dtype);
    apply_expert_keys(declaration, operation, arithmetic);
    return arithmetic;
  };
}

}  // namespace quantcheck
