// Rows of NaN or infinity among the activations, as an engine's padding rows may be. Their own results are free, but
// they must not reach any other row's.
#pragma once

#include "properties/contract.hpp"

namespace quantcheck {

// The choice that asks for them: "nan" or "infinity".
constexpr const char* kSpoiledRows = "spoiled_rows";

// Spoils about a third of the rows, and leaves at least one as it is.
void spoil_rows(Tensor& activations, const std::string& kind, Random& random);

bool has_spoiled_rows(const Contract& contract, const Problem& problem);
// Makes those rows of the activations zeros, and gives them the reference's results.
void mend_spoiled_rows(const Contract& contract, Problem& problem, TensorMap& outputs);
Certainty judge_other_rows(const Contract& contract, Problem problem, TensorMap outputs);

}  // namespace quantcheck
