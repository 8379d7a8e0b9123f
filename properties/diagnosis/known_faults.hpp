// The faults that diagnosis tries. A new one is a function that lists its forms, and a line in its file's list.
#pragma once

#include "properties/diagnosis/alteration.hpp"

namespace quantcheck {

struct Witness {
  const Contract* contract;
  Problem problem;
  TensorMap outputs;  // Wrong ones.
  std::string origin;
  bool had_spoiled_rows = false;  // In `problem` they are zeros.
  TensorMap old_inputs;           // What the inputs held before the layer was prepared again.
  bool wrote_padding = false;     // That is its fault, and `outputs` no longer show it.

  [[nodiscard]] bool has(std::string_view input) const { return problem.inputs.contains(input); }
};

using Alterations = std::vector<Alteration>;

struct KnownFault {
  const char* cause;  // As reports name it.
  Alterations (*forms)(const Witness& witness);
  std::optional<Stage> stage;  // Where it can occur. Without one, it is tried on every contract.
};

// Where two reproduce the same outputs, the earlier is named.
std::vector<KnownFault> expert_faults();
std::vector<KnownFault> operand_faults();
std::vector<KnownFault> product_faults();
std::vector<KnownFault> layout_faults();
std::vector<KnownFault> packing_faults();
std::vector<KnownFault> quantizer_faults();
std::vector<KnownFault> model_faults();
std::vector<KnownFault> trellis_faults();
std::vector<KnownFault> rounding_faults();

Alterations narrow_accumulator(const Witness& witness);
Alterations sums_not_promoted(const Witness& witness);

// The contract's other values for these scalars, as if the kernel took one of them for the given one.
Alterations other_choices(const Witness& witness, std::initializer_list<std::string_view> scalars);

}  // namespace quantcheck
