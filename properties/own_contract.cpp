#include "properties/own_contract.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

constexpr const char* kRightPrefix = "right:";
constexpr const char* kLowPrefix = "low:";
constexpr const char* kHighPrefix = "high:";
constexpr const char* kMarksPrefix = "marks:";

// By their names without it.
std::map<std::string, const Tensor*> tensors_with_prefix(const Problem& problem, std::string_view prefix) {
  std::map<std::string, const Tensor*> found;
  for (const auto& [name, tensor] : problem.inputs) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = &tensor;
  }
  return found;
}

// A double does not hold every 64-bit integer.
long double exact_element(const Tensor& tensor, Index element) {
  if (tensor.dtype() == DType::kI64) return static_cast<std::int64_t>(tensor.bits_at(element));
  if (tensor.dtype() == DType::kU64) return tensor.bits_at(element);
  return tensor.at(element);
}

std::string print_element(const Tensor& tensor, Index element) {
  if (is_floating(tensor.dtype())) return fmt::format("{}", tensor.at(element));
  return fmt::format("{:.0f}", exact_element(tensor, element));
}

struct OutputBounds {
  const Tensor* low;
  const Tensor* high;
};

OutputBounds bounds_of_output(const Problem& problem, const std::string& name) {
  if (problem.inputs.contains(kLowPrefix + name))
    return {&problem.input(kLowPrefix + name), &problem.input(kHighPrefix + name)};
  const Tensor& right = problem.input(kRightPrefix + name);
  return {&right, &right};
}

std::string describe_bounds(const OutputBounds& bounds, Index element) {
  if (std::isnan(bounds.low->at(element)) || std::isnan(bounds.high->at(element)))
    return "the reference gives NaN, which nothing matches unless the element is marked as free";
  const std::string low = print_element(*bounds.low, element);
  if (exact_element(*bounds.low, element) == exact_element(*bounds.high, element)) return "should be " + low;
  return fmt::format("should be between {} and {}", low, print_element(*bounds.high, element));
}

// It judges the outputs that it is given, so a decoy can be a single one.
Certainty judge_own_outputs(const Problem& problem, const TensorMap& outputs) {
  Certainty certainty;
  for (const auto& [name, wrong] : find_wrong_elements(problem, outputs)) {
    const Tensor& output = outputs.at(name);
    const OutputBounds bounds = bounds_of_output(problem, name);
    const Index first = std::ranges::find(wrong, true) - wrong.begin();
    if (first != output.size()) {
      throw Mismatch(fmt::format("{}{} is {}, and {}; {} of {} elements are wrong", name, output.spec().position(first),
                                 print_element(output, first), describe_bounds(bounds, first),
                                 std::ranges::count(wrong, true), output.size()));
    }
    const auto marks = problem.inputs.find(kMarksPrefix + name);
    for (Index i = 0; i < output.size(); ++i) {
      if (marks != problem.inputs.end() && static_cast<Mark>(marks->second.bits_at(i)) != Mark::kJudged) continue;
      ++certainty.judged;
      if (bounds.low != bounds.high && exact_element(*bounds.low, i) != exact_element(*bounds.high, i))
        ++certainty.undecided;
    }
  }
  return certainty;
}

TensorMap read_right_outputs(const Problem& problem) {
  TensorMap outputs;
  for (const auto& [name, right] : tensors_with_prefix(problem, kRightPrefix)) outputs[name] = *right;
  return outputs;
}

Marks read_own_marks(const Problem& problem) {
  Marks marks;
  for (const auto& [name, tensor] : tensors_with_prefix(problem, kMarksPrefix)) {
    std::vector<Mark>& of_output = marks[name];
    for (const std::byte mark : tensor->bytes()) of_output.push_back(static_cast<Mark>(mark));
  }
  return marks;
}

// Each output must be able to fail by itself.
std::vector<Decoy> zeros_in_each_output(const Problem& problem, Random& /*random*/) {
  std::vector<Decoy> decoys;
  for (const auto& [name, right] : tensors_with_prefix(problem, kRightPrefix))
    decoys.push_back({fmt::format("zeros in its output '{}'", name), {{name, Tensor(right->spec())}}});
  return decoys;
}

}  // namespace

const Contract& find_own_contract(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, Contract> made;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = made.try_emplace(name);
  Contract& contract = entry->second;
  if (!is_new) return contract;
  contract.name = name;
  contract.is_own = true;
  contract.derive = [](Scalars& /*choices*/, const Acceptance& /*rules*/) { return true; };
  contract.reference = read_right_outputs;
  contract.judge = judge_own_outputs;
  contract.marks = read_own_marks;
  contract.decoys = zeros_in_each_output;
  return contract;
}

void validate_own_problem(const Problem& problem) {
  const auto outputs = tensors_with_prefix(problem, kRightPrefix);
  require(!outputs.empty(), "the case has no output");
  for (const auto& [name, right] : outputs) {
    const auto input = problem.inputs.find(name);
    if (input != problem.inputs.end() && input->second.spec() != right->spec())
      reject("the output '{}' has an input's name, and so replaces it in place; but it is {}, and that input is {}",
             name, right->spec().describe(), input->second.spec().describe());
  }
  for (const char* prefix : {kLowPrefix, kHighPrefix, kMarksPrefix}) {
    for (const auto& [name, tensor] : tensors_with_prefix(problem, prefix))
      require(outputs.contains(name) && tensor->shape() == outputs.at(name)->shape(),
              "the tensor '{}{}' has the shape of no such output", prefix, name);
  }
  const auto is_mark = [](std::byte mark) { return static_cast<Mark>(mark) <= Mark::kUntouched; };
  for (const auto& [name, marks] : tensors_with_prefix(problem, kMarksPrefix))
    require(marks->dtype() == DType::kU8 && std::ranges::all_of(marks->bytes(), is_mark),
            "the marks of '{}' must be bytes from 0 to 2", name);
}

Job make_own_job(const Problem& problem, std::uint64_t seed) {
  Job job{.scalars = problem.scalars, .seed = seed};
  const auto outputs = tensors_with_prefix(problem, kRightPrefix);
  for (const auto& [name, tensor] : problem.inputs) {
    if (name.starts_with(kRightPrefix) || name.starts_with(kLowPrefix) || name.starts_with(kHighPrefix)) continue;
    job.arguments.push_back({name, outputs.contains(name) ? Role::kInOut : Role::kInput, tensor.spec(), tensor});
  }
  for (const auto& [name, right] : outputs) {
    if (!problem.inputs.contains(name)) job.arguments.push_back({name, Role::kOutput, right->spec()});
  }
  return job;
}

std::map<std::string, std::vector<bool>> find_wrong_elements(const Problem& problem, const TensorMap& outputs) {
  std::map<std::string, std::vector<bool>> wrong;
  for (const auto& [name, output] : outputs) {
    const OutputBounds bounds = bounds_of_output(problem, name);
    expect(output.shape() == bounds.low->shape(), "{} is {}, and should have the shape of {}", name,
           output.spec().describe(), bounds.low->spec().describe());
    std::vector<bool>& of_output = wrong[name] = std::vector<bool>(output.size());
    for (Index i = 0; i < output.size(); ++i) {
      const long double value = exact_element(output, i);
      // A NaN on either side fails both comparisons.
      const bool is_within = value >= exact_element(*bounds.low, i) && value <= exact_element(*bounds.high, i);
      of_output[i] = !is_within;
    }
  }
  return wrong;
}

}  // namespace quantcheck
