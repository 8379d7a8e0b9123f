#include "bench/workload.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "bench/product_sample.hpp"
#include "properties/products/contract.hpp"

namespace quantcheck::bench {
namespace {

// Where an axis's first value is not what models have. A Hessian of few tokens is the quickest to make.
Scalars usual_choices(const Contract& contract, const KernelInfo& kernel) {
  constexpr Index kGroupSize = 128;
  constexpr Index kTokens = 2048;
  constexpr Index kTiles = 4;
  constexpr Index kGpuTiles = 256;
  return {{"group_size", kGroupSize},
          {"tokens", kTokens},
          {"tiles", kernel.device == DeviceKind::kGpu ? kGpuTiles : kTiles},
          {"hessian", "rank_deficient"},
          {"act_order", contract.product ? 0 : 1},
          {"keep_shape", 1},
          {"arithmetic", kernel.arithmetic}};
}

double operations_of(const Size& size) { return 2.0 * static_cast<double>(size.m * size.k * size.n); }

void add_sizes(Workload& workload) {
  for (const Argument& argument : workload.job.arguments) {
    const auto bytes = static_cast<double>(argument.spec.bytes());
    workload.bytes += bytes;
    if (std::ranges::count(workload.weights, argument.name) != 0) workload.weight_bytes += bytes;
  }
}

// Zeros are valid codes and words, and half a Hessian is a Hessian.
Tensor decoy_of(const Tensor& real) {
  Tensor decoy(real.spec());
  for (Index i = 0; is_floating(real.dtype()) && i < real.size(); ++i) decoy.set(i, real.at(i) / 2);
  return decoy;
}

Doubles normal_values(Index rows, Index columns) {
  Random random(rows);
  return tabulate<double>(rows, columns, [&](Index, Index) { return random.normal(); });
}

}  // namespace

struct WorkloadMaker::Layer {
  const Contract* contract;
  Scalars choices;
  Problem problem;
  std::optional<ProductSample> sample;
};

std::vector<Axis> settable_axes(const Contract& contract) {
  std::vector<Axis> axes = contract.axes;
  std::erase_if(axes, [](const Axis& axis) {
    constexpr std::array kFixed{"m", "k", "n", "probe", "rows", "arithmetic", "keep_shape"};
    return axis.kind == Axis::kSpecial || std::ranges::count(kFixed, axis.name) != 0;
  });
  return axes;
}

Scalar parse_setting(const Axis& axis, const std::string& text) {
  if (axis.kind == Axis::kSize && std::regex_match(text, std::regex("[1-9][0-9]{0,5}"))) return Index{std::stoll(text)};
  std::vector<std::string> known;
  for (const Scalar& value : axis.values) {
    if (known.emplace_back(describe(value)) == text) return value;
  }
  reject("--set {}={}: the values are {}", axis.name, text, fmt::join(known, " | "));
}

Scalars WorkloadMaker::choose(const Contract& contract, const KernelInfo& kernel, const Size& size) const {
  const Acceptance rules = contract.rules(kernel.accepts);
  Scalars usual = usual_choices(contract, kernel);
  // A format with only one group size keeps it.
  if (const ScalarRole* scalar = contract.scalar_for(Purpose::kGroupSize); scalar != nullptr) {
    const auto axis = std::ranges::find(contract.axes, scalar->name, &Axis::name);
    if (axis != contract.axes.end() && axis->values.size() == 1) usual.erase(scalar->name);
  }
  Scalars choices;
  for (Axis axis : contract.axes) {
    if (usual.contains(axis.name)) axis.values.insert(axis.values.begin(), usual.at(axis.name));
    const std::vector<Scalar> accepted = rules.narrow(axis);
    choices[axis.name] = accepted.empty() ? axis.values[0] : accepted[0];
  }
  for (const Axis& axis : settable_axes(contract)) {
    if (settings_.contains(axis.name)) choices[axis.name] = parse_setting(axis, settings_.at(axis.name));
  }
  Scalars extents{{"m", size.m}, {"k", size.k}, {"n", size.n}};
  std::erase_if(extents, [&](const auto& extent) { return !choices.contains(extent.first); });
  for (const auto& [name, value] : extents) choices[name] = value;

  if (const auto rule = rules.broken_rule(choices)) throw Unsupported("it accepts only " + *rule);
  if (!contract.derive(choices, rules) || !std::ranges::includes(choices, extents))
    throw Unsupported("the format has no such case");
  if (const auto rule = rules.broken_rule(choices)) throw Unsupported("it accepts only " + *rule);
  return choices;
}

std::shared_ptr<const WorkloadMaker::Layer> WorkloadMaker::layer_for(const Contract& contract, const Scalars& choices) {
  if (latest_ != nullptr && latest_->contract == &contract && latest_->choices == choices) return latest_;
  latest_.reset();
  Layer layer{&contract, choices, contract.make_problem(choices, seed_)};
  if (contract.product) layer.sample.emplace(*contract.product, layer.problem, seed_);
  return latest_ = std::make_shared<const Layer>(std::move(layer));
}

Workload WorkloadMaker::make(const KernelInfo& kernel, const Size& size) {
  const Contract& contract = contract_of(kernel);
  const Scalars choices = choose(contract, kernel, size);
  Workload workload;
  if (!contract.product) {
    const auto layer = layer_for(contract, choices);
    workload.job = contract.make_job(layer->problem, seed_);
    for (const Argument& argument : workload.job.arguments) {
      if (argument.role != Role::kOutput) workload.weights.push_back(argument.name);
    }
    const std::string& varied = workload.weights[0];
    Tensor& first = std::ranges::find(workload.job.arguments, varied, &Argument::name)->value;
    workload.timed = {{{varied, first}},
                      [layer](const TensorMap& outputs) { layer->contract->judge_outputs(layer->problem, outputs); }};
    first = decoy_of(first);
    if (contract.has_layer) workload.operations = operations_of(size);
    add_sizes(workload);
    return workload;
  }

  Scalars without_rows = choices;
  for (const char* of_rows : {"m", "sequence", "batch_stride"}) without_rows[of_rows] = 0;
  const auto layer = layer_for(contract, without_rows);
  Problem problem = layer->problem;
  for (auto& [name, value] : problem.scalars) value = choices.at(name);
  const ProductAbilities& product = *contract.product;
  for (auto& [name, decoy] : product.draw_activations(choices, layer->problem, false, seed_ + 1))
    problem.inputs[name] = std::move(decoy);
  const auto round_of = [&](bool exact) -> Round {
    const Problem tokens{problem.scalars, product.draw_activations(choices, layer->problem, exact, seed_ + 2)};
    return {tokens.inputs,
            [layer, tokens](const TensorMap& outputs) { layer->sample->judge(tokens, tensor_named(outputs, "y")); }};
  };
  workload = {contract.make_job(problem, seed_), round_of(false), round_of(true)};
  for (const std::string& name : product.weights) {
    if (problem.inputs.contains(name)) workload.weights.push_back(name);
  }
  workload.operations = operations_of(size);
  add_sizes(workload);
  return workload;
}

Workload dense_workload(const Size& size, DType dtype) {
  constexpr Index kPatternLength = 65521;  // A prime, so that no row repeats its neighbour.
  const Tensor x = draw_many_rows(dtype, size.m, [&](Index rows) { return normal_values(rows, size.k); });
  const Tensor pattern = to_tensor(dtype, normal_values(1, kPatternLength));
  Workload workload{{{{"m", size.m}, {"k", size.k}, {"n", size.n}},
                     {{"x", Role::kInput, x.spec(), x},
                      {"pattern", Role::kInput, pattern.spec(), pattern},
                      {"y", Role::kOutput, {dtype, {size.m, size.n}}}}}};
  workload.weight_bytes = static_cast<double>(size.k * size.n * dtype_size(dtype));
  workload.bytes = workload.weight_bytes + static_cast<double>(size.m * (size.k + size.n) * dtype_size(dtype));
  workload.operations = operations_of(size);
  return workload;
}

Workload copy_workload() {
  constexpr Index kBytes = Index{1} << 29;
  return {.job = {{{"bytes", kBytes}}}, .weight_bytes = kBytes, .bytes = 2 * kBytes};
}

}  // namespace quantcheck::bench
