// A contract that a user writes in Python (docs/own-operations.md). Its tensors may differ from case to case, so each
// problem describes itself. Beside the kernel's inputs it holds, for each output NAME:
//
//   right:NAME            One right answer, with the output's type and shape.
//   low:NAME, high:NAME   The bounds, if any value between them is right.
//   marks:NAME            A Mark for each element, unless all are judged. The tensors above have zeros at the others.
//
// So a saved case is judged without the code that made it. An output with an input's name is changed in place.
#pragma once

#include "properties/contract.hpp"

namespace quantcheck {

// It can judge, and has neither axes nor a generator. Equal names give the same object, which lives as long as the
// program.
const Contract& find_own_contract(const std::string& name);

// Throws an InputError unless the problem has the form above.
void validate_own_problem(const Problem& problem);
// The kernel is given the marks, and no answer.
Job make_own_job(const Problem& problem, std::uint64_t seed);
// For each of these outputs, whether each element is wrong.
std::map<std::string, std::vector<bool>> find_wrong_elements(const Problem& problem, const TensorMap& outputs);

}  // namespace quantcheck
