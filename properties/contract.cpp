#include "properties/contract.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <sstream>

#include "properties/contracts/common.hpp"
#include "properties/contracts/scaled.hpp"
#include "properties/format_text.hpp"
#include "properties/judges/exact.hpp"
#include "properties/own_contract.hpp"
#include "properties/spoiled_rows.hpp"

namespace quantcheck {
namespace {

TensorSpec spec_of(const TensorRole& tensor, const Scalars& scalars) {
  const DType dtype = tensor.dtype_scalar.empty() ? tensor.dtype : tensor_dtype(scalars.text(tensor.dtype_scalar));
  return {dtype, evaluate_shape(tensor.shape, scalars)};
}

bool meets_condition(const std::string& condition, const Scalars& scalars) {
  if (condition.empty()) return true;
  std::istringstream words(condition);
  bool wanted = true;
  for (std::string word; words >> word;) {
    if (word == "and" || word == "not") {
      wanted = word == "and";
    } else if (scalars.flag(word) != wanted) {
      return false;
    }
  }
  return true;
}

bool is_present(const TensorRole& tensor, const Scalars& scalars) {
  return meets_condition(tensor.only_if, scalars) &&
         (tensor.dtype_scalar.empty() || scalars.text(tensor.dtype_scalar) != "none");
}

Shape strides_of(const TensorRole& tensor, const Scalars& scalars) {
  constexpr Index kLargestSpan = Index{1} << 36;
  if (tensor.outer_strides.empty() || (!tensor.strided_if.empty() && !scalars.flag(tensor.strided_if))) return {};
  const Shape shape = spec_of(tensor, scalars).shape;
  Shape strides(shape.size(), 1);
  for (Index axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    strides[axis] = scalars.integer(tensor.outer_strides[axis]);
    require(strides[axis] >= strides[axis + 1] * shape[axis + 1] &&
                strides[axis] <= kLargestSpan / std::max<Index>(1, shape[axis]),
            "the scalar '{}' is out of range: {}", tensor.outer_strides[axis], strides[axis]);
  }
  return strides;
}

void require_spec(const TensorRole& tensor, const Scalars& scalars, const TensorMap& tensors) {
  const TensorSpec& found = tensor_named(tensors, tensor.name).spec();
  const TensorSpec wanted = spec_of(tensor, scalars);
  require(found == wanted, "the tensor '{}' is {}, but the scalars call for {}", tensor.name, found.describe(),
          wanted.describe());
}

const Contract& in_other_format(const Contract& example, const std::string& format) {
  require(example.in_format != nullptr, "{} has a format of its own, so '{}' cannot be declared", example.name,
          brief_format(format));
  // One contract may be built on another that is in a declared format too.
  static std::recursive_mutex mutex;
  static std::map<std::pair<std::string, std::string>, Contract> made;
  const std::scoped_lock lock(mutex);
  const std::pair key(example.name, format_key(format));
  if (const auto known = made.find(key); known != made.end()) return known->second;
  Contract contract = example.in_format(format);
  contract.in_format = example.in_format;
  contract.format = format;
  return made.emplace(key, std::move(contract)).first->second;
}

}  // namespace

void clear_unjudged(const Marks& marks, TensorMap& outputs) {
  for (const auto& [output, of_elements] : marks) {
    const auto found = outputs.find(output);
    // The judge names an output that is missing or has the wrong size.
    if (found == outputs.end() || found->second.size() != std::ssize(of_elements)) continue;
    const Index bytes = dtype_size(found->second.dtype());
    for (Index i = 0; i < std::ssize(of_elements); ++i) {
      if (of_elements[i] != Mark::kJudged)
        std::ranges::fill(found->second.bytes().subspan(i * bytes, bytes), std::byte{});
    }
  }
}

bool has_only_finite_inputs(const Problem& problem) {
  return std::ranges::all_of(problem.inputs, [](const auto& entry) {
    return !is_floating(entry.second.dtype()) || to_matrix<double>(entry.second).allFinite();
  });
}

DType float_dtype(const std::string& name) {
  require(name == "f16" || name == "bf16" || name == "f32", "'{}' is none of the types f16, bf16 and f32", name);
  if (name == "f32") return DType::kF32;
  return name == "f16" ? DType::kF16 : DType::kBF16;
}

DType tensor_dtype(const std::string& name) {
  static const std::map<std::string, DType> narrow{
      {"e4m3", kF8E4M3}, {"e5m2", kF8E5M2}, {"int8", kI8}, {"e2m1", kU8}, {"q8_1", kU8}};
  return narrow.contains(name) ? narrow.at(name) : float_dtype(name);
}

std::vector<std::string> Contract::scalar_names() const {
  std::vector<std::string> names(scalars.size());
  std::ranges::transform(scalars, names.begin(), &ScalarRole::name);
  return names;
}

bool Contract::has_status() const { return std::ranges::count(tensors, "status", &TensorRole::name) != 0; }

bool Contract::is_of_activations(const std::string& input) const {
  return input == activations || std::ranges::count(with_activations, input) != 0;
}

Scalars Contract::scalars_of(const Scalars& choices) const {
  Scalars own;
  for (const ScalarRole& scalar : scalars) {
    if (!scalar.usual || choices.contains(scalar.name)) own[scalar.name] = choices.at(scalar.name);
  }
  return own;
}

Scalars Contract::completed(Scalars given) const {
  for (const ScalarRole& scalar : scalars) {
    if (scalar.usual) given.try_emplace(scalar.name, *scalar.usual);
  }
  return given;
}

const ScalarRole* Contract::scalar_for(Purpose purpose) const {
  const auto found = std::ranges::find(scalars, purpose, &ScalarRole::purpose);
  return found == scalars.end() ? nullptr : &*found;
}

const ProductAbilities& Contract::as_product() const {
  if (!product) throw std::logic_error(name + " is no product");
  return *product;
}

const ExpertAbilities& Contract::as_experts() const {
  if (!experts) throw std::logic_error(name + " has no experts");
  return *experts;
}

bool Contract::has_rows_for(const Scalars& choices, Index least) const {
  const ScalarRole* rows = scalar_for(Purpose::kRows);
  return rows == nullptr || choices.integer(rows->name) >= least;
}

Acceptance Contract::rules(const std::string& accepts) const {
  Acceptance all(accepts, scalar_names());
  for (const std::string& rule : usual_rules) all.add_unless_ruled(Acceptance(rule, scalar_names()));
  return all;
}

Problem Contract::make_problem(const Scalars& choices, std::uint64_t seed, const ModelLayer* real_layer) const {
  if (is_own) return draw_own_problem(choices, seed);
  Data data(choices, seed, real_layer);
  Problem problem{scalars_of(choices), generate(data)};
  if (choices.contains(kSpoiledRows))
    spoil_rows(problem.inputs.at(activations), choices.text(kSpoiledRows), data.random);
  if (product) problem.notes = product->notes(choices);
  if (rounding || chain) problem.notes.arithmetic = choices.text("arithmetic");
  return problem;
}

Job Contract::make_empty_job(const Scalars& problem_scalars) const {
  Job job{.scalars = completed(problem_scalars), .may_synchronise = may_synchronise};
  for (const TensorRole& tensor : tensors) {
    if (is_present(tensor, job.scalars))
      job.arguments.push_back(
          {tensor.name, tensor.role, spec_of(tensor, job.scalars), {}, strides_of(tensor, job.scalars)});
  }
  return job;
}

Job Contract::make_job(const Problem& problem, std::uint64_t seed) const {
  if (is_own) return make_own_job(problem, seed);
  Job job = make_empty_job(problem.scalars);
  job.seed = seed;
  for (Argument& argument : job.arguments) {
    if (argument.role == Role::kOutput) continue;
    require_spec(*std::ranges::find(tensors, argument.name, &TensorRole::name), job.scalars, problem.inputs);
    argument.value = problem.input(argument.name);
  }
  return job;
}

TensorMap Contract::expected(const Problem& problem) const {
  if (!has_status()) return reference(problem);
  TensorMap outputs;
  DataFault fault = DataFault::kNone;
  try {
    outputs = reference(problem);
  } catch (const DataError& error) {
    fault = error.fault();
  }
  outputs["status"] = as_i32(Indices{static_cast<int>(fault)});
  return outputs;
}

TensorMap Contract::validate(const Problem& problem) const {
  if (is_own) {
    validate_own_problem(problem);
    return expected(problem);
  }
  for (const ScalarRole& scalar : scalars)
    require(scalar.usual || problem.scalars.contains(scalar.name), "the scalar '{}' is missing", scalar.name);
  require(!problem.scalars.contains("k") || problem.scalars.integer("k") > 0, "k must be positive");
  const Job job = make_job(problem, 0);
  TensorMap outputs = expected(problem);
  for (const TensorRole& tensor : tensors) {
    if (outputs.contains(tensor.name)) require_spec(tensor, job.scalars, outputs);
  }
  return outputs;
}

Certainty Contract::judge_outputs(const Problem& problem, const TensorMap& outputs) const {
  if (marks || (rounding && rounding->clear_padding)) {
    TensorMap cleared = outputs;
    clear_padding(problem, cleared);
    if (cleared != outputs) return judge_outputs(problem, cleared);
  }
  if (!marks && has_spoiled_rows(*this, problem)) return judge_other_rows(*this, problem, outputs);
  const bool faulty = has_status() && (tensor_named(outputs, "status").at(0) != 0 || !has_only_finite_inputs(problem));
  if (judge != nullptr && (judges_status ? has_only_finite_inputs(problem) : !faulty)) return judge(problem, outputs);
  const TensorMap wanted = expected(problem);
  if (has_status()) expect_status(outputs, static_cast<DataFault>(tensor_named(wanted, "status").at(0)));
  for (const auto& [tensor, value] : wanted) expect_equal(tensor, tensor_named(outputs, tensor), value);
  return {};
}

void Contract::clear_padding(const Problem& problem, TensorMap& outputs) const {
  if (rounding && rounding->clear_padding) rounding->clear_padding(problem, outputs);
  if (settle_order) settle_order(problem, outputs);
  if (marks) clear_unjudged(marks(problem), outputs);
}

std::optional<std::string> Contract::find_written_padding(const Problem& problem, const TensorMap& outputs,
                                                          std::span<const std::byte> poisons) const {
  if (!marks || outputs.empty()) return std::nullopt;
  for (const auto& [output, of_elements] : marks(problem)) {
    const Tensor& tensor = tensor_named(outputs, output);
    const Index bytes = dtype_size(tensor.dtype());
    for (Index i = 0; i < std::ssize(of_elements); ++i) {
      const auto holds = [&](std::byte poison) {
        return std::ranges::count(tensor.bytes().subspan(i * bytes, bytes), poison) == bytes;
      };
      if (of_elements[i] == Mark::kUntouched && std::ranges::none_of(poisons, holds))
        return fmt::format("{}{} must not be written, and now holds {}", output, tensor.spec().position(i),
                           tensor.at(i));
    }
  }
  return std::nullopt;
}

const std::vector<Contract>& all_contracts() {
  static const std::vector<Contract> contracts = [] {
    std::vector<Contract> all;
    for (const auto family : {hessian_contracts, exl2_contracts, gptq_contracts, awq_contracts, exllama_contracts,
                              marlin_contracts, product_contracts, model_contracts, exl3_contracts, codes_contracts,
                              block_format_contracts, scaled::contracts, narrow_product_contracts,
                              activation_quantizer_contracts, operand_dequantizer_contracts, swizzle_contracts}) {
      std::ranges::move(family(), std::back_inserter(all));
    }
    std::ranges::move(expert_contracts(all), std::back_inserter(all));
    return all;
  }();
  return contracts;
}

const Contract& find_contract(std::string_view name, const std::string& format) {
  const auto found = std::ranges::find(all_contracts(), name, &Contract::name);
  if (found != all_contracts().end())
    return format.empty() || is_same_format(format, found->format) ? *found : in_other_format(*found, format);
  std::vector<std::string_view> names;
  for (const Contract& contract : all_contracts()) names.emplace_back(contract.name);
  reject("there is no contract '{}'; known are {}", name, fmt::join(names, ", "));
}

const Contract& contract_of(const KernelInfo& kernel) {
  const Contract& contract = find_contract(kernel.contract, kernel.format);
  require(!contract.in_format || !words_of(kernel.format).empty(),
          "a kernel of {} must declare the format of its weights, such as format = \"{}\"", contract.name,
          contract.format);
  return contract;
}

}  // namespace quantcheck
