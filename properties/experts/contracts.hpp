// The contracts of experts (docs/experts.md). A route is one token's choice of one expert.
#pragma once

#include <memory>

#include "properties/contract.hpp"

namespace quantcheck {

using DenseProduct = std::shared_ptr<const Contract>;

// The product of one expert in a declared format. Throws an InputError that lists the formats.
DenseProduct dense_product_for(const std::string& format);

Contract align_contract();
Contract grouped_product(const DenseProduct& dense);
Contract expert_layer(const DenseProduct& dense);

// A choice, which `derive` takes out again: it may lower the numbers of experts and routes, though the shape is kept.
constexpr const char* kMayLimit = "may_limit";
// A choice: it must not lower them, whatever the case costs.
constexpr const char* kManyExperts = "many_experts";
// Whether those choices, or the lack of keep_shape, allow it.
bool take_leave_to_limit(Scalars& choices);

// The largest sizes of real experts: Mixtral 8x22B's gate and up together, and its down projection.
constexpr Index kMostExpertColumns = 32768;
constexpr Index kMostExpertChannels = 16384;

}  // namespace quantcheck
