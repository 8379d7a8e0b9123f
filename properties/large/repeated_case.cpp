#include "properties/large/repeated_case.hpp"

#include "properties/recipes.hpp"

namespace quantcheck {
namespace {

// In elements, or in weights where several share an element.
constexpr double kMostWithoutCopies = 0x1p19;
constexpr double kMostWithLongPeriods = 0x1p20;
constexpr double kMostGeneratedArea = 0x1p23;

constexpr Index kRowsInPeriod = 7;
constexpr Index kUnitsInPeriod = 3;

bool is_halved(const SizeRange& range, const Scalars& choices) {
  return !range.halved_by.empty() && choices.flag(range.halved_by);
}

struct SmallProblem {
  Scalars choices;
  bool only_addresses = false;
};

// The kernel never sees the small problem, so its rules do not apply.
std::optional<SmallProblem> shrink_to_period(const Contract& contract, const Scalars& whole, Index units_in_period) {
  const bool wants_copies = largest_area(contract, whole) > kMostWithoutCopies;
  SmallProblem small;
  Scalars periods;
  for (const Axis& axis : contract.axes) {
    const SizeRange& range = axis.range;
    if (range.repeats == SizeRange::kNever) continue;
    const Index size = whole.integer(axis.name);
    if (range.repeats == SizeRange::kAlways ? !wants_copies : size <= range.most_generated) continue;

    Scalars least{{axis.name, range.unit_choice.empty() ? range.unit : whole.integer(range.unit_choice)}};
    if (!range.halved_by.empty()) least[range.halved_by] = 0;
    const std::optional<Scalars> smallest = rederive(contract, {}, whole, least);
    if (!smallest) return std::nullopt;
    const Index unit = smallest->integer(axis.name);
    const Index halves = is_halved(range, whole) ? 2 : 1;
    const Index period = halves * unit * (unit == 1 ? kRowsInPeriod : units_in_period);
    if (size <= period || (halves == 2 && size / 2 % unit != 0)) continue;
    periods[axis.name] = period;
    if (range.repeats == SizeRange::kOnlyForAddresses || (range.is_padded && size % unit != 0))
      small.only_addresses = true;
  }
  const std::optional<Scalars> derived = periods.empty() ? whole : rederive(contract, {}, whole, periods);
  if (!derived) return std::nullopt;
  small.choices = *derived;
  return small;
}

std::optional<SmallProblem> small_problem_of(const Contract& contract, const Scalars& whole) {
  std::optional<SmallProblem> small = shrink_to_period(contract, whole, kUnitsInPeriod);
  if (small && largest_area(contract, small->choices) > kMostWithLongPeriods)
    small = shrink_to_period(contract, whole, 1);
  if (!small || largest_area(contract, small->choices) > kMostGeneratedArea) return std::nullopt;
  if (largest_area(contract, small->choices) > contract.most_judged_weights) small->only_addresses = true;
  return small;
}

// The axis of an input that runs along a halved size, such as the second of {"groups", "n/8"}.
int find_halved_axis(const Case& large, const TensorRole& tensor) {
  for (const Axis& axis : large.contract->axes) {
    if (!is_halved(axis.range, large.whole) || tensor.role == Role::kOutput) continue;
    const auto found = std::ranges::find_if(tensor.shape, [&](const std::string& extent) {
      return depends_on(extent, axis.name) || depends_on(extent, axis.range.padded_as);
    });
    if (found != tensor.shape.end()) return static_cast<int>(found - tensor.shape.begin());
  }
  return -1;
}

}  // namespace

double largest_area(const Contract& contract, const Scalars& choices) {
  std::vector<double> sizes{1, 1};
  for (const Axis& axis : contract.axes) {
    if (axis.range.most != 0) sizes.push_back(static_cast<double>(choices.integer(axis.name)));
  }
  std::ranges::sort(sizes, std::greater());
  return sizes[0] * sizes[1];
}

bool can_make_large_case(const Contract& contract, const Scalars& choices) {
  return small_problem_of(contract, choices).has_value();
}

Case make_large_case(const Contract& contract, const Scalars& choices, std::uint64_t seed) {
  const std::optional<SmallProblem> small = small_problem_of(contract, choices);
  if (!small) reject("the case {} is too large to generate", choices.describe());
  return {.contract = &contract,
          .problem = contract.make_problem(small->choices, seed),
          .seed = seed,
          .whole = contract.scalars_of(choices),
          .only_addresses = small->only_addresses};
}

Job make_large_job(const Case& large) {
  const Contract& contract = *large.contract;
  Job small = contract.make_job(large.problem, large.seed);
  Job job = contract.make_empty_job(large.whole);
  job.seed = large.seed;
  job.is_repeated = true;
  job.is_sample = large.is_sample;
  require(job.arguments.size() == small.arguments.size(), "the whole case and its period have different tensors");
  for (std::size_t i = 0; i < job.arguments.size(); ++i) {
    Argument& argument = job.arguments[i];
    Argument& period = small.arguments[i];
    require(period.spec.dtype == argument.spec.dtype && (period.spec.elements() != 0 || argument.spec.elements() == 0),
            "the tensor '{}' cannot be repeated to the whole case's", argument.name);
    if (argument.role == Role::kOutput && large.only_addresses) continue;
    const TensorRole& role = *std::ranges::find(contract.tensors, argument.name, &TensorRole::name);
    // Copies of a permutation are none.
    if (role.content == Content::kPermutation && argument.role == Role::kInput && period.spec != argument.spec)
      period = {.spec = argument.spec, .value = as_i32(identity_order(argument.spec.elements()))};
    argument.value = std::move(period.value);
    argument.period = period.spec.shape;
    if (argument.period != argument.spec.shape) argument.halved_axis = find_halved_axis(large, role);
    if (argument.halved_axis >= 0 && argument.period[argument.halved_axis] == argument.spec.shape[argument.halved_axis])
      argument.halved_axis = -1;
  }
  return job;
}

std::vector<TensorMap> extreme_outputs(const Case& large, const std::map<std::string, FoldedOutput>& folded) {
  std::vector<TensorMap> extremes(2);
  for (const auto& [name, output] : folded) {
    extremes[0][name] = output.lowest;
    extremes[1][name] = output.highest;
  }
  if (large.is_sample) {
    for (const auto& [name, right] : large.contract->expected(large.problem)) {
      const std::vector<Index>& places = folded.at(name).lowest_at;
      for (Index i = 0; i < right.size(); ++i) {
        if (places[i] >= 0) continue;
        for (TensorMap& outputs : extremes) outputs.at(name).set(i, right.at(i));
      }
    }
  }
  if (extremes[0] == extremes[1]) extremes.pop_back();
  return extremes;
}

std::string locate_in_whole(const Case& large, const std::map<std::string, FoldedOutput>& folded,
                            const TensorMap& wrong) {
  if (large.whole == large.problem.scalars) return {};
  const Job job = large.contract->make_empty_job(large.whole);
  for (const auto& [name, right] : large.contract->expected(large.problem)) {
    const Tensor& found = wrong.at(name);
    const FoldedOutput& output = folded.at(name);
    for (Index i = 0; i < right.size(); ++i) {
      if (found.at(i) == right.at(i)) continue;
      const Index place = found.bits_at(i) == output.lowest.bits_at(i) ? output.lowest_at[i] : output.highest_at[i];
      const TensorSpec& whole = std::ranges::find(job.arguments, name, &Argument::name)->spec;
      return fmt::format(". The case is copies of a small one, whose {0} is {1}; that {0}{2} is {0}{3} of the whole",
                         name, right.spec().describe(), right.spec().position(i), whole.position(place));
    }
  }
  return {};
}

}  // namespace quantcheck
