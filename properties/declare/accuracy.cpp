#include "properties/declare/accuracy.hpp"

#include <algorithm>
#include <cmath>

#include "properties/case_check.hpp"
#include "properties/case_plan.hpp"

namespace quantcheck {
namespace {

// Fewer would give a figure that depends on chance.
constexpr Index kLeastMeasuredOutputs = 256;

// Sums of squares.
struct ErrorTotals {
  Index outputs = 0;
  Index channels = 0;
  double exact = 0;
  double kernel = 0;
  double one_rounding = 0;
};

void add_errors(Subject& subject, const Case& dense, ErrorTotals& totals) {
  KernelReport report{subject.info()};
  const TensorMap outputs = check_case(subject, dense, report).outputs;
  if (outputs.empty()) return;
  Product product = dense.contract->as_product().read(dense.problem);
  product.arithmetic = Arithmetic("weights=exact", DType::kF32);
  const Doubles exact = product.result();
  const Tensor& y = outputs.at("y");
  const FloatFormat format = format_of(y.dtype());
  for (Index i = 0; i < y.size(); ++i) {
    const double right = exact.data()[i];
    // An output that overflows its type has no error to speak of.
    if (!std::isfinite(format.round(right)) || !std::isfinite(y.at(i))) continue;
    ++totals.outputs;
    totals.exact += right * right;
    totals.kernel += std::pow(y.at(i) - right, 2);
    totals.one_rounding += std::pow(format.round(right) - right, 2);
  }
  totals.channels = dense.problem.scalars.integer("k");
}

}  // namespace

std::vector<MeasuredError> measure_errors(Subject& subject, const std::vector<Recipe>& cases) {
  const Contract& contract = contract_of(subject.info());
  if (!contract.product || contract.marks) return {};
  std::vector<Recipe> dense = cases;
  std::erase_if(dense, [&](const Recipe& recipe) {
    const Scalars& choices = recipe.choices;
    return choices.text("probe") != "dense" || choices.text("dtype") == "f32" || !contract.has_rows_for(choices, 1);
  });
  std::ranges::stable_sort(dense, std::greater(), [](const Recipe& recipe) { return recipe.choices.integer("k"); });

  std::map<std::string, ErrorTotals> by_type;
  for (const Recipe& recipe : dense) {
    ErrorTotals& totals = by_type[recipe.choices.text("dtype")];
    if (totals.outputs >= kLeastMeasuredOutputs) continue;
    // One figure is for one K.
    if (totals.channels != recipe.choices.integer("k")) totals = {};
    add_errors(subject, expand(contract, recipe), totals);
  }
  std::vector<MeasuredError> errors;
  for (const auto& [dtype, totals] : by_type) {
    if (totals.outputs < kLeastMeasuredOutputs || totals.exact == 0) continue;
    errors.push_back({dtype, totals.channels, std::sqrt(totals.kernel / totals.exact),
                      std::sqrt(totals.one_rounding / totals.exact)});
  }
  return errors;
}

}  // namespace quantcheck
