#include "properties/large/shapes.hpp"

#include <bit>

#include "device/guarded_buffer.hpp"
#include "properties/case_plan.hpp"
#include "properties/large/repeated_case.hpp"

namespace quantcheck {
namespace {

// The simulated card has 32 GiB, and a kernel needs some of its own.
constexpr double kMostTensorBytes = 0x1.2p34;

// The K and N of linear layers: of Llama 3 8B and 70B, of Qwen2.5 7B, and two vocabularies.
constexpr auto kModelLayers = std::to_array<std::pair<Index, Index>>({{4096, 6144},
                                                                      {4096, 4096},
                                                                      {4096, 28672},
                                                                      {14336, 4096},
                                                                      {8192, 10240},
                                                                      {8192, 8192},
                                                                      {8192, 57344},
                                                                      {28672, 8192},
                                                                      {3584, 37888},
                                                                      {18944, 3584},
                                                                      {4096, 128256},
                                                                      {3584, 152064}});
constexpr std::array<Index, 6> kRowsInServing{1, 16, 50, 128, 1000, 4096};

// What makes a case of any size plain.
Scalars plain_choices(const Scalars& base) {
  Scalars plain{{"keep_shape", 1}, {"rows", "given"}, {"batch", 1}, {"past", 0}};
  std::erase_if(plain, [&](const auto& choice) { return !base.contains(choice.first); });
  return plain;
}

// Halves of whole tiles can be repeated in every format.
Index fit_size(const Acceptance& rules, const Axis& axis, const Scalars& choices, Index size) {
  constexpr Index kTwoTiles = 256;
  const bool is_halved = !axis.range.halved_by.empty() && choices.flag(axis.range.halved_by);
  if (is_halved && size > kTwoTiles) size = round_up(size, kTwoTiles);
  return rules.nearest(axis.name, size);
}

// A layout may follow from a size before that is rounded. The small problem is derived from the rounded one, so the
// whole must be too.
std::optional<Scalars> settle(const Contract& contract, const Acceptance& rules, const Scalars& base,
                              const Scalars& changes) {
  const std::optional<Scalars> rounded = rederive(contract, rules, base, changes);
  return rounded ? rederive(contract, rules, *rounded, {}) : std::nullopt;
}

}  // namespace

double work_of(const Contract& contract, const Scalars& choices) {
  constexpr Index kLeastTile = 8;
  double work = 1;
  for (const Axis& axis : contract.axes) {
    if (axis.range.most != 0) work *= static_cast<double>(std::max(kLeastTile, choices.integer(axis.name)));
  }
  return work;
}

double bytes_of(const Contract& contract, const Scalars& choices) {
  double bytes = 0;
  for (const Argument& argument : contract.make_empty_job(choices).arguments)
    bytes += static_cast<double>(extent_in_bytes(argument));
  return bytes;
}

ShapeDrawer::ShapeDrawer(const Contract& contract, const Acceptance& rules, const std::vector<Recipe>& ordinary,
                         std::uint64_t seed)
    : contract_(&contract), rules_(&rules), random_(seed) {
  for (const Recipe& recipe : ordinary) {
    if (is_plain(contract, recipe.choices)) bases_.push_back(&recipe);
  }
  for (const Axis& axis : contract.axes) {
    if (axis.range.most != 0 && !bases_.empty()) axes_.push_back(&axis);
  }
}

// A whole power of two times a fraction, as the maths library may differ between machines.
Index ShapeDrawer::logarithmic_size(double least_log, double most_log) {
  const double log = least_log + (most_log - least_log) * random_.uniform();
  return static_cast<Index>(std::ldexp(1 + log - std::floor(log), static_cast<int>(log)));
}

// Launchers branch at round sizes and just past them, and kernels at ragged ones.
Index ShapeDrawer::with_edge(Index size) {
  constexpr int kMostSignificantBits = 4;
  if (random_.one_in(3)) return size;
  const int bits = 1 + random_.below(kMostSignificantBits);
  const int dropped = std::max(0, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size))) - bits);
  const Index round = (size >> dropped) << dropped;
  return random_.one_in(3) ? round + 1 : round;
}

// A few rows, so that they differ.
Scalars ShapeDrawer::smallest_sizes() const {
  constexpr Index kFew = 3;
  Scalars sizes;
  for (const Axis* axis : axes_) sizes[axis->name] = std::max(kFew, axis->range.unit);
  return sizes;
}

void ShapeDrawer::add(const Scalars& sizes, std::vector<Recipe>& recipes, const Scalars& further) {
  constexpr int kTries = 4;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Recipe& ordinary = *bases_[random_.below(std::ssize(bases_))];
    const Scalars& base = ordinary.choices;
    Scalars changes = plain_choices(base);
    for (const Axis* axis : axes_)
      changes[axis->name] = fit_size(*rules_, *axis, base, std::min(sizes.integer(axis->name), axis->range.most));
    for (const auto& [name, value] : further) {
      const auto axis = std::ranges::find(contract_->axes, name, &Axis::name);
      // A value below 1, such as the group size -1, is a choice.
      const bool is_size = axis != contract_->axes.end() && axis->kind == Axis::kSize && std::get<Index>(value) > 0;
      changes[name] = is_size ? Scalar(fit_size(*rules_, *axis, base, std::get<Index>(value))) : value;
    }
    if (std::ranges::any_of(axes_, [&](const Axis* axis) { return changes.integer(axis->name) <= 0; })) return;
    const std::vector<Scalars>& turns = contract_->large_choices;
    if (!turns.empty()) changes.insert(turns[drawn_ % turns.size()].begin(), turns[drawn_ % turns.size()].end());

    const std::optional<Scalars> choices = settle(*contract_, *rules_, base, changes);
    if (!choices || bytes_of(*contract_, *choices) > kMostTensorBytes) continue;
    ++drawn_;
    recipes.push_back({*choices, random_.next(), {.is_large = true, .on_full_card = ordinary.plan.on_full_card}});
    return;
  }
}

// The number of groups is a size too, and only the smallest groups make it large.
void ShapeDrawer::add_with_most_groups(const Scalars& sizes, std::vector<Recipe>& recipes) {
  constexpr int kCandidates = 24;
  const ScalarRole* groups = contract_->scalar_for(Purpose::kGroupCount);
  if (groups == nullptr) return;
  std::vector<Recipe> candidates;
  for (int i = 0; i < kCandidates; ++i) add(sizes, candidates);
  const auto groups_of = [&](const Recipe& recipe) { return recipe.choices.integer(groups->name); };
  if (!candidates.empty()) recipes.push_back(std::ranges::max(candidates, {}, groups_of));
}

std::vector<Recipe> ShapeDrawer::ladder(int steps_per_octave) {
  constexpr double kFirstLog = 7;  // Ordinary cases have the sizes below.
  std::vector<Recipe> recipes;
  for (const Axis* axis : axes_) {
    const Index most = rules_->nearest(axis->name, axis->range.most);
    const double step = 1.0 / steps_per_octave;
    Scalars sizes = smallest_sizes();
    for (int i = 0; std::ldexp(1.0, static_cast<int>(kFirstLog + i * step)) < static_cast<double>(most); ++i) {
      const Index size = logarithmic_size(kFirstLog + i * step, kFirstLog + (i + 1) * step);
      sizes[axis->name] = i % 2 == 0 ? size | 1 : with_edge(size);
      if (sizes.integer(axis->name) < most) add(sizes, recipes);
    }
    sizes[axis->name] = most;
    add(sizes, recipes);
    if (axis->name == "k") add_with_most_groups(sizes, recipes);
  }
  return recipes;
}

std::vector<Recipe> ShapeDrawer::corners(int offset_bits) {
  const double wanted = std::ldexp(0x1.1p0, offset_bits);
  std::vector<Recipe> recipes;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    for (std::size_t j = i + 1; j < axes_.size(); ++j) {
      // A size that cannot be repeated gives way first.
      const auto [full, other] =
          axes_[i]->range.repeats == SizeRange::kNever ? std::pair(axes_[j], axes_[i]) : std::pair(axes_[i], axes_[j]);
      Scalars sizes = smallest_sizes();
      const Index most = rules_->nearest(full->name, full->range.most);
      sizes[full->name] = most;
      // Where that is too many bytes for the card, half as much must do.
      const std::size_t before = recipes.size();
      for (const double elements : {wanted, wanted / 2}) {
        const auto enough = static_cast<Index>(elements / static_cast<double>(std::max<Index>(1, most)));
        sizes[other->name] = std::min(enough, other->range.most) - 1;
        if (recipes.size() == before) add(sizes, recipes);
      }
    }
  }
  return recipes;
}

std::vector<Recipe> ShapeDrawer::listed(const std::vector<Scalars>& cases) {
  std::vector<Recipe> recipes;
  for (const Scalars& choices : cases) {
    if (!axes_.empty()) add(smallest_sizes(), recipes, choices);
  }
  return recipes;
}

std::vector<Recipe> ShapeDrawer::model_layers() {
  std::vector<Recipe> recipes;
  Scalars sizes = smallest_sizes();
  if (!sizes.contains("k")) return recipes;
  for (const auto& [k, n] : kModelLayers) {
    sizes["k"] = k;
    sizes["n"] = n;
    for (const Index rows : kRowsInServing) {
      if (rows != kRowsInServing.front() && !contract_->has_rows()) break;
      if (contract_->has_rows()) sizes["m"] = rows;
      add(sizes, recipes);
    }
  }
  return recipes;
}

std::vector<Recipe> ShapeDrawer::scattered(int count, bool alone) {
  constexpr double kSmallLog = 9;
  std::vector<Recipe> recipes;
  for (int i = 0; i < count && !axes_.empty(); ++i) {
    const Axis* lone = axes_[random_.below(std::ssize(axes_))];
    Scalars sizes;
    for (const Axis* axis : axes_) {
      const auto most = static_cast<std::uint64_t>(std::max<Index>(1, rules_->nearest(axis->name, axis->range.most)));
      const auto most_log = static_cast<double>(std::bit_width(most));
      const auto least_log = static_cast<double>(std::bit_width(static_cast<std::uint64_t>(axis->range.unit)) - 1);
      const bool stays_small = alone && axis != lone;
      sizes[axis->name] = with_edge(
          logarithmic_size(std::min(least_log, most_log - 1), stays_small ? std::min(kSmallLog, most_log) : most_log));
    }
    add(sizes, recipes);
  }
  return recipes;
}

std::vector<Recipe> ShapeDrawer::huge(int count) {
  constexpr double kOctaves = 6;
  std::vector<Recipe> recipes;
  for (int i = 0; i < count && !axes_.empty(); ++i) {
    Scalars sizes;
    for (const Axis* axis : axes_) {
      const auto most = static_cast<std::uint64_t>(std::max<Index>(1, rules_->nearest(axis->name, axis->range.most)));
      const auto most_log = static_cast<double>(std::bit_width(most));
      sizes[axis->name] = logarithmic_size(std::max(0.0, most_log - kOctaves), most_log);
    }
    add(sizes, recipes);
  }
  return recipes;
}

std::vector<Recipe> ShapeDrawer::siblings(const Recipe& recipe, int count) {
  const Scalars plain = plain_choices(recipe.choices);
  std::vector<Recipe> recipes;
  for (int i = 0; i < count && !axes_.empty(); ++i) {
    Scalars sizes = bases_[random_.below(std::ssize(bases_))]->choices;
    Scalars kept;
    for (const Axis& axis : contract_->axes) {
      if (plain.contains(axis.name) || random_.one_in(2)) continue;
      (axis.range.most != 0 ? sizes : kept)[axis.name] = recipe.choices.at(axis.name);
    }
    add(sizes, recipes, kept);
  }
  return recipes;
}

std::optional<Recipe> resized(const Contract& contract, const Acceptance& rules, const Recipe& recipe, const Axis& axis,
                              Index size) {
  size = fit_size(rules, axis, recipe.choices, size);
  if (size <= 0) return std::nullopt;
  const std::optional<Scalars> choices = settle(contract, rules, recipe.choices, {{axis.name, size}});
  if (!choices || !can_make_large_case(contract, *choices)) return std::nullopt;
  return Recipe{*choices, recipe.seed, recipe.plan};
}

}  // namespace quantcheck
