#include "properties/experts/arithmetic.hpp"

#include <algorithm>
#include <sstream>

#include "properties/products/arithmetic_keys.hpp"

namespace quantcheck {
namespace {

ProductKey router_weights_key() {
  return {{"router_weights",
           "how a route's result is multiplied by its router weight",
           {{"exact", kNoLooseness, "The router weight multiplies in fp32, so this costs nothing."},
            {"rounded", kOneMoreRounding,
             "The router weight is rounded to the type of y. That moves a whole row by at most 2^-11 in fp16, or 2^-8 "
             "in bf16."},
            {"after_rounding", kSlightlyLoose,
             "The sum and the router weight are each rounded to the type of y before they are multiplied. That is two "
             "more roundings."}},
           "exact"},
          set_choice<&Arithmetic::router_weights>};
}

ProductKey dropped_rows_key() {
  return {{"dropped_rows",
           "whether the rows of routes that are in no block may be written",
           {{"untouched", kNoLooseness, "The rows of routes that are in no block stay as they are."},
            {"free", kOneMoreRounding,
             "The rows of routes that are in no block may be written. That costs no accuracy, but the caller can keep "
             "nothing there."}},
           "untouched"},
          set_choice<&Arithmetic::writes_dropped_rows>};
}

ProductKey routes_key() {
  return {
      {"routes",
       "how a token's routes are added up",
       {{"exact", kNoLooseness, "A token's routes are added in fp32 as they are, so this costs nothing."},
        {"rounded", kOneMoreRounding,
         "Each route's result is rounded to the type of y before the fp32 sum, by at most 2^-11 in fp16, or 2^-8 in "
         "bf16."},
        {"atomic", kSlightlyLoose,
         "Each route's result is rounded, and added to y in its type. That is up to two roundings for each route."}},
       "rounded"},
      set_choice<&Arithmetic::routes>};
}

// A layer's default is vLLM's, which stores each step's result.
ProductKey layers_swiglu_key() {
  ProductKey key = *std::ranges::find(common_product_keys(), "swiglu", &ProductKey::name);
  key.usual = "after_rounding";
  return key;
}

const ProductKeys& expert_keys(ExpertOperation operation) {
  static const ProductKeys of_product{router_weights_key(), dropped_rows_key()};
  static const ProductKeys of_layer{layers_swiglu_key(), router_weights_key(), routes_key()};
  return operation == ExpertOperation::kLayer ? of_layer : of_product;
}

// The pairs whose keys are the experts' own, or the others.
std::string select_pairs(const std::string& declaration, ExpertOperation operation, bool own) {
  std::vector<std::string> kept;
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) {
    const bool is_own = std::ranges::count(expert_keys(operation), DeclaredPair(pair).key, &ProductKey::name) != 0;
    if (is_own == own) kept.push_back(pair);
  }
  return fmt::format("{}", fmt::join(kept, " "));
}

}  // namespace

DeclaredKeys with_expert_keys(DeclaredKeys dense, ExpertOperation operation) {
  for (const DeclaredKey& own : expert_keys(operation)) {
    std::erase_if(dense, [&](const DeclaredKey& key) { return key.name == own.name; });
    dense.push_back(own);
  }
  return dense;
}

std::string dense_declaration(const std::string& declaration, ExpertOperation operation) {
  // Drawing a case comes here first, so a bad pair is named before any kernel runs.
  Arithmetic unused("", DType::kF16);
  apply_expert_keys(declaration, operation, unused);
  return select_pairs(declaration, operation, false);
}

void apply_expert_keys(const std::string& declaration, ExpertOperation operation, Arithmetic& arithmetic) {
  if (operation == ExpertOperation::kLayer) arithmetic.swiglu_after_rounding = true;
  apply_declaration(expert_keys(operation), select_pairs(declaration, operation, true), arithmetic);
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
