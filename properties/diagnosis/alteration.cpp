#include "properties/diagnosis/alteration.hpp"

#include "properties/judges/block_quantizer.hpp"
#include "properties/own_contract.hpp"

namespace quantcheck {
namespace {

// NaN is expected only of a faulty kernel.
bool lies_within(double value, double lowest, double highest) {
  return std::isnan(lowest) ? std::isnan(value) : value >= lowest && value <= highest;
}

// Misread bytes of FP8 can be NaN, which then fills a column of y. This makes such columns zeros, and lists them.
Indices clear_spoiled_columns(ScaledMatrix& weights) {
  Indices columns;
  if (weights.element.narrow_float() == nullptr) return columns;
  const Codes spoiled = tabulate<int>(weights.codes.rows(), weights.codes.cols(),
                                      [&](Index k, Index n) { return std::isfinite(weights.value(k, n)) ? 0 : 1; });
  for (int n = 0; n < spoiled.cols(); ++n) {
    if (spoiled.col(n).isZero()) continue;
    columns.push_back(n);
    weights.codes.col(n).setZero();
  }
  weights.scales = weights.scales.array().isFinite().select(weights.scales, 0);
  return columns;
}

AllowedProducts altered_products(Product product, const Alteration& alteration) {
  Indices spoiled_columns;
  for (RowGroup& group : product.groups) {
    if (alteration.layer) alteration.layer(group.weights);
    if (alteration.bias) alteration.bias(group.bias);
    spoiled_columns = clear_spoiled_columns(group.weights);
    require_finite(group.weights.scales, "the scales");
  }
  if (alteration.scaled_activations) {
    alteration.scaled_activations(product.x);
    // The judge would take their distance from the altered values for a rounding, and then allow nearly any output.
    product.x.stored_sums = {};
  }
  Doubles x = product.activations();
  if (alteration.activations) alteration.activations(x);
  if (alteration.activations || !x.allFinite()) product.x = plain_activations(x.array().isFinite().select(x, 0));
  if (alteration.product) alteration.product(product);
  const auto rounded = [&](double value) { return alteration.rounding(value, product.arithmetic.io); };
  if (alteration.compute) {
    require(!product.is_rotated(), "the sums are not the outputs");
    const auto compute = [&](const Product& dense) {
      Doubles y = alteration.compute(dense, dense.groups.front(), dense.activations());
      for (Index row = 0; row < y.rows(); ++row) y.row(row) *= dense.router_weight(row);
      return y;
    };
    const Doubles y = product.by_group(compute).unaryExpr(rounded);
    return {y, y};
  }
  AllowedProducts allowed = allowed_products(product);
  allowed = {allowed.lowest.unaryExpr(rounded), allowed.highest.unaryExpr(rounded)};
  for (Index m = 0; m < product.rows(); ++m) {
    if (product.group_of(m) != Product::kNoGroup && !x.row(product.token_of(m)).allFinite())
      allowed.lowest.row(m).setConstant(std::numeric_limits<double>::quiet_NaN());
  }
  for (const int n : spoiled_columns) allowed.lowest.col(n).setConstant(std::numeric_limits<double>::quiet_NaN());
  return allowed;
}

AllowedProducts altered_chain(const ChainAbilities& chain, const Problem& problem, const Alteration& alteration) {
  return chain.allowed(problem, [&](Product& product) {
    for (RowGroup& group : product.groups) {
      if (alteration.layer) alteration.layer(group.weights);
      if (alteration.bias) alteration.bias(group.bias);
      require_finite(group.weights.scales, "the scales");
    }
    if (alteration.product) alteration.product(product);
  });
}

std::optional<Differences> compare_products(const Contract& contract, const Problem& problem,
                                            const Alteration& alteration, const Tensor& y) {
  if (alteration.outputs) return std::nullopt;
  const AllowedProducts allowed = contract.chain ? altered_chain(*contract.chain, problem, alteration)
                                                 : altered_products(contract.as_product().read(problem), alteration);
  if (allowed.lowest.size() != y.size()) return std::nullopt;
  std::vector<bool> differs(y.size());
  for (Index i = 0; i < y.size(); ++i) {
    // A row of x that is not finite gives NaN or infinity, depending on the weights.
    const double lowest = allowed.lowest.data()[i];
    differs[i] = std::isnan(lowest) ? std::isfinite(y.at(i)) : !lies_within(y.at(i), lowest, allowed.highest.data()[i]);
  }
  return Differences{{"y", differs}};
}

Differences compare_by_judge(const Contract& contract, const Problem& problem, const TensorMap& outputs) {
  bool refused = false;
  try {
    contract.judge_outputs(problem, outputs);
  } catch (const Mismatch&) {
    refused = true;
  }
  Differences differences;
  for (const auto& [name, tensor] : outputs) differences[name].assign(tensor.size(), refused);
  return differences;
}

std::optional<Differences> compare_exactly(const Contract& contract, const Problem& problem,
                                           const Alteration& alteration, const TensorMap& outputs) {
  const bool is_quantizer = contract.rounding && contract.rounding->quantization;
  TensorMap expected;
  if (alteration.layer && contract.dequantizer) {
    ScaledMatrix layer = contract.dequantizer->read(problem);
    alteration.layer(layer);
    expected = contract.dequantizer->expand(problem, layer);
  } else if (is_quantizer && !alteration.outputs) {
    const Quantization quantization = contract.rounding->quantization(problem, {});
    expected = nearest_right_outputs(quantization, unquantized_values(problem), outputs).outputs;
  } else {
    expected = contract.expected(problem);
  }
  if (alteration.outputs) alteration.outputs(expected);
  TensorMap found = outputs;
  contract.clear_padding(problem, expected);
  contract.clear_padding(problem, found);
  Differences differences;
  for (const auto& [name, wanted] : expected) {
    const Tensor& actual = tensor_named(found, name);
    if (actual.spec() != wanted.spec()) return std::nullopt;
    std::vector<bool>& differs = differences[name] = std::vector<bool>(actual.size());
    for (Index i = 0; i < actual.size(); ++i) {
      differs[i] = !lies_within(actual.at(i), wanted.at(i), wanted.at(i));
      // The sign of a code's zero is one of a quantizer's rules.
      if (is_quantizer && wanted.at(i) == 0) differs[i] = actual.bits_at(i) != wanted.bits_at(i);
    }
  }
  return differences;
}

}  // namespace

std::optional<Differences> compare_with_altered(const Contract& contract, Problem problem, const Alteration& alteration,
                                                const TensorMap& outputs) {
  try {
    if (alteration.inputs) alteration.inputs(problem);
    if (contract.product || contract.chain)
      return compare_products(contract, problem, alteration, tensor_named(outputs, "y"));
    const bool needs_product = alteration.scaled_activations || alteration.activations || alteration.bias ||
                               alteration.product || alteration.compute;
    if (needs_product || (alteration.layer && !contract.dequantizer)) return std::nullopt;
    if (contract.is_own) return find_wrong_elements(problem, outputs);
    if (is_judged_by_element(contract)) return compare_exactly(contract, problem, alteration, outputs);
    if (!alteration.outputs) return compare_by_judge(contract, problem, outputs);
  } catch (const InputError&) {   // NOLINT(bugprone-empty-catch): the altered problem is not a valid one,
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): or it overflows.
  }
  return std::nullopt;
}

Index count_differences(const Differences& differences) {
  Index count = 0;
  for (const auto& [name, differs] : differences) count += std::ranges::count(differs, true);
  return count;
}

}  // namespace quantcheck
