// The declarations that a kernel could make, how loose each is, and which lie one step apart.
#pragma once

#include <compare>

#include "properties/diagnosis/known_faults.hpp"

namespace quantcheck {

// The two keys between which the judge cannot choose.
constexpr const char* kAccumulatorKey = "accumulator";
constexpr const char* kReductionKey = "reduction";

struct Candidate {
  // The members are in the order in which candidates are preferred.
  int looseness = 0;
  int pairs = 0;                    // That differ from the defaults.
  std::vector<std::size_t> places;  // Of the values, among those of their keys.
  std::vector<std::string> values;  // For each key. Empty where the case's own default holds.
  std::string text;                 // Without the defaults.

  auto operator<=>(const Candidate&) const = default;
};

class Candidates {
 public:
  // `dtypes` are the types of y that the kernel takes.
  Candidates(const Contract& contract, const KernelInfo& kernel, const std::vector<Scalar>& dtypes);

  [[nodiscard]] const DeclaredKeys& keys() const { return keys_; }
  [[nodiscard]] Candidate tightest() const;
  // Those with another value for one key, and with what that value brings along. The tightest come first.
  [[nodiscard]] std::vector<Candidate> neighbours(const Candidate& candidate) const;
  // Empty if the pairs contradict the rest.
  [[nodiscard]] std::optional<Candidate> with(const Candidate& candidate, const std::string& pairs) const;
  // Whether no key of `candidate` is tighter than that of `other`.
  [[nodiscard]] bool is_as_loose(const Candidate& candidate, const Candidate& other) const;

  // A quantizer's floor may be any number, so its wrong outputs must tell which to try.
  void learn_floors(const Witness& witness);

 private:
  [[nodiscard]] Candidate made_of(std::vector<std::string> values) const;
  [[nodiscard]] int looseness_of(const Candidate& candidate, std::size_t key) const;
  [[nodiscard]] bool has_sensible_sums(const Candidate& candidate) const;
  [[nodiscard]] bool has_key(const std::string& name) const;

  const Contract* contract_;
  DeclaredKeys keys_;
  bool takes_bfloat_;
  std::vector<std::string> steps_;  // Each is some pairs.
  int learned_floors_ = 0;
  // The second is tried only beside the first. Both are empty unless the contract has both.
  std::string first_sum_key_;
  std::string second_sum_key_;
};

}  // namespace quantcheck
