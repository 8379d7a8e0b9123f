#include "properties/regressions.hpp"

#include "io/files.hpp"
#include "properties/format_text.hpp"
#include "properties/products/arithmetic.hpp"

namespace quantcheck {
namespace {

bool declares_weaker_arithmetic(const KernelInfo& now, const KernelReport& baseline) {
  const std::string& before = baseline.kernel.arithmetic;
  const Contract& contract = contract_of(now);
  if (contract.rounding) {
    const std::vector<std::string>& keys = contract.rounding->keys;
    return parse_rules(now.arithmetic, keys).is_weaker_than(reading("the baseline", [&] {
      return parse_rules(before, keys);
    }));
  }
  if (!contract.product && !contract.chain) return false;
  const auto& parse = contract.chain ? contract.chain->arithmetic : contract.as_product().arithmetic;
  // A key's meaning may depend on the type, so only the types that it was judged on count.
  return std::ranges::any_of(baseline.judged, [&](const JudgedCase& old) {
    const DType dtype = float_dtype(old.choices.text("dtype"));
    return parse(now.arithmetic, dtype).is_weaker_than(reading("the baseline", [&] { return parse(before, dtype); }));
  });
}

}  // namespace

void add_regressions(const KernelReport& baseline, const std::vector<std::string>& newly_refused,
                     KernelReport& report) {
  const KernelInfo& before = baseline.kernel;
  const KernelInfo& now = report.kernel;
  if (before.contract != now.contract) {
    report.findings.push_back({FindingKind::kLostKernel, fmt::format("it was a kernel for {}, and is now one for {}",
                                                                     before.contract, now.contract)});
    return;
  }
  if (!is_same_format(before.format, now.format)) {
    report.findings.push_back(
        {FindingKind::kLostKernel, fmt::format("it declared the format '{}', and now declares '{}'",
                                               brief_format(before.format), brief_format(now.format))});
    return;
  }
  if (!newly_refused.empty()) {
    report.findings.push_back(
        {FindingKind::kNewlyRefused, fmt::format("it refuses {} of the baseline's cases, such as {}",
                                                 newly_refused.size(), newly_refused.front())});
  }
  if (before.deterministic && !now.deterministic)
    report.findings.push_back({FindingKind::kLostDeterminism, "it no longer declares that it is deterministic"});
  if (declares_weaker_arithmetic(now, baseline))
    report.findings.push_back({FindingKind::kWeakerArithmetic, fmt::format("it declared '{}', and now declares '{}'",
                                                                           before.arithmetic, now.arithmetic)});
}

KernelReport lost_kernel(const KernelReport& baseline) {
  return report_without_cases(baseline.kernel,
                              {FindingKind::kLostKernel, "the baseline has it, and this run does not"});
}

}  // namespace quantcheck
