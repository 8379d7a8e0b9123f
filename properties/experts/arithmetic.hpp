// The keys that experts add to a format's arithmetic (docs/experts.md).
#pragma once

#include "properties/contract.hpp"

namespace quantcheck {

enum class ExpertOperation : std::uint8_t { kProduct, kLayer };

// The dense product's keys, and those.
DeclaredKeys with_expert_keys(DeclaredKeys dense, ExpertOperation operation);

// Without those keys, for the dense product.
std::string dense_declaration(const std::string& declaration, ExpertOperation operation);
// Sets them in the arithmetic of that product. Throws an InputError that names a bad pair.
void apply_expert_keys(const std::string& declaration, ExpertOperation operation, Arithmetic& arithmetic);

// Parses a whole declaration.
std::function<Arithmetic(const std::string&, DType)> expert_arithmetic(const ProductAbilities& dense,
                                                                       ExpertOperation operation);

}  // namespace quantcheck
