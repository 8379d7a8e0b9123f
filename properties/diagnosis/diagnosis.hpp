// Says why outputs are wrong, by trying known faults until one gives the same outputs.
#pragma once

#include "device/finding.hpp"
#include "properties/diagnosis/known_faults.hpp"
#include "properties/diagnosis/pattern.hpp"

namespace quantcheck {

struct Diagnosis {
  // Both are empty unless a known fault has reproduced the first witness, and most of all of them.
  std::string cause;
  std::string explanation;
  // Of the witness with the most wrong elements. Empty where the judge does not go element by element.
  std::string pattern;
  std::string pattern_case;  // Its summary.
  ErrorMap map;
  bool may_be_arithmetic = false;  // The kernel may be right under another declaration.
};

constexpr std::size_t kMostWitnesses = 6;

// Several witnesses rule out a fault that fits one small case by chance.
Diagnosis diagnose(const std::vector<Witness>& witnesses);

// Blocks that race for a sum lose a slice's share of it. That looks like a dropped end of K, and is mended elsewhere.
void drop_cause_that_a_race_explains(Diagnosis& diagnosis, const std::vector<Finding>& findings);

}  // namespace quantcheck
