// The operations of a decoder besides its quantized products. Activations are fp16, and the residual stream fp32.
#include "properties/contracts/common.hpp"
#include "properties/judges/transformer.hpp"
#include "properties/products/judge.hpp"

namespace quantcheck {
namespace {

constexpr const char* kByWorstCase = "the worst-case error of fp32 arithmetic, and one rounding to fp16";
constexpr int kModelCases = 32;

std::vector<ScalarRole> token_scalars() { return {rows_scalar("tokens"), {"k", "channels"}}; }
std::vector<Axis> token_axes(Index most_rows = kMostTokens) {
  return {size_axis("m", {1, 2, 9, 33}, {130}, {most_rows, SizeRange::kAlways}),
          size_axis("k", {1, 7, 32, 100, 264}, {4096}, {kMostChannels}),
          {"values", {"normal", "outliers", "offset", "tiny", "integers"}}};
}
TensorRole token_tensor(const char* name, Role role, const char* meaning) {
  return {name, role, kF16, {"m", "k"}, meaning};
}
std::vector<ScalarRole> with_bias_scalar(const std::vector<ScalarRole>& scalars) {
  return joined(scalars, {{"has_bias", "if 0, there is no bias"}});
}

Floats normal_matrix(Data& data, Index rows, Index columns) {
  return tabulate<float>(rows, columns, [&](Index, Index) { return data.random.normal(); });
}
Tensor normal_vector(Data& data, Index size) { return as_f32(normal_matrix(data, 1, size)).reshaped({size}); }

// Small integers have exact sums, and tiny values show a misplaced epsilon.
Floats token_values(Data& data, Index rows, Index columns) {
  constexpr double kOutlier = 24;
  constexpr double kOffset = 4;
  constexpr double kTiny = 0x1p-9;
  if (data.is_real() && columns == data.choices().integer("k")) return data.activations(rows);
  const std::string& kind = data.choices().text("values");
  return tabulate<float>(rows, columns, [&](Index, Index) {
    const double value = data.random.normal();
    if (kind == "outliers") return data.random.one_in(16) ? kOutlier * value : value;
    if (kind == "integers") return std::rint(value);
    return kind == "tiny" ? kTiny * value : value + (kind == "offset" ? kOffset : 0);
  });
}
Floats token_values(Data& data) { return token_values(data, data.choices().integer("m"), data.choices().integer("k")); }

Doubles bias_or_zeros(const Problem& problem, const char* size) {
  return problem.scalars.flag("has_bias") ? problem.doubles("bias") : Doubles::Zero(1, problem.scalars.integer(size));
}

// Completes a contract whose only output is fp16.
Contract judged_by_errors(Contract contract, const char* output, Doubles (*exact)(const Problem&),
                          Doubles (*errors)(const Problem&)) {
  contract.reference = [=](const Problem& problem) -> TensorMap {
    return {{output, as_f16(Doubles(exact(problem).unaryExpr([](double value) { return kHalfFormat.round(value); })))}};
  };
  contract.judge = [=](const Problem& problem, const TensorMap& outputs) {
    return judge_rounded(output, to_matrix<double>(tensor_named(outputs, output)), exact(problem), errors(problem));
  };
  contract.judged_by = kByWorstCase;
  contract.quick_cases = kModelCases;
  return contract;
}

Product dense_product(const Problem& problem) {
  const RowGroup all{ScaledMatrix::unscaled(problem.floats("weight")), bias_or_zeros(problem, "n")};
  return {plain_activations(problem.doubles("x")), {all}, Arithmetic("", kF16)};
}

void keep_few_tokens(Problem& problem, TensorMap& outputs) {
  keep_few_rows(problem, outputs, [](Problem& part, const Indices& rows) {
    part.inputs["x"] = pick_rows(part.input("x"), rows);
    part.scalars["m"] = std::ssize(rows);
  });
}

Contract model_linear() {
  return {
      .name = "model.linear",
      .summary = "x times unquantized weights, with an optional bias; summed in fp32.",
      .scalars = with_bias_scalar(joined(token_scalars(), {{"n", "output channels"}})),
      .tensors = {token_tensor("x", kInput, "activations"),
                  {"weight", kInput, kF16, {"k", "n"}, "the weights"},
                  {"bias", kInput, kF32, {"n"}, "added before the rounding", "has_bias"},
                  {"y", kOutput, kF16, {"m", "n"}, "the result"}},
      .axes = joined(token_axes(kMostRows),
                     {size_axis("n", {1, 20, 133, 520}, {2100}, {kMostColumns, SizeRange::kAlways, kColumnUnit}),
                      {"has_bias", {0, 1}}}),
      .derive = derive_as_chosen,
      .generate =
          [](Data& data) {
            constexpr float kWeightStep = 0x1p-6F;
            constexpr float kWeightSteps = 8;
            const Index columns = data.choices().integer("n");
            Floats weights = kWeightSteps * normal_matrix(data, data.choices().integer("k"), columns);
            if (data.choices().text("values") == "integers") weights = weights.array().rint();
            TensorMap inputs{{"weight", as_f16(Floats(kWeightStep * weights))}};
            inputs["x"] = as_f16(token_values(data));
            if (data.choices().flag("has_bias")) inputs["bias"] = normal_vector(data, columns);
            return inputs;
          },
      .reference = [](const Problem& problem) -> TensorMap { return {{"y", as_f16(dense_product(problem).result())}}; },
      .judge =
          [](const Problem& problem, const TensorMap& outputs) {
            return judge_product(dense_product(problem), to_matrix<double>(tensor_named(outputs, "y")));
          },
      .keep_sample = keep_few_tokens,
      .has_layer = true,
      .judged_by = "equality where no sum can round, and otherwise the worst case",
      .quick_cases = kModelCases};
}

template <auto kFunction>
Doubles of_norm(const Problem& problem) {
  return kFunction(problem.doubles("x"), problem.doubles("weight"), bias_or_zeros(problem, "k"),
                   problem.scalars.real("epsilon"), problem.scalars.flag("centred"));
}

Contract model_norm() {
  return judged_by_errors(
      {.name = "model.norm",
       .summary = "RMSNorm or LayerNorm of each token.",
       .scalars = with_bias_scalar(joined(token_scalars(), {{"epsilon", "added to the mean square"},
                                                            {"centred", "if 1, the mean is subtracted first"}})),
       .tensors = {{"x", kInput, kF32, {"m", "k"}, "the residual stream"},
                   {"weight", kInput, kF32, {"k"}, "multiplies each channel"},
                   {"bias", kInput, kF32, {"k"}, "added last", "has_bias"},
                   token_tensor("y", kOutput, "the result")},
       .axes = joined(token_axes(), {{"epsilon", {1e-5, 1e-6}}, {"centred", {0, 1}}, {"has_bias", {0, 1}}}),
       .derive = derive_as_chosen,
       .generate =
           [](Data& data) {
             const Index channels = data.choices().integer("k");
             TensorMap inputs{{"x", as_f32(token_values(data))}, {"weight", normal_vector(data, channels)}};
             if (data.choices().flag("has_bias")) inputs["bias"] = normal_vector(data, channels);
             return inputs;
           }},
      "y", of_norm<normalise>, of_norm<norm_errors>);
}

ScalarRole head_size_scalar() { return {"head_size", "channels of a head: even, and at most 256"}; }
Axis head_size_axis() { return {"head_size", {2, 16, 64, 80, 128, 256}}; }

template <auto kFunction>
Doubles of_rotation(const Problem& problem) {
  return kFunction(problem.doubles("x"), problem.doubles("cosines"), problem.doubles("sines"));
}

Contract model_rope() {
  return judged_by_errors(
      {.name = "model.rope",
       .summary = "Rotary positions: turns the channels i and i + head_size / 2 of each head, in place.",
       .scalars = joined(token_scalars(), {head_size_scalar()}),
       .tensors = {token_tensor("x", kInOut, "queries or keys"),
                   {"cosines", kInput, kF32, {"m", "head_size/2"}, "of each token's angles"},
                   {"sines", kInput, kF32, {"m", "head_size/2"}, "likewise"}},
       .axes = joined(token_axes(), {head_size_axis()}),
       .derive = [](Scalars& choices,
                    const Acceptance& rules) { return rules.round_up(choices, "k", choices.integer("head_size")) > 0; },
       .generate = [](Data& data) -> TensorMap {
         // The tangents of the half angles, as the maths library may differ between machines.
         const Eigen::ArrayXXf t =
             normal_matrix(data, data.choices().integer("m"), data.choices().integer("head_size") / 2);
         return {{"x", as_f16(token_values(data))},
                 {"cosines", as_f32(Floats((1 - t * t) / (1 + t * t)))},
                 {"sines", as_f32(Floats(2 * t / (1 + t * t)))}};
       }},
      "x", of_rotation<rotate_heads>, of_rotation<rotation_errors>);
}

Attention attention_of(const Problem& problem) {
  return {problem.doubles("queries"),           problem.doubles("keys"),           problem.doubles("values"),
          problem.scalars.integer("head_size"), problem.scalars.integer("window"), problem.scalars.real("scale")};
}

bool derive_attention(Scalars& choices, const Acceptance& rules) {
  const Index size = choices.integer("head_size");
  const Index sharing = choices.integer("sharing");
  choices["kv_k"] = rules.round_up(choices, "k", size * sharing) / sharing;
  choices["length"] = choices.integer("m") + choices.integer("past");
  choices["scale"] = 1 / std::sqrt(static_cast<double>(size));
  return true;
}

// A token's result depends on all before it, and judging costs their square.
std::vector<Axis> attention_token_axes() {
  constexpr Index kMostJudgedTokens = 300;
  constexpr Index kMostJudgedChannels = 1024;
  std::vector<Axis> axes = token_axes();
  axes[0].range = {kMostTokens, SizeRange::kOnlyForAddresses, 1, kMostJudgedTokens};
  axes[1].range = {kMostChannels, SizeRange::kOnlyForAddresses, 1, kMostJudgedChannels};
  return axes;
}

Contract model_attention() {
  return judged_by_errors(
      {.name = "model.attention",
       .summary = "Causal attention of the last m tokens, with grouped queries and an optional window.",
       .scalars = joined(token_scalars(), {head_size_scalar(),
                                           {"kv_k", "channels of the keys; k / kv_k neighbouring heads share one"},
                                           {"length", "all tokens so far, at least m"},
                                           {"window", "how many tokens a query sees, itself among them; 0 for all"},
                                           {"scale", "multiplies the scores"}}),
       .tensors = {token_tensor("queries", kInput, "heads side by side"),
                   {"keys", kInput, kF16, {"length", "kv_k"}, "likewise"},
                   {"values", kInput, kF16, {"length", "kv_k"}, "likewise"},
                   token_tensor("y", kOutput, "the result")},
       .axes = joined(attention_token_axes(),
                      {head_size_axis(), {"sharing", {1, 3}}, {"past", {0, 1, 40, 270}}, {"window", {0, 1, 5, 260}}}),
       .derive = derive_attention,
       .generate = [](Data& data) -> TensorMap {
         const Index length = data.choices().integer("length");
         const Index channels = data.choices().integer("kv_k");
         return {{"queries", as_f16(token_values(data))},
                 {"keys", as_f16(token_values(data, length, channels))},
                 {"values", as_f16(normal_matrix(data, length, channels))}};
       }},
      "y", [](const Problem& problem) { return attention_of(problem).result(); },
      [](const Problem& problem) { return attention_errors(attention_of(problem)); });
}

Doubles gate_factors(const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  return scalars.flag("gated") ? problem.doubles("up") : Doubles::Ones(scalars.integer("m"), scalars.integer("k"));
}

Contract model_activation() {
  return judged_by_errors(
      {.name = "model.activation",
       .summary = "y = f(x), or with a gate f(x) * up.",
       .scalars = joined(token_scalars(), {{"function", "silu, gelu_tanh or gelu"}, {"gated", "if 0, there is no up"}}),
       .tensors = {token_tensor("x", kInput, "the arguments"),
                   {"up", kInput, kF16, {"m", "k"}, "the factors", "gated"},
                   token_tensor("y", kOutput, "the result")},
       .axes = joined(token_axes(), {{"function", {"silu", "gelu_tanh", "gelu"}}, {"gated", {0, 1}}}),
       .derive = derive_as_chosen,
       .generate =
           [](Data& data) {
             TensorMap inputs{{"x", as_f16(token_values(data))}};
             if (data.choices().flag("gated")) inputs["up"] = as_f16(token_values(data));
             return inputs;
           }},
      "y",
      [](const Problem& problem) -> Doubles {
        const Activation kind = parse_activation(problem.scalars.text("function"));
        return problem.doubles("x")
            .unaryExpr([&](double x) { return activate(kind, x); })
            .cwiseProduct(gate_factors(problem));
      },
      [](const Problem& problem) { return activation_errors(problem.doubles("x"), gate_factors(problem)); });
}

Contract model_residual() {
  return {.name = "model.residual",
          .summary = "Adds a module's output to the residual stream.",
          .scalars = token_scalars(),
          .tensors = {{"stream", kInOut, kF32, {"m", "k"}, "the residual stream"},
                      token_tensor("update", kInput, "the module's output")},
          .axes = token_axes(),
          .derive = derive_as_chosen,
          .generate = [](Data& data) -> TensorMap {
            return {{"stream", as_f32(token_values(data))}, {"update", as_f16(token_values(data))}};
          },
          .reference = [](const Problem& problem) -> TensorMap {
            return {{"stream", as_f32(Floats(problem.floats("stream") + problem.floats("update")))}};
          },
          .quick_cases = kModelCases};
}

}  // namespace

std::vector<Contract> model_contracts() {
  std::vector<Contract> tokenwise{
      with_independent_rows(with_stage(Stage::kNormalises, model_norm()), "x"),
      with_independent_rows(model_rope(), "x"), with_stage(Stage::kAttends, model_attention()),
      with_independent_rows(model_activation(), "x"), with_independent_rows(model_residual(), "update")};
  for (Contract& contract : tokenwise) contract.has_fresh_inputs = true;
  return joined<Contract>({with_independent_rows(model_linear(), "x")}, tokenwise);
}

}  // namespace quantcheck
