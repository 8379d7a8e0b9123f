// Between the contracts that read a layer as exllama has loaded it and its reference.
#pragma once

#include "properties/contracts/common.hpp"
#include "reference/formats/gptq/exllama.hpp"

namespace quantcheck {

std::vector<ScalarRole> exllama_loaded_scalars();
std::vector<TensorRole> exllama_loaded_tensors();  // As inputs.
std::vector<Axis> exllama_loaded_axes();
// exllama takes the group size from the shapes, so only layers where that gives the true one are valid.
bool derive_exllama_readable(Scalars& choices, const Acceptance& rules);

TensorMap exllama_tensors_of(const ScaledMatrix& layer, const Scalars& choices);
exllama::Loaded exllama_loaded_of(const Problem& problem);

}  // namespace quantcheck
