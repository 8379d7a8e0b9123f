// moe.layer: both products of each route, the activation between them, and the weighted sum of a token's routes.
#include <regex>

#include "properties/contracts/common.hpp"
#include "properties/experts/arithmetic.hpp"
#include "properties/experts/layer_judge.hpp"
#include "properties/experts/routing.hpp"
#include "properties/experts/stack.hpp"
#include "properties/products/contract.hpp"
#include "properties/products/decoys.hpp"

namespace quantcheck {
namespace {

// A choice for layers that quantize: most of x and of the hidden values are 0, so that a narrow tensor core has few
// terms to cut.
constexpr const char* kSparse = "sparse_hidden";

using Stacks = std::array<ExpertStack, 2>;  // Of gate and up, and of down.

bool quantizes(const Scalars& scalars) { return scalars.contains("x_quantized") && scalars.flag("x_quantized"); }

// Whether the two products have a value each, because it follows from their sizes.
bool is_of_each_product(const Contract& dense, const std::string& scalar) {
  const bool is_choice = std::ranges::count(dense.axes, scalar, &Axis::name) != 0 || scalar == "bits" ||
                         scalar == "bias_dtype" || scalar == "x_quantized";
  return scalar == "k" || scalar == "n" || (!is_choice && !describes_rows(scalar));
}

// Those of one dense product, whose x has 16 bits: the layer quantizes it itself.
Scalars scalars_of_product(const ExpertStack& stack, Scalars scalars, Index rows) {
  for (const ScalarRole& scalar : stack.dense().scalars) {
    if (is_of_each_product(stack.dense(), scalar.name)) scalars[scalar.name] = scalars.at(stack.prefix() + scalar.name);
  }
  const Index channels = scalars.integer("k");
  const Scalars of_rows{{"m", rows},
                        {"batch", 1},
                        {"sequence", rows},
                        {"strided", 0},
                        {"row_stride", channels},
                        {"batch_stride", rows * channels},
                        {"swiglu", 0},
                        {"out_n", scalars.at("n")},
                        {"x_columns", channels},
                        {"x_quantized", 0},
                        {"x_dtype", scalars.at("dtype")},
                        {"x_scale_rows", 0},
                        {"x_scale_columns", 0}};
  for (const auto& [name, value] : of_rows) scalars[name] = value;
  return scalars;
}

// --- Judging.

// A token that is not finite has no routes, and its row of y is free.
bool is_spoiled(const Tensor& x, Index token) { return !std::isfinite(x.at(token * x.shape().back())); }

Indices local_experts(const Scalars& scalars, const TensorMap& inputs) {
  Indices experts = indices_in(inputs, "topk_ids");
  const Indices map =
      scalars.flag("has_expert_map") ? indices_in(inputs, "expert_map") : identity_order(scalars.integer("experts"));
  for (int& expert : experts) {
    require(expert >= kNoExpert && expert < std::ssize(map), "topk_ids has the expert {}, of {}", expert, map.size());
    if (expert != kNoExpert) expert = map[expert];
  }
  return experts;
}

std::optional<OperandScheme> quantizer_of(const Scalars& scalars) {
  if (!quantizes(scalars)) return std::nullopt;
  const std::map<std::string, Element::Kind> elements{
      {"e4m3", Element::Kind::kE4M3}, {"e5m2", Element::Kind::kE5M2}, {"int8", Element::Kind::kInteger}};
  const std::string& scaling = scalars.text("x_scaling");
  require(elements.contains(scalars.text("x_dtype")) && (scaling == "token" || scaling == "group"),
          "a layer quantizes to e4m3, e5m2 or int8, by token or by group");
  return OperandScheme{elements.at(scalars.text("x_dtype")), 1, scaling == "group" ? kFp8Block : kNoGroups};
}

// For these tokens alone.
LayerOfExperts read_tokens(const Stacks& stacks, const Problem& problem, const Indices& tokens) {
  const Scalars& scalars = problem.scalars;
  const Index top_k = scalars.integer("top_k");
  const Indices all_experts = local_experts(scalars, problem.inputs);
  const std::vector<double> all_weights = to_vector<double>(problem.input("topk_weights"));
  Tensor x = pick_rows(problem.input("x"), tokens);
  Indices experts;
  Indices token_of_route;
  std::vector<double> weights;
  for (int i = 0; i < std::ssize(tokens); ++i) {
    const bool is_left_out = is_spoiled(x, i);
    for (Index k = 0; is_left_out && k < x.shape().back(); ++k) x.set(i * x.shape().back() + k, 0);
    for (Index route = tokens[i] * top_k; route < (tokens[i] + 1) * top_k; ++route) {
      experts.push_back(is_left_out ? kNoExpert : all_experts.at(route));
      token_of_route.push_back(i);
      weights.push_back(all_weights.at(route));
    }
  }

  const auto read = [&](const ExpertStack& stack, const Tensor& rows) {
    const Notes notes{dense_declaration(problem.notes.arithmetic, ExpertOperation::kLayer)};
    Product product = stack.read({scalars_of_product(stack, scalars, rows.shape().front()), {{"x", rows}}, notes},
                                 problem.inputs, experts);
    apply_expert_keys(problem.notes.arithmetic, ExpertOperation::kLayer, product.arithmetic);
    return product;
  };
  const std::string& activation = scalars.text("activation");
  require(activation == "silu" || activation == "swiglu_oai", "the activation '{}' is neither silu nor swiglu_oai",
          activation);
  LayerOfExperts layer{read(stacks[0], x), read(stacks[1], Tensor({x.dtype(), {0, scalars.integer("n")}})),
                       activation == "silu" ? LayerOfExperts::Activation::kSilu : LayerOfExperts::Activation::kGptOss,
                       quantizer_of(scalars)};
  layer.first.swiglu = activation == "silu";
  layer.first.token_of_row = token_of_route;
  (scalars.flag("router_on_input") ? layer.first : layer.second).router_weights = weights;
  return layer;
}

LayerOfExperts read_layer(const Stacks& stacks, const Problem& problem) {
  return read_tokens(stacks, problem, identity_order(problem.scalars.integer("m")));
}

Marks mark_spoiled_tokens(const Problem& problem) {
  const Tensor& x = problem.input("x");
  std::vector<Mark> marks;
  for (Index token = 0; token < x.shape().front(); ++token)
    marks.insert(marks.end(), x.shape().back(), is_spoiled(x, token) ? Mark::kFree : Mark::kJudged);
  return {{"y", std::move(marks)}};
}

std::vector<Decoy> layer_decoys(const LayerOfExperts& right, DType dtype, Random& random) {
  std::vector<Decoy> decoys;
  for (const auto& [fault, product] : wrong_products(right.second_with_x(), random))
    decoys.push_back({fault + " in w2", {{"y", to_tensor(dtype, right.result_from(product))}}});
  for (const auto& [fault, product] : wrong_products(right.first, random)) {
    LayerOfExperts wrong = right;
    wrong.first = product;
    decoys.push_back({fault + " in w13", {{"y", to_tensor(dtype, wrong.result())}}});
  }
  return decoys;
}

// --- Cases.

// The dense product's choices for a layer of `channels` by `columns`, with what it derives from them.
std::optional<Scalars> derive_one_product(const ExpertStack& stack, Scalars choices, Index channels, Index columns) {
  const Scalars own{{"k", channels},
                    {"n", columns},
                    {"m", 0},
                    {"rows", "given"},
                    {"strides", "dense"},
                    {"swiglu", 0},
                    {"keep_shape", 1},
                    {"arithmetic", dense_declaration(choices.text("arithmetic"), ExpertOperation::kLayer)}};
  for (const auto& [name, value] : own) choices[name] = value;
  if (!stack.derive(choices, {})) return std::nullopt;
  return choices;
}

// Each of k and n is one product's channels and the other's columns, so they are rounded up in turns until both fit.
bool derive_both_products(const Stacks& stacks, Scalars& choices, const Acceptance& rules) {
  constexpr int kMostTurns = 24;
  for (int turn = 0; turn < kMostTurns; ++turn) {
    const Index hidden = rules.round_up(choices, "k", 1);
    const Index intermediate = rules.round_up(choices, "n", 1);
    const std::optional<Scalars> first = derive_one_product(stacks[0], choices, hidden, 2 * intermediate);
    const std::optional<Scalars> second = derive_one_product(stacks[1], choices, intermediate, hidden);
    if (!first || !second) return false;
    choices["k"] = std::max(first->integer("k"), second->integer("n"));
    choices["n"] = std::max(ceil_div(first->integer("n"), 2), second->integer("k"));
    if (choices.integer("k") != hidden || choices.integer("n") != intermediate) continue;

    for (const ScalarRole& scalar : stacks[0].dense().scalars) {
      const std::string& name = scalar.name;
      if (is_of_each_product(stacks[0].dense(), name)) {
        choices[stacks[0].prefix() + name] = first->at(name);
        choices[stacks[1].prefix() + name] = second->at(name);
      } else if (!describes_rows(name)) {
        if (first->at(name) != second->at(name)) return false;
        choices[name] = first->at(name);
      }
    }
    return true;
  }
  return false;
}

bool derive_layer(const Stacks& stacks, Scalars& choices, const Acceptance& rules) {
  constexpr Index kOrdinaryArea = Index{1} << 16;
  constexpr Index kMostArea = Index{1} << 19;
  constexpr Index kMostAreaOfMany = Index{1} << 23;
  constexpr Index kOrdinaryRoutes = 140;
  constexpr Index kMostWork = Index{1} << 25;
  const bool may_limit = take_leave_to_limit(choices);
  const bool is_large = may_limit && choices.flag("keep_shape");
  if (is_large && choices.integer("k") * choices.integer("n") > kMostArea) return false;
  if (!derive_both_products(stacks, choices, rules)) return false;
  const Index area = choices.integer("k") * choices.integer("n");
  if (may_limit) {
    lower_to(choices, rules, "experts", std::max<Index>(2, kOrdinaryArea / area));
    lower_to(choices, rules, "top_k", std::max<Index>(2, kOrdinaryRoutes / std::max<Index>(1, choices.integer("m"))));
  }
  // Three ranks, of which this one has the most experts.
  const Index experts = choices.integer("experts");
  const Index global_experts = choices.flag("has_expert_map") ? std::max(experts + 1, 3 * experts - 2) : experts;
  choices["global_experts"] = global_experts;
  lower_to(choices, rules, "top_k", choices.flag("router_on_input") ? 1 : global_experts);
  const Index top_k = choices.integer("top_k");
  if (top_k > global_experts || (choices.flag("router_on_input") && top_k != 1)) return false;
  if (is_large && choices.integer("m") * top_k * area > kMostWork) return false;
  if (!choices.flag("keep_shape") && experts * area > kMostAreaOfMany) return false;
  if (!quantizes(choices)) return true;
  // A scale for the whole tensor would depend on rows of padding.
  const bool has_power_scales = choices.contains("scale_format") && choices.text("scale_format") != "f32";
  return choices.text("x_scaling") != "tensor" && !has_power_scales;
}

// Such formats keep a row of bytes for each output, in which 0 stands for 0.
void silence_most_hidden_values(const Scalars& choices, Random& random, TensorMap& inputs) {
  constexpr Index kChannelsPerKept = 64;
  const Index hidden = choices.integer("k");
  const Index intermediate = choices.integer("n");
  const bool alternates = choices.text("activation") != "silu";
  for (Index expert = 0; expert < choices.integer("experts"); ++expert) {
    const Index kept = random.below(std::min(intermediate, kChannelsPerKept));
    for (Index i = 0; i < intermediate; ++i) {
      if (i % kChannelsPerKept == kept) continue;
      const Index gate = expert * 2 * intermediate + (alternates ? 2 * i : i);
      std::ranges::fill(inputs.at("w13_weight").bytes().subspan(gate * hidden, hidden), std::byte{});
      if (inputs.contains("w13_bias")) inputs.at("w13_bias").set(gate, 0);
    }
  }
}

void keep_few_channels(Random& random, Tensor& x) {
  constexpr Index kKept = 3;
  const Index channels = x.shape().back();
  for (Index first = 0; first < x.size(); first += channels) {
    Index seen = 0;
    for (const int k : random.permutation(channels)) {
      if (x.at(first + k) != 0 && ++seen > kKept) x.set(first + k, 0);
    }
  }
}

// Multiplies each token by a power of two, so that the activation is far from linear, and nothing overflows after it.
void level_tokens(const Stacks& stacks, const Scalars& choices, TensorMap& inputs) {
  constexpr Index kMostMeasuredArea = Index{1} << 20;
  constexpr double kLargestResult = 0x1p13;
  constexpr int kLeastExponent = -8;
  // In a sequence of calls the tokens meet another layer, so one whose weights happen to be tiny must not inflate them.
  constexpr double kLongestToken = 128;
  // A benchmark's layer has many terms of both signs in each sum, and needs no more.
  if (choices.integer("k") * choices.integer("n") > kMostMeasuredArea) return;
  Problem problem{choices, std::move(inputs), {choices.text("arithmetic")}};
  LayerOfExperts layer = read_layer(stacks, problem);
  inputs = std::move(problem.inputs);
  layer.first.swiglu = false;
  layer.first.router_weights.clear();
  for (RowGroup& group : layer.first.groups) group.bias.setZero();
  const Doubles sums = layer.first.unrounded_result();
  const Doubles tokens = layer.first.activations();

  double gain = 1;  // Of the second product, at most.
  for (const RowGroup& group : layer.second.groups)
    gain = std::max(gain, layer.second.declared_weights(group).cwiseAbs().colwise().sum().maxCoeff());
  const Index top_k = choices.integer("top_k");
  // gpt-oss's limits show only beyond 7.
  const double wanted = std::min(choices.text("activation") == "silu" ? 8.0 : 16.0,
                                 std::sqrt(kLargestResult / gain / static_cast<double>(top_k)));
  Tensor& x = inputs.at("x");
  const Index channels = x.shape().back();
  for (Index token = 0; token < choices.integer("m"); ++token) {
    const double largest = sums.middleRows(token * top_k, top_k).cwiseAbs().maxCoeff();
    if (largest == 0) continue;
    const double factor = std::min(wanted / largest, kLongestToken / tokens.row(token).norm());
    const int exponent = std::max(std::ilogb(factor), kLeastExponent);
    for (Index i = token * channels; i < (token + 1) * channels; ++i) x.set(i, std::ldexp(x.at(i), exponent));
  }
}

TensorMap generate_layer(const Stacks& stacks, Data& data) {
  const Scalars& choices = data.choices();
  const Index tokens = choices.integer("m");
  const Index top_k = choices.integer("top_k");
  const Index global_experts = choices.integer("global_experts");
  Indices ids = draw_routes(data, tokens, top_k, global_experts);
  if (choices.flag("invalid_ids")) drop_some_routes(data.random, ids, top_k);
  const std::vector<float> weights =
      draw_router_weights(data.random, std::ssize(ids), choices.text("probe") == "cover");
  TensorMap inputs{{"topk_ids", as_i32(ids).reshaped({tokens, top_k})},
                   {"topk_weights", as_f32(weights).reshaped({tokens, top_k})}};
  if (choices.flag("has_expert_map"))
    inputs["expert_map"] = as_i32(draw_expert_map(data.random, global_experts, choices.integer("experts")));

  const Indices used = used_experts(local_experts(choices, inputs));
  for (const ExpertStack& stack : stacks) {
    const bool is_first = &stack == stacks.data();
    Scalars own = scalars_of_product(stack, choices, is_first ? tokens : 0);
    own.merge(derive_one_product(stack, choices, own.integer("k"), own.integer("n")).value_or(Scalars()));
    own["arithmetic"] = dense_declaration(choices.text("arithmetic"), ExpertOperation::kLayer);
    inputs.merge(stack.draw(data, own, used));
  }
  if (quantizes(choices) && choices.flag(kSparse)) {
    silence_most_hidden_values(choices, data.random, inputs);
    keep_few_channels(data.random, inputs.at("x"));
  }
  level_tokens(stacks, choices, inputs);
  return inputs;
}

// --- The contract.

std::vector<ScalarRole> layer_scalars(const Stacks& stacks) {
  std::vector<ScalarRole> scalars{
      rows_scalar("tokens, from 0"),
      {"k", "the hidden size"},
      {"n", "the intermediate size"},
      {"top_k", "the experts of each token"},
      {"experts", "on this rank: the first extent of each tensor of the layer"},
      {"global_experts", "on all ranks together"},
      {"has_expert_map", "if 0, there is only this rank"},
      {"invalid_ids", "if 1, some of topk_ids are -1"},
      {"activation", "silu: the columns of w13 are [gate | up]; swiglu_oai: they alternate, with gpt-oss's function"},
      {"router_on_input", "if 1, the router's weight multiplies the first product, and not the second"}};
  const Contract& dense = stacks[0].dense();
  for (const ScalarRole& scalar : dense.scalars) {
    if (!is_of_each_product(dense, scalar.name)) {
      if (!describes_rows(scalar.name)) scalars.push_back(scalar);
      continue;
    }
    for (const ExpertStack& stack : stacks) scalars.push_back({stack.prefix() + scalar.name, scalar.meaning});
  }
  return scalars;
}

std::vector<TensorRole> layer_tensors(const Stacks& stacks) {
  std::vector<TensorRole> tensors;
  for (const ExpertStack& stack : stacks) {
    const Contract& dense = stack.dense();
    for (TensorRole tensor : stack.tensors()) {
      for (std::string& extent : tensor.shape) {
        for (const ScalarRole& scalar : dense.scalars) {
          if (is_of_each_product(dense, scalar.name) && depends_on(extent, scalar.name))
            extent = std::regex_replace(extent, std::regex("\\b" + scalar.name + "\\b"), stack.prefix() + scalar.name);
        }
      }
      tensors.push_back(std::move(tensor));
    }
  }
  return joined(
      tensors, {{"x", kInput, kF16, {"m", "k"}, "the tokens", "", "dtype"},
                {"topk_ids", kInput, kI32, {"m", "top_k"}, "global expert numbers, or -1 for none"},
                {"topk_weights", kInput, kF32, {"m", "top_k"}, "the router's; they need not add up to 1"},
                {"expert_map", kInput, kI32, {"global_experts"}, "each expert's local number, or -1", "has_expert_map"},
                {"y", kOutput, kF16, {"m", "k"}, "the weighted sum of each token's routes on this rank", "", "dtype"}});
}

std::vector<Axis> layer_axes(const ExpertStack& stack) {
  std::vector<Axis> axes = stack.axes_without({"m", "k", "n", "probe", "rows", "strides", "swiglu"});
  // y has 16 bits, and so has x. The layer's own quantizer has no zero point, and no blocks of FP4 or Q8_1.
  const std::map<std::string, std::vector<Scalar>> left_out{
      {"dtype", {"f32"}}, {"x_dtype", {"e2m1", "q8_1"}}, {"x_scaling", {"tensor"}}};
  const bool has_x_zero_point = stack.dense().is_of_activations("x_zero_point");
  for (Axis& axis : axes) {
    if (left_out.contains(axis.name))
      std::erase_if(axis.values,
                    [&](const Scalar& value) { return std::ranges::count(left_out.at(axis.name), value) != 0; });
    if (axis.name == "has_zero_point" && has_x_zero_point) axis.values = {0};
  }
  if (std::ranges::count(axes, "x_scaling", &Axis::name) != 0) axes.push_back({kSparse, {0, 1}});
  return joined(joined(axes, routing_axes()), {size_axis("m", {1, 0, 2, 5, 17, 70}, {}, {kMostRows}),
                                               size_axis("k", {1, 40, 136}, {520}, {kMostExpertChannels}),
                                               size_axis("n", {1, 40, 136}, {520}, {kMostExpertChannels}),
                                               {"experts", {2, 1, 3, 8, 17}, Axis::kSize},
                                               top_k_axis(),
                                               {"probe", {"cover", "fractions", "dense"}},
                                               {"has_expert_map", {0, 1}},
                                               {"invalid_ids", {0, 1}},
                                               {"activation", {"silu", "swiglu_oai"}},
                                               {"router_on_input", {0, 1}}});
}

// A faulty second product may read the hidden values of a dropped route. Nothing has written them, so they still hold
// the workspace's NaN, and so does the token that they reach.
AllowedProducts with_unwritten_rows_read(AllowedProducts allowed, const Product& second, Index top_k) {
  for (Index route = 0; route < std::ssize(second.token_of_row); ++route) {
    if (second.group_of(route) != Product::kNoGroup && second.group_of(second.token_of(route)) == Product::kNoGroup)
      allowed.lowest.row(route / top_k).setConstant(std::numeric_limits<double>::quiet_NaN());
  }
  return allowed;
}

ChainAbilities layer_chain(const Stacks& stacks) {
  const ProductAbilities& dense = stacks[0].dense().as_product();
  return {.arithmetic = expert_arithmetic(dense, ExpertOperation::kLayer),
          .allowed =
              [stacks](const Problem& problem, const std::function<void(Product&)>& change) {
                LayerOfExperts layer = read_layer(stacks, problem);
                change(layer.first);
                change(layer.second);
                return with_unwritten_rows_read(layer.allowed(), layer.second, problem.scalars.integer("top_k"));
              },
          .first_accepts = "bias_dtype=none"};
}

ExpertAbilities layer_experts(const Stacks& stacks) {
  return {.weights = joined(stacks[0].weights(), stacks[1].weights()),
          .use = [](const Problem& problem) -> ExpertAbilities::Use {
            const Indices experts = local_experts(problem.scalars, problem.inputs);
            return {std::ssize(used_experts(experts)), std::ssize(experts) - std::ranges::count(experts, kNoExpert),
                    3 * problem.scalars.integer("k") * problem.scalars.integer("n")};
          },
          .judge_sample =
              [stacks](const Problem& problem, const Tensor& y) {
                for (Index i = 0; i < y.size(); ++i) {
                  if (std::isnan(y.at(i))) expect(false, "y{} is NaN, as it was before the call", y.spec().position(i));
                }
                const Indices last{problem.scalars.small("m") - 1};
                judge_layer(read_tokens(stacks, problem, last), to_matrix<double>(pick_rows(y, last)));
              }};
}

void keep_few_routed_tokens(Problem& problem, TensorMap& outputs) {
  keep_few_rows(problem, outputs, [](Problem& kept, const Indices& rows) {
    for (const char* name : {"x", "topk_ids", "topk_weights"}) kept.inputs[name] = pick_rows(kept.input(name), rows);
    kept.scalars["m"] = std::ssize(rows);
  });
}

}  // namespace

Contract expert_layer(const DenseProduct& dense) {
  constexpr Index kTokens = 5;
  if (dense->stages.contains(Stage::kScalesRotations))
    throw Unsupported("moe.layer has no rotations; judge each of its products with moe.matmul");
  const Stacks stacks{ExpertStack(dense, "w13_"), ExpertStack(dense, "w2_")};
  const auto y_type = [](const Problem& problem) { return float_dtype(problem.scalars.text("dtype")); };
  return with_independent_rows(
      {.name = "moe.layer",
       .summary = "A layer of experts, in the format that the kernel declares: both products, the activation and the "
                  "weighted sum.",
       .scalars = layer_scalars(stacks),
       .tensors = layer_tensors(stacks),
       .axes = layer_axes(stacks[0]),
       .derive = [stacks](Scalars& choices, const Acceptance& rules) { return derive_layer(stacks, choices, rules); },
       .generate = [stacks](Data& data) { return generate_layer(stacks, data); },
       .reference = [=](const Problem& problem) -> TensorMap {
         return {{"y", to_tensor(y_type(problem), read_layer(stacks, problem).result())}};
       },
       .judge =
           [stacks](const Problem& problem, const TensorMap& outputs) {
             return judge_layer(read_layer(stacks, problem), to_matrix<double>(tensor_named(outputs, "y")));
           },
       .marks = mark_spoiled_tokens,
       .chain = layer_chain(stacks),
       .experts = layer_experts(stacks),
       .stages = {Stage::kMixesExperts},
       .keep_sample = keep_few_routed_tokens,
       .with_activations = {"topk_ids", "topk_weights", "expert_map"},
       .has_layer = true,
       .variations = joined(
           many_experts_variations({{kManyExperts, 1}, {"m", kTokens}, {"k", 1}, {"n", 1}, {"has_expert_map", 0}}),
           last_tile_variations(*dense, {"k", "n"}, {{"has_expert_map", 0}, {"invalid_ids", 0}})),
       .large_choices = {{{"probe", "cover"}, {kMayLimit, 1}}},
       .longest_cases = {{{"m", kMostRows}, {"top_k", 2}, {"has_expert_map", 0}, {"invalid_ids", 0}},
                         {{"k", kMostExpertChannels}},
                         {{"n", kMostExpertChannels}}},
       .decoys = [=](const Problem& problem,
                     Random& random) { return layer_decoys(read_layer(stacks, problem), y_type(problem), random); },
       .usual_rules = {"activation=silu", "router_on_input=0"},
       .constants = dense->constants,
       .judged_by = "ranges that follow its declared arithmetic through both products",
       .arithmetic_keys = with_expert_keys(dense->arithmetic_keys, ExpertOperation::kLayer)},
      "x");
}

}  // namespace quantcheck
