// Many kernels repack the codes of a layer, and leave its scales and zero points to a few lines of Python. Such a
// kernel has the rule weights_only=1, and the contract then has no other output.
#pragma once

#include "properties/contract.hpp"

namespace quantcheck {

constexpr const char* kWeightsOnly = "weights_only";

// `weights` names the output that stays, beside any status.
Contract with_weights_only(Contract contract, const std::string& weights);
// Adds a flag that has its usual value, unless a kernel's rules refuse that. So it changes no other kernel's cases.
Contract with_optional_flag(Contract contract, const std::string& name, bool usual, const std::string& meaning);

bool is_weights_only(const Scalars& scalars);
// The outputs that such a case lacks, as words for a report.
std::string outputs_beside_weights(const Contract& contract);
// A sentence to add to a failure if the kernel has left one of those wholly unwritten, and otherwise nothing.
std::string suggest_weights_only(const Contract& contract, const TensorMap& outputs);

}  // namespace quantcheck
