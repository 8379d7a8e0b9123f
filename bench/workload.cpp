#include "bench/workload.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "bench/product_sample.hpp"
#include "properties/large/shapes.hpp"
#include "properties/products/contract.hpp"

namespace quantcheck::bench {
namespace {

// Where an axis's first value is not what models have. A Hessian of few tokens is the quickest to make.
Scalars usual_choices(const Contract& contract, const KernelInfo& kernel) {
  constexpr Index kGroupSize = 128;
  constexpr Index kTokens = 2048;
  constexpr Index kExperts = 8;
  constexpr Index kTiles = 4;
  constexpr Index kGpuTiles = 256;
  return {{"group_size", kGroupSize},
          {"tokens", kTokens},
          {"tiles", kernel.device == DeviceKind::kGpu ? kGpuTiles : kTiles},
          {"hessian", "rank_deficient"},
          {"experts", kExperts},
          {"top_k", 2},
          {"act_order", contract.product || contract.chain ? 0 : 1},
          {"keep_shape", 1},
          {"arithmetic", kernel.arithmetic}};
}

Scalars extents_in(Scalars choices) {
  std::erase_if(choices,
                [](const auto& choice) { return choice.first != "m" && choice.first != "k" && choice.first != "n"; });
  return choices;
}

double operations_of(const Size& size) { return 2.0 * static_cast<double>(size.m * size.k * size.n); }

// As vLLM picks it for Marlin: the least that an expert's share of the routes does not fill.
Index usual_block_size(const Scalars& choices) {
  constexpr Index kStep = 16;
  constexpr Index kLargest = 64;
  const Index share = choices.integer("m") * choices.integer("top_k") / choices.integer("experts");
  return std::min(kLargest, round_up(share + share / 8 + 1, kStep));
}

// Only the used share of the weights has to be read.
void add_sizes(Workload& workload, const Contract& contract, double used_share = 1) {
  for (const Argument& argument : workload.job.arguments) {
    auto bytes = static_cast<double>(argument.spec.bytes());
    // The codes of a declared format come in a byte each, and the kernel packs them.
    if (!contract.format.empty() && argument.name.ends_with("codes"))
      bytes *= static_cast<double>(workload.job.scalars.integer("bits")) / kByteBits;
    const bool is_weight = std::ranges::count(workload.weights, argument.name) != 0;
    workload.bytes += is_weight ? used_share * bytes : bytes;
    if (is_weight) workload.weight_bytes += used_share * bytes;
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
  if (axis.kind == Axis::kReal) {
    require(std::regex_match(text, std::regex("[0-9](\\.[0-9]{1,6})?")),
            "{} must be a number from 0 to below 10, such as 1.2; not '{}'", axis.name, text);
    return std::stod(text);
  }
  std::vector<std::string> known;
  for (const Scalar& value : axis.values) {
    if (known.emplace_back(describe(value)) == text) return value;
  }
  reject("--set {}={}: the values are {}", axis.name, text, fmt::join(known, " | "));
}

Scalars WorkloadMaker::choose(const Contract& contract, const KernelInfo& kernel, const Size& size,
                              const Scalars& imposed) const {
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
  for (const auto& [name, value] : imposed) choices[name] = value;
  Scalars extents{{"m", size.m}, {"k", size.k}, {"n", size.n}};
  std::erase_if(extents, [&](const auto& extent) { return !choices.contains(extent.first); });
  for (const auto& [name, value] : extents) choices[name] = value;
  if (choices.contains("block_size") && choices.contains("experts") && !settings_.contains("block_size"))
    choices["block_size"] = rules.nearest("block_size", usual_block_size(choices));

  if (const auto rule = rules.broken_rule(choices)) throw Unsupported("it accepts only " + *rule);
  if (!contract.derive(choices, rules) || !std::ranges::includes(choices, extents))
    throw Unsupported("the format has no such case");
  if (const auto rule = rules.broken_rule(choices)) throw Unsupported("it accepts only " + *rule);
  return choices;
}

Scalars WorkloadMaker::choices_to_follow(const KernelInfo& peer, const KernelInfo& kernel, const Size& size) const {
  const Contract& contract = contract_of(kernel);
  const Scalars own = choose(contract, peer, size);
  const Scalars wanted = choose(contract, kernel, size);
  Scalars differing;
  for (const Axis& axis : settable_axes(contract)) {
    if (own.at(axis.name) != wanted.at(axis.name)) differing[axis.name] = wanted.at(axis.name);
  }
  return differing;
}

std::shared_ptr<const WorkloadMaker::Layer> WorkloadMaker::layer_for(const Contract& contract, const Scalars& choices) {
  // Layers are large, so only those stay that the rivals and peers of one size take turns with.
  std::erase_if(layers_, [&](const auto& layer) {
    return layer->contract != &contract || extents_in(layer->choices) != extents_in(choices);
  });
  for (const auto& layer : layers_) {
    if (layer->choices == choices) return layer;
  }
  Layer layer{&contract, choices, contract.make_problem(choices, seed_)};
  if (contract.product && !contract.experts) layer.sample.emplace(*contract.product, layer.problem, seed_);
  return layers_.emplace_back(std::make_shared<const Layer>(std::move(layer)));
}

Workload WorkloadMaker::make_for_experts(const Contract& contract, const Scalars& choices, DeviceKind device) {
  constexpr double kGibibyte = 0x1p30;
  // While all experts are prepared, the simulator's checks take some 15 bytes for each of theirs.
  const int most = device == DeviceKind::kSim ? 1 : 16;
  if (bytes_of(contract, choices) > most * kGibibyte)
    throw Unsupported(fmt::format("its tensors have more than {} GiB; take fewer experts, with --set experts=", most));
  const auto layer = layer_for(contract, choices);
  const ExpertAbilities& experts = contract.as_experts();
  const auto round_of = [&](const TensorMap& tokens) -> Round {
    return {tokens, [layer, tokens, &experts](const TensorMap& outputs) {
              Problem problem = layer->problem;
              for (const auto& [name, tensor] : tokens) problem.inputs[name] = tensor;
              experts.judge_sample(problem, tensor_named(outputs, "y"));
            }};
  };
  Workload workload{contract.make_job(layer->problem, seed_)};
  TensorMap decoys{{contract.activations, decoy_of(layer->problem.input(contract.activations))}};
  if (contract.product) {
    const auto draw = [&, &product = *contract.product](bool exact, std::uint64_t seed) {
      return product.draw_activations(choices, layer->problem, exact, seed);
    };
    decoys = draw(false, seed_ + 1);
    workload.timed = round_of(draw(false, seed_ + 2));
    workload.exact = round_of(draw(true, seed_ + 2));
  } else {
    workload.timed = round_of({{contract.activations, layer->problem.input(contract.activations)}});
  }
  for (Argument& argument : workload.job.arguments) {
    if (decoys.contains(argument.name)) argument.value = decoys.at(argument.name);
    if (std::ranges::count(experts.weights, argument.name) != 0) workload.weights.push_back(argument.name);
  }

  const ExpertAbilities::Use use = experts.use(layer->problem);
  if (use.experts == 0) throw Unsupported("no route has an expert on this rank");
  const Index channels = choices.integer("k");
  workload.dense_size = {ceil_div(use.routes, use.experts), channels, use.experts * use.weights_per_route / channels};
  workload.operations = 2.0 * static_cast<double>(use.routes * use.weights_per_route);
  add_sizes(workload, contract, static_cast<double>(use.experts) / static_cast<double>(choices.integer("experts")));
  return workload;
}

Workload WorkloadMaker::make(const KernelInfo& kernel, const Size& size, const Scalars& imposed) {
  const Contract& contract = contract_of(kernel);
  const Scalars choices = choose(contract, kernel, size, imposed);
  if (contract.experts) return make_for_experts(contract, choices, kernel.device);
  Workload workload;
  if (!contract.product) {
    workload.dense_size = {contract.has_rows() ? size.m : size.k, size.k, size.n};
    const auto layer = layer_for(contract, choices);
    workload.job = contract.make_job(layer->problem, seed_);
    for (const Argument& argument : workload.job.arguments) {
      if (argument.role != Role::kOutput) workload.weights.push_back(argument.name);
    }
    const std::string& varied = workload.weights[0];
    Tensor& first = std::ranges::find(workload.job.arguments, varied, &Argument::name)->value;
    workload.timed = {{{varied, first}},
                      [layer](const TensorMap& outputs) { layer->contract->judge_outputs(layer->problem, outputs); }};
    // The dequantizer of a declared format may have packed any of its inputs in `prepare`.
    if (!contract.dequantizer || contract.format.empty()) first = decoy_of(first);
    if (contract.has_layer) workload.operations = operations_of(size);
    add_sizes(workload, contract);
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
  workload.dense_size = size;
  add_sizes(workload, contract);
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

Workload read_workload(Index bytes) {
  return {.job = {{{"bytes", bytes}}}, .weight_bytes = static_cast<double>(bytes), .bytes = static_cast<double>(bytes)};
}

}  // namespace quantcheck::bench
