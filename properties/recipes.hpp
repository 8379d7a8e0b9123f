// RapidCheck draws and shrinks small recipes, which a contract then expands into tensors.
#pragma once

#include <functional>

#include "properties/contract.hpp"

namespace quantcheck {

enum class Level : std::uint8_t { kQuick, kDeep };

// How a case is run. The generator and the kernel never see it.
struct RunPlan {
  bool is_large = false;  // Its tensors are copies of a small problem's (large/repeated_case.hpp).
  bool on_full_card = false;
  Sequence sequence = Sequence::kNone;
  std::vector<Index> other_rows;  // The m of each further call.

  // As a report holds it, among the choices.
  [[nodiscard]] Scalars written() const;
  bool operator==(const RunPlan&) const = default;
};

struct Recipe {
  Scalars choices;  // A value from each axis, and what the contract derives from them.
  std::uint64_t seed = 0;
  RunPlan plan;

  // Walks to a simpler recipe for as long as one `fails`, which it asks at most `most_runs` times.
  std::function<void(const std::function<bool(const Recipe&)>& fails, int most_runs)> shrink;

  // Its choices and its plan in one, as reports and a case's origin have them, and the way back.
  [[nodiscard]] Scalars written() const;
  static Recipe read(Scalars written, std::uint64_t seed);
};

// A recipe's choices with some of them replaced, and the rest derived again. Empty if the kernel accepts no such case.
std::optional<Scalars> rederive(const Contract& contract, const Acceptance& rules, Scalars choices,
                                const Scalars& changes);

// Every accepted value of every axis occurs, and as many pairs of values as the level's number of cases allows.
// `fixed` replaces the values of the axes that it names. Empty if the rules leave no case.
std::vector<Recipe> draw_recipes(const Contract& contract, const Acceptance& rules, Level level, std::uint64_t seed,
                                 const Scalars& fixed = {});

}  // namespace quantcheck
