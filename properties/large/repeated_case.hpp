// A large case is copies of a small problem, side by side. So it is cheap to generate, to judge and to save at any
// size.
//
//   x: rows 0 to 6, again and again       W: columns 0 to 95, again and again       y: the small y, in both directions
//
// A period is no power of two, so an index that wraps around lands on other values. K is never repeated where it is
// summed over.
#pragma once

#include "properties/case_file.hpp"

namespace quantcheck {

// The product of the two largest sizes, which is the largest tensor.
double largest_area(const Contract& contract, const Scalars& choices);

// Whether its small problem is small enough to generate.
bool can_make_large_case(const Contract& contract, const Scalars& choices);
// Leaves the descriptions empty.
Case make_large_case(const Contract& contract, const Scalars& choices, std::uint64_t seed);
Job make_large_job(const Case& large);

// Each element's right values form one interval, so judging the extremes of its copies judges them all. Gives those
// two sets of outputs, or one if they are the same. What a sample has not written gets the reference's value.
std::vector<TensorMap> extreme_outputs(const Case& large, const std::map<std::string, FoldedOutput>& folded);
// A sentence that says where in the whole output these wrong ones lie; or nothing, if the problem is the whole.
std::string locate_in_whole(const Case& large, const std::map<std::string, FoldedOutput>& folded,
                            const TensorMap& wrong);

}  // namespace quantcheck
