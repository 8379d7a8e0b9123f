#include "properties/diagnosis/diagnosis.hpp"

#include "device/steps.hpp"

namespace quantcheck {
namespace {

// A fault in part of a kernel explains the wrong elements, and not the right ones. Fewer could match by chance.
constexpr Index kLeastPartialEvidence = 24;

enum class Fit : std::uint8_t { kNone, kWrongElements, kAllElements };

struct Examined {
  const Witness* witness;
  Differences wrong;
};

Fit fit_of(const Examined& examined, const Alteration& alteration) {
  const Witness& witness = *examined.witness;
  const std::optional<Differences> left =
      compare_with_altered(*witness.contract, witness.problem, alteration, witness.outputs);
  if (!left) return Fit::kNone;
  for (const auto& [name, wrong] : examined.wrong) {
    const auto still = left->find(name);
    for (std::size_t i = 0; i < wrong.size(); ++i) {
      if (wrong[i] && (still == left->end() || still->second[i])) return Fit::kNone;
    }
  }
  return count_differences(*left) == 0 ? Fit::kAllElements : Fit::kWrongElements;
}

struct Reproduction {
  const char* cause = "";
  std::string detail;
  int cases = 0;
  int whole_cases = 0;
  Index values = 0;

  [[nodiscard]] auto strength() const { return std::pair(cases, whole_cases); }
};

// Of the forms that fit the first witness, it describes the one that fits the most others.
Reproduction try_fault(const KnownFault& fault, const std::vector<Examined>& all) {
  Reproduction result{fault.cause};
  std::vector<std::pair<std::string, int>> details;
  for (const Examined& examined : all) {
    Fit best = Fit::kNone;
    Index values_per_element = 0;
    for (const Alteration& form : fault.forms(*examined.witness)) {
      auto known = std::ranges::find(details, form.detail, &decltype(details)::value_type::first);
      const bool is_first = &examined == all.data();
      if (!is_first && best == Fit::kAllElements && known == details.end()) continue;
      const Fit fit = fit_of(examined, form);
      best = std::max(best, fit);
      if (fit != Fit::kNone) values_per_element = form.values_per_element;
      if (fit != Fit::kNone && is_first && known == details.end()) known = details.insert(known, {form.detail, 0});
      if (known != details.end()) known->second += static_cast<int>(fit);
    }
    if (details.empty()) return {};
    result.cases += best != Fit::kNone ? 1 : 0;
    result.whole_cases += best == Fit::kAllElements ? 1 : 0;
    result.values += values_per_element * count_differences(examined.wrong);
  }
  result.detail = std::ranges::max_element(details, {}, &decltype(details)::value_type::second)->first;
  const bool convinces = 2 * result.cases > std::ssize(all) &&
                         (result.whole_cases == result.cases || result.values >= kLeastPartialEvidence);
  return convinces ? result : Reproduction();
}

// Whether every wrong element still holds what it held before the kernel ran.
bool is_unwritten(const Examined& examined) {
  const Witness& witness = *examined.witness;
  return std::ranges::all_of(examined.wrong, [&](const auto& entry) {
    const Tensor& after = witness.outputs.at(entry.first);
    Tensor before = witness.has(entry.first) ? witness.problem.input(entry.first) : after;
    if (!witness.has(entry.first)) std::ranges::fill(before.bytes(), kPoisons[0]);
    for (Index i = 0; i < after.size(); ++i) {
      if (entry.second[i] && after.bits_at(i) != before.bits_at(i)) return false;
    }
    return true;
  });
}

bool leaks_between_rows(const Examined& examined) {
  const Witness& witness = *examined.witness;
  if (!witness.had_spoiled_rows) return false;
  return std::ranges::all_of(examined.wrong, [&](const auto& entry) {
    const Tensor& output = witness.outputs.at(entry.first);
    for (Index i = 0; i < output.size(); ++i) {
      if (entry.second[i] && std::isfinite(output.at(i))) return false;
    }
    return true;
  });
}

bool misses_bad_data(const Examined& examined) {
  const Witness& witness = *examined.witness;
  return witness.contract->has_status() && witness.outputs.at("status").at(0) == 0 &&
         witness.contract->expected(witness.problem).at("status").at(0) != 0;
}

Reproduction find_cause(const std::vector<Examined>& all) {
  const auto cases = static_cast<int>(all.size());
  if (std::ranges::all_of(all, is_unwritten)) return {"unwritten", "leaves those elements as it found them", cases};
  // The known faults go by what the tensors mean.
  if (all.front().witness->contract->is_own) return {};
  if (std::ranges::all_of(all, misses_bad_data))
    return {"bad_data_unreported", "leaves the status 0 whatever the data", cases};
  const std::set<Stage>& stages = all.front().witness->contract->stages;
  Reproduction best;
  for (const auto family : {expert_faults, operand_faults, product_faults, trellis_faults, layout_faults,
                            packing_faults, quantizer_faults, model_faults, rounding_faults}) {
    for (const KnownFault& fault : family()) {
      if (fault.stage && !stages.contains(*fault.stage)) continue;
      const Reproduction tried = try_fault(fault, all);
      if (tried.strength() > best.strength()) best = tried;
      if (best.whole_cases == cases) return best;
    }
  }
  if (best.cases == 0 && std::ranges::all_of(all, leaks_between_rows))
    return {"row_leak", "lets a row of NaN or infinity reach other rows", cases};
  return best;
}

// These are choices of a kernel's author as often as they are faults.
bool can_be_declared(std::string_view cause) {
  constexpr std::array<std::string_view, 5> kCauses{"other_arithmetic", "narrow_accumulator", "sums_not_promoted",
                                                    "output_truncated", "tie_rule"};
  return std::ranges::count(kCauses, cause) != 0;
}

bool fits_narrow_sums(const Examined& examined) {
  const auto narrow = [](Product& product) {
    product.arithmetic.accumulator = product.arithmetic.reduction = product.arithmetic.io;
  };
  return fit_of(examined, {.product = narrow}) != Fit::kNone;
}

}  // namespace

Diagnosis diagnose(const std::vector<Witness>& witnesses) {
  if (!witnesses.empty() && witnesses.front().wrote_padding)
    return {"padding_written", "the kernel writes where the contract has no result, as in a row of padding"};
  std::vector<Examined> all;
  for (const Witness& witness : witnesses) {
    std::optional<Differences> wrong = compare_with_altered(*witness.contract, witness.problem, {}, witness.outputs);
    if (wrong && count_differences(*wrong) != 0) all.push_back({&witness, std::move(*wrong)});
    if (all.empty()) return {};
  }

  Diagnosis diagnosis;
  if (const Reproduction found = find_cause(all); found.cases != 0) {
    diagnosis.cause = found.cause;
    diagnosis.may_be_arithmetic = can_be_declared(found.cause);
    diagnosis.explanation =
        fmt::format("a kernel that {} gives {} in {} of {} failing {}", found.detail,
                    found.whole_cases == found.cases ? "the same outputs" : "the same wrong elements", found.cases,
                    all.size(), all.size() == 1 ? "case" : "cases");
  }
  if (!is_judged_by_element(*all[0].witness->contract)) return diagnosis;
  const Examined& clearest =
      *std::ranges::max_element(all, {}, [](const Examined& examined) { return count_differences(examined.wrong); });
  const auto& [name, wrong] = *std::ranges::max_element(
      clearest.wrong, {}, [](const auto& entry) { return std::ranges::count(entry.second, true); });
  const Tensor& tensor = clearest.witness->outputs.at(name);
  diagnosis.pattern = fmt::format("in {}, {}, {}", name, tensor.spec().describe(), describe_pattern(tensor, wrong));
  if (diagnosis.cause.empty() && std::ranges::all_of(all, fits_narrow_sums)) {
    diagnosis.pattern += "; no error is larger than 16-bit sums could make it";
    diagnosis.may_be_arithmetic = true;
  }
  diagnosis.pattern_case = clearest.witness->origin;
  diagnosis.map = map_errors(name, tensor, wrong);
  return diagnosis;
}

void drop_cause_that_a_race_explains(Diagnosis& diagnosis, const std::vector<Finding>& findings) {
  if (diagnosis.cause != "tail_dropped" || !has_kind(findings, FindingKind::kGlobalRace)) return;
  diagnosis.cause.clear();
  diagnosis.explanation.clear();
}

}  // namespace quantcheck
