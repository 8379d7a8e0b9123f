// Shrinks a failing case, and looks for its cause.
#pragma once

#include "properties/checker.hpp"

namespace quantcheck {

// The first that is no hazard, or else the first. Shrinking keeps its kind.
const Finding& main_finding(const std::vector<Finding>& findings);

struct Explainer {
  Subject* subject;
  const Contract* contract;
  const Acceptance* rules;
  const CheckOptions* options;
  const std::vector<Recipe>* drawn;  // Further witnesses come from these.

  // `failed` is the report of one case, and `how` the options that it ran with. Without a recipe it stays as large as
  // it is.
  void explain(KernelReport& failed, const Recipe* recipe, const CaseOptions& how) const;
};

}  // namespace quantcheck
