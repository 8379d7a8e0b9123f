// The three ways in which a grouped product is told the expert of each row (docs/experts.md).
#pragma once

#include "properties/contract.hpp"

namespace quantcheck {

// In the place of a row's expert.
constexpr int kAbsentRow = -1;   // Its expert is another rank's, so it must be 0.
constexpr int kDroppedRow = -2;  // Its route is in no block, so it must not be written.
constexpr int kPaddingRow = -3;  // It may hold anything.

// A choice: only the last few rows have an expert.
constexpr const char* kOnlyLastRows = "only_last_rows";

std::vector<ScalarRole> layout_scalars();
std::vector<TensorRole> layout_tensors();
std::vector<Axis> layout_axes();

// Rounds m up to what the layout needs, and derives its other scalars.
void derive_layout(Scalars& choices, const Acceptance& rules);
TensorMap draw_layout(Data& data);
// For each row of y. Throws an InputError for lists that contradict themselves.
Indices read_layout(const Scalars& scalars, const TensorMap& inputs);

}  // namespace quantcheck
