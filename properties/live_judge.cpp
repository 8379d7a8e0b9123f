#include "properties/live_judge.hpp"

#include "properties/products/contract.hpp"

namespace quantcheck {
namespace {

// A product's rows are independent, so a few of them, with the first and the last, stand for all.
void keep_few_rows(const Contract& contract, Problem& problem, TensorMap& outputs) {
  constexpr Index kRows = 8;
  const Index rows = problem.scalars.integer("m");
  if (rows <= kRows) return;
  const auto few = [&](const Tensor& tensor) {
    const Index columns = tensor.shape().back();
    return tabulate<double>(kRows, columns,
                            [&](Index i, Index n) { return tensor.at(i * (rows - 1) / (kRows - 1) * columns + n); });
  };
  outputs["y"] = to_tensor(outputs["y"].dtype(), few(outputs["y"]));
  if (contract.read_weights) return set_activations(problem, few(problem.input("x")));
  problem.inputs["x"] = as_f16(few(problem.input("x")));
  problem.scalars["m"] = kRows;
}

// The reference takes many times as long over a tile as a kernel.
void keep_last_tile(Problem& problem, TensorMap& outputs) {
  problem.inputs["values"] = as_f32<Floats>(problem.floats("values").bottomRows(1));
  outputs["states"] = as_i16<Codes>(to_matrix<int>(outputs["states"]).bottomRows(1));
  problem.scalars["tiles"] = 1;
}

}  // namespace

bool LiveJudge::wants(const KernelInfo& kernel, const Job& job) {
  constexpr Index kSpacing = 4;
  constexpr Index kMostElements = Index{1} << 22;  // Larger calls take the references many seconds each.
  Tally& tally = tallies[kernel.name];
  const bool is_large = std::ranges::any_of(
      job.arguments, [](const Argument& argument) { return argument.spec.elements() > kMostElements; });
  if (++tally.calls < tally.next || (is_large && tally.judged > 0)) return false;
  tally.next = tally.calls + tally.calls / kSpacing + 1;
  return true;
}

void LiveJudge::see(const KernelInfo& kernel, const Scalars& scalars, TensorMap inputs, TensorMap outputs) {
  const Contract& contract = find_contract(kernel.contract);
  Tally& tally = tallies[kernel.name];
  Problem problem{scalars, std::move(inputs), {{"arithmetic", kernel.arithmetic}}};
  const auto fault = [&](const std::string& what) {
    return KernelFault(kernel.name, {FindingKind::kWrongResult, fmt::format("{}; in its call {}, with {}", what,
                                                                            tally.calls, scalars.describe())});
  };
  try {
    if (!contract.has_status() && !has_only_finite_inputs(problem)) throw Unsupported("an input was not finite");
    if (contract.name.ends_with(".matmul") || contract.name == "model.linear")
      keep_few_rows(contract, problem, outputs);
    if (contract.name == "exl3.encode") keep_last_tile(problem, outputs);
    contract.judge_outputs(problem, outputs);
    ++tally.judged;
  } catch (const Mismatch& mismatch) {
    throw fault(mismatch.what());
  } catch (const DataError& error) {
    throw fault(fmt::format("status is 0, but {}", error.what()));
  } catch (const Unsupported& error) {
    tally.no_verdict = error.what();
  }
}

}  // namespace quantcheck
