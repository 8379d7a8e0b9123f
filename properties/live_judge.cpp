#include "properties/live_judge.hpp"

#include "properties/contract.hpp"

namespace quantcheck {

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
  const Contract& contract = contract_of(kernel);
  Tally& tally = tallies[kernel.name];
  Problem problem{scalars, std::move(inputs), {kernel.arithmetic}};
  const auto fault = [&](const std::string& what) {
    return KernelFault(kernel.name, {FindingKind::kWrongResult, fmt::format("{}; in its call {}, with {}", what,
                                                                            tally.calls, scalars.describe())});
  };
  try {
    if (!contract.has_status() && !has_only_finite_inputs(problem)) throw Unsupported("an input was not finite");
    if (contract.keep_sample) contract.keep_sample(problem, outputs);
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
