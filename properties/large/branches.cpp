#include "properties/large/branches.hpp"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <set>

#include "properties/large/repeated_case.hpp"
#include "properties/large/shapes.hpp"

namespace quantcheck {
namespace {

struct Trait {
  enum Kind : std::uint8_t {
    kFailure,
    kFunction,
    kHugeWorkspace,
    kHugeLayer,
    kFunctionSet,
    kBlock,
    kCover,
    kSharedMemory,
    kLaunches
  };

  Kind kind;
  std::string subject;  // Traits of one kind and subject are alternatives.
  Index value = 0;

  auto operator<=>(const Trait&) const = default;
};

// The classes end at 1, 1.5, 2, 3, 4, 6 and so on. A grid of ceil(size / tile) blocks then has one class for each usual
// tile, and a few below it, while one that is too small for its tile has a class of its own.
Index class_of(double ratio) {
  int exponent = 0;
  const double fraction = std::frexp(ratio, &exponent);
  if (fraction == 0.5) return Index{2} * exponent - 2;
  return Index{2} * exponent - (fraction <= 0.75 ? 1 : 0);
}

// A grid's axis follows some of the problem's sizes, or none. These are the bits of a subset of them.
class CoverFit {
 public:
  CoverFit(const Contract& contract, const std::vector<SurveyedShape>& shapes) {
    for (const Axis& axis : contract.axes) {
      if (axis.range.most != 0) sizes_.push_back(axis.name);
    }
    std::map<std::string, std::vector<std::set<Index>>> classes;  // For each subset.
    for (const SurveyedShape& shape : shapes) {
      for_each_grid_axis(shape.run, [&](const std::string& subject, Index blocks) {
        std::vector<std::set<Index>>& by_subset = classes[subject];
        by_subset.resize(std::size_t{1} << sizes_.size());
        for (std::size_t subset = 0; subset < by_subset.size(); ++subset)
          by_subset[subset].insert(classify(shape, subset, blocks));
      });
    }
    // The right subset is the one that leaves the fewest classes.
    for (const auto& [subject, by_subset] : classes)
      subsets_[subject] = std::ranges::min_element(by_subset, {}, &std::set<Index>::size) - by_subset.begin();
  }

  void add_traits(const SurveyedShape& shape, std::vector<Trait>& traits) const {
    for_each_grid_axis(shape.run, [&](const std::string& subject, Index blocks) {
      traits.push_back({Trait::kCover, subject, classify(shape, subsets_.at(subject), blocks)});
    });
  }

 private:
  // One block says nothing about a tile.
  template <class Visit>
  static void for_each_grid_axis(const DryRun& run, Visit visit) {
    for (const LaunchRecord& launch : run.launches) {
      for (std::size_t axis = 0; axis < launch.grid.size(); ++axis) {
        if (launch.grid[axis] > 1) visit(launch.function + "xyz"[axis], launch.grid[axis]);
      }
    }
  }

  [[nodiscard]] Index classify(const SurveyedShape& shape, std::size_t subset, Index blocks) const {
    double covered = 1;
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      if ((subset >> i & 1) != 0)
        covered *= static_cast<double>(std::max<Index>(1, shape.recipe.choices.integer(sizes_[i])));
    }
    return class_of(covered / static_cast<double>(blocks));
  }

  std::vector<std::string> sizes_;
  std::map<std::string, std::size_t> subsets_;
};

// A signed 32-bit offset turns negative between 2^31 and 2^32 elements; further on it may land in bounds again. So a
// buffer is wanted with about 2^32 elements of 1, 2 and 4 bytes: this gives 32, 33 or 34 for those, and otherwise 0.
Index offset_bits(Index bytes) {
  constexpr int kFewest = 32;
  constexpr int kMost = 34;
  // With an eighth to spare, since the last term of an offset is less than the whole.
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(bytes - bytes / 8)));
  return bits >= kFewest && bits <= kMost ? bits : 0;
}

std::vector<Trait> traits_of(const SurveyedShape& shape, const CoverFit& cover) {
  const DryRun& run = shape.run;
  if (run.result == DryRun::kFailed) return {{Trait::kFailure, name_of(run.failure)}};
  if (run.result != DryRun::kLaunched) return {};

  std::vector<Trait> traits;
  std::set<std::string> functions;
  for (const LaunchRecord& launch : run.launches) {
    functions.insert(launch.function);
    traits.push_back({Trait::kFunction, launch.function});
    traits.push_back({Trait::kBlock, launch.function, launch.block[0] * launch.block[1] * launch.block[2]});
    traits.push_back({Trait::kSharedMemory, launch.function, class_of(static_cast<double>(launch.shared_bytes + 1))});
  }
  traits.push_back({Trait::kFunctionSet, fmt::format("{}", fmt::join(functions, " "))});
  traits.push_back({Trait::kLaunches, "", class_of(static_cast<double>(run.launch_count + 1))});
  cover.add_traits(shape, traits);
  // Each axis of a grid may add a term to an offset, as the slice of K does.
  std::string long_axes;
  for (const LaunchRecord& launch : run.launches) {
    for (std::size_t axis = 0; axis < launch.grid.size(); ++axis) {
      if (launch.grid[axis] > 1 && long_axes.find("xyz"[axis]) == std::string::npos) long_axes += "xyz"[axis];
    }
  }
  if (const Index bits = offset_bits(run.workspace_bytes)) traits.push_back({Trait::kHugeWorkspace, long_axes, bits});
  if (const Index bits = offset_bits(run.prepared_bytes)) traits.push_back({Trait::kHugeLayer, long_axes, bits});
  return traits;
}

}  // namespace

std::vector<Branch> pick_branches(const Contract& contract, const std::vector<SurveyedShape>& shapes,
                                  std::size_t most_others) {
  const CoverFit cover(contract, shapes);
  std::vector<std::vector<Trait>> traits;
  std::vector<double> work;
  std::set<Trait> covered;
  std::map<Trait, std::vector<std::size_t>> holders;
  for (const SurveyedShape& shape : shapes) {
    for (const Trait& trait : traits.emplace_back(traits_of(shape, cover))) holders[trait].push_back(work.size());
    if (shape.is_judged) covered.insert(traits.back().begin(), traits.back().end());
    work.push_back(work_of(contract, shape.recipe.choices));
  }

  // Among few alternatives, each is a decision of the launcher's. Many are the steps of some formula.
  std::map<std::pair<Trait::Kind, std::string>, int> alternatives;
  std::vector<const Trait*> wanted;
  for (auto& [trait, indices] : holders) {
    ++alternatives[{trait.kind, trait.subject}];
    // The cheapest shape stands for a branch, and the largest for a huge buffer.
    std::ranges::stable_sort(indices, {}, [&, kind = trait.kind](std::size_t index) {
      if (kind == Trait::kHugeWorkspace) return -static_cast<double>(shapes[index].run.workspace_bytes);
      if (kind == Trait::kHugeLayer) return -static_cast<double>(shapes[index].run.prepared_bytes);
      return work[index];
    });
    wanted.push_back(&trait);
  }
  const auto is_vital = [](const Trait& trait) { return trait.kind <= Trait::kHugeLayer; };
  std::ranges::stable_sort(wanted, {}, [&](const Trait* trait) {
    if (is_vital(*trait)) return std::tuple(-1, static_cast<int>(trait->kind), 0.0);
    return std::tuple(0, alternatives.at({trait->kind, trait->subject}), work[holders.at(*trait).front()]);
  });

  std::vector<Branch> branches;
  std::size_t others = 0;
  for (const Trait* trait : wanted) {
    const bool wants_largest = trait->kind == Trait::kHugeWorkspace || trait->kind == Trait::kHugeLayer;
    if ((covered.contains(*trait) && !wants_largest) || (!is_vital(*trait) && others == most_others)) continue;
    const std::vector<std::size_t>& indices = holders.at(*trait);
    const auto cheapest = std::ranges::find_if(
        indices, [&](std::size_t index) { return can_make_large_case(contract, shapes[index].recipe.choices); });
    if (cheapest == indices.end()) continue;
    branches.push_back({&shapes[*cheapest], trait->kind == Trait::kFunction});
    covered.insert(traits[*cheapest].begin(), traits[*cheapest].end());
    others += is_vital(*trait) ? 0 : 1;
  }
  return branches;
}

}  // namespace quantcheck
