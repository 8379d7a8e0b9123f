// RapidCheck draws and shrinks small recipes, which a contract then expands into tensors.
#pragma once

#include <functional>

#include "properties/contract.hpp"

namespace quantcheck {

enum class Level : std::uint8_t { kQuick, kDeep };

struct Recipe {
  Scalars choices;  // A value from each axis, and what the contract derives from them.
  std::uint64_t seed = 0;

  // Walks to a simpler recipe for as long as one `fails`, which it asks at most `most_runs` times.
  std::function<void(const std::function<bool(const Recipe&)>& fails, int most_runs)> shrink;
};

// A recipe's choices with some of them replaced, and the rest derived again. Empty if the kernel accepts no such case.
std::optional<Scalars> rederive(const Contract& contract, const Acceptance& rules, Scalars choices,
                                const Scalars& changes);

// Every accepted value of every axis occurs, and as many pairs of values as the level's number of cases allows.
// `fixed` replaces the values of the axes that it names. Empty if the rules leave no case.
std::vector<Recipe> draw_recipes(const Contract& contract, const Acceptance& rules, Level level, std::uint64_t seed,
                                 const Scalars& fixed = {});

}  // namespace quantcheck
