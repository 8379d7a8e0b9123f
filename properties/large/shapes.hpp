// Shapes from the whole range that a kernel accepts, up to those of real models.
#pragma once

#include "properties/recipes.hpp"

namespace quantcheck {

// The product of the sizes that large cases vary, each counted as at least a small tile.
double work_of(const Contract& contract, const Scalars& choices);
double bytes_of(const Contract& contract, const Scalars& choices);  // Of all its tensors.

// Each shape gets its other choices from one of the ordinary cases.
class ShapeDrawer {
 public:
  ShapeDrawer(const Contract& contract, const Acceptance& rules, const std::vector<Recipe>& ordinary,
              std::uint64_t seed);

  // Each size alone, at so many steps in every doubling, and at its largest.
  std::vector<Recipe> ladder(int steps_per_octave);
  // Each pair of sizes at its largest, or at a little more than 2^offset_bits elements.
  std::vector<Recipe> corners(int offset_bits);
  // Sizes that a case does not name are the smallest.
  std::vector<Recipe> listed(const std::vector<Scalars>& cases);
  // Layers of real models, with few rows and with many.
  std::vector<Recipe> model_layers();
  // Every size at random on a logarithmic scale; or with `alone`, only one of them.
  std::vector<Recipe> scattered(int count, bool alone);
  // Every size is near its largest, where a workspace may outgrow 32-bit offsets.
  std::vector<Recipe> huge(int count);
  // Each has about half of its sizes and choices from the recipe, and the others from ordinary cases.
  std::vector<Recipe> siblings(const Recipe& recipe, int count);

 private:
  Index logarithmic_size(double least_log, double most_log);
  Index with_edge(Index size);
  [[nodiscard]] Scalars smallest_sizes() const;
  // Adds a recipe with these sizes, or the nearest that the kernel accepts, unless it accepts none.
  void add(const Scalars& sizes, std::vector<Recipe>& recipes, const Scalars& further = {});
  void add_with_most_groups(const Scalars& sizes, std::vector<Recipe>& recipes);

  const Contract* contract_;
  const Acceptance* rules_;
  std::vector<const Recipe*> bases_;
  std::vector<const Axis*> axes_;  // Those with a range.
  Random random_;
  std::size_t drawn_ = 0;
};

// The same recipe with another value for one size, if the kernel accepts that.
std::optional<Recipe> resized(const Contract& contract, const Acceptance& rules, const Recipe& recipe, const Axis& axis,
                              Index size);

}  // namespace quantcheck
