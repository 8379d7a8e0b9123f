#include "properties/products/contract.hpp"

#include "properties/contracts/common.hpp"
#include "properties/products/arithmetic_keys.hpp"
#include "properties/products/decoys.hpp"
#include "properties/products/strides.hpp"
#include "properties/products/tensor_parallel.hpp"

namespace quantcheck {
namespace {

constexpr const char* kExponent = "exponent";  // A choice: x and the bias are multiplied by 2 to this power.

std::vector<ScalarRole> product_scalars() {
  return {rows_scalar("rows of x and y, from 0: batch * sequence"),
          {"batch", "x's first extent"},
          {"sequence", "its second"},
          {"strided", kStridedMeaning},
          {"batch_stride", "of x, in elements"},
          {"row_stride", "likewise"},
          {"dtype", "of x and y: f16 or bf16"},
          {"bias_dtype", "none, f32, or the same as dtype"},
          {"swiglu", "if 1, the columns are [gate | up], and y = silu(gate) * up"},
          {"out_n", "n, or with SwiGLU n / 2"}};
}

std::vector<TensorRole> product_tensors() {
  return {{"x",
           kInput,
           kF16,
           {"batch", "sequence", "k"},
           "activations; the last axis is dense",
           "",
           "dtype",
           {"batch_stride", "row_stride"}},
          {.name = "bias",
           .role = kInput,
           .dtype = kF32,
           .shape = {"n"},
           .meaning = "added before SwiGLU, in the natural column order",
           .dtype_scalar = "bias_dtype",
           .may_be_none = true},
          {"y", kOutput, kF16, {"m", "out_n"}, "the result", "", "dtype"}};
}

// Sizes lie on both sides of the usual tiles: 8, 16, 32 and 64 rows, 64 channels, and 32 and 128 columns.
std::vector<Axis> product_axes(const ProductFormat& format) {
  return {size_axis("m", {1, 0, 2, 8, 9, 16, 17, 32, 33, 64, 65, 130, kTallRows}, {}, {kMostRows, SizeRange::kAlways}),
          size_axis("k", {1, 40, 64, 72, 136, 330, 1088}, {4096, 11008}, {kMostChannels}),
          size_axis("n", {1, 20, 34, 128, 133, 264}, {520},
                    {kMostColumns, SizeRange::kAlways, kColumnUnit, 0, "swiglu", "padded_n"}),
          {"probe", {"cover", "one_hot", "width", "pair", "dense"}},
          {"rows", {"given", "needed"}},
          {"dtype", format.dtypes},
          {"bias", {"none", "io", "f32"}},
          {"swiglu", {0, 1}},
          {"batch", {1, 2, 3}},
          {"strides", {"dense", "padded", "odd"}, Axis::kChoice, {"huge", "huge_odd"}},
          {"arithmetic", {""}},
          {"keep_shape", {0}},
          parallel_axis(format.shard != nullptr)};
}

void derive_strides(Scalars& choices) {
  const StrideKind& kind = StrideKind::named(choices.text("strides"));
  if (kind.is_huge) choices["m"] = 3;
  if (choices.integer("m") % choices.integer("batch") != 0) choices["batch"] = 1;
  const Index sequence = choices.integer("m") / choices.integer("batch");
  const Index row_stride = kind.row_stride(choices.integer("k"));
  choices["sequence"] = sequence;
  choices["row_stride"] = row_stride;
  choices["batch_stride"] = sequence * row_stride + 2 * kind.gap();
  choices["strided"] = kind.strided();
}

bool derive_product(const ProductFormat& format, Scalars& choices, const Acceptance& rules) {
  // Each huge case maps 4 GB, and is worth having only with the probe that shows the most.
  if (StrideKind::named(choices.text("strides")).is_huge &&
      (choices.text("probe") != "cover" || choices.text("rows") != "given"))
    return false;
  if (choices.contains(kExponent) && !Arithmetic(choices.text("arithmetic"), kBF16).has_bfloat_range()) return false;
  limit_work(choices, rules);
  rules.round_up(choices, "n", choices.flag("swiglu") ? 2 : 1);
  if (!derive_parallel(format, choices, rules) || !format.derive(choices, rules)) return false;
  if (choices.text("rows") == "needed") take_needed_rows(choices, rules, Probe(choices, format.element).needed_rows());
  derive_strides(choices);
  choices["bias_dtype"] = choices.text("bias") == "io" ? choices.at("dtype") : choices.at("bias");
  choices["out_n"] = choices.integer("n") / (choices.flag("swiglu") ? 2 : 1);
  return true;
}

TensorMap generate_product(const ProductFormat& format, Data& data) {
  const Scalars& choices = data.choices();
  const Probe probe(choices, format.element);
  TensorMap inputs = format.generate(data, probe);
  const double factor = std::ldexp(1.0, choices.contains(kExponent) ? choices.small(kExponent) : 0);
  inputs["x"] =
      to_tensor<double>(float_dtype(choices.text("dtype")), factor * probe.activations(data, choices.integer("m")))
          .reshaped({choices.integer("batch"), choices.integer("sequence"), choices.integer("k")});
  if (choices.text("bias_dtype") == "none") return inputs;
  const DType type = float_dtype(choices.text("bias_dtype"));
  inputs["bias"] =
      to_tensor<double>(type, factor * probe.bias(data, choices.integer("n"), type)).reshaped({choices.integer("n")});
  return inputs;
}

std::vector<Variation> product_variations(const ProductFormat& format) {
  constexpr int kFractionCases = 12;
  constexpr int kRangeCases = 3;
  const auto bfloat_times = [](Index exponent) {
    return Scalars{{"dtype", "bf16"}, {"swiglu", 0}, {kExponent, exponent}};
  };
  std::vector<Variation> variations{{"the probe fractions", {{"probe", "fractions"}}, kFractionCases},
                                    {"bf16 above the range of fp16", bfloat_times(24), kRangeCases},
                                    {"bf16 below the range of fp16", bfloat_times(-40), kRangeCases}};
  if (format.has_zero_points) variations.push_back(symmetric_variation());
  return variations;
}

// Many kernels have another way for a few rows, as in decoding.
std::vector<Variation> telling_probes() {
  constexpr int kCases = 12;
  const auto probing = [](const std::string& probe, Scalars rows) {
    rows.insert({{"probe", probe}, {"swiglu", 0}});
    return Variation{"the probe " + probe, std::move(rows), kCases};
  };
  const Scalars many_rows{{"rows", "needed"}};
  const Scalars one_row{{"rows", "given"}, {"m", 1}};
  return {probing("outlier", many_rows), probing("two_hot", many_rows), probing("outlier", one_row)};
}

// Whether a row's result is the same alone as among many.
void observe_batches(const ProductFormat& format, Problem problem, const RunProblem& run, Traits& traits) {
  if (problem.notes.probe != ProbeKind::kDense || problem.scalars.integer("m") == 0) return;
  const Doubles row = problem.doubles("x").topRows(1);
  if (problem.scalars.text("bias_dtype") != "none" && !problem.scalars.flag("swiglu"))
    cancel_first_row(problem, read_product(format, problem));
  observe_batch_invariance(traits, [&](Index rows) {
    set_activations(problem, row.replicate(rows, 1));
    return run(problem);
  });
}

ProductAbilities product_abilities(const ProductFormat& format) {
  ProductAbilities abilities{
      .read = [format](const Problem& problem) { return read_product(format, problem); },
      .arithmetic = [](const std::string& declaration, DType dtype) { return Arithmetic(declaration, dtype); },
      .notes =
          [](const Scalars& choices) {
            return Notes{choices.text("arithmetic"), parse_probe(choices.text("probe")),
                         parse_split(choices.text("parallel"))};
          },
      .read_activations = read_plain_activations,
      .keep_rows =
          [](Problem& problem, const Indices& rows) {
            set_activations(problem, to_matrix<double>(pick_rows(problem.input("x"), rows)));
          },
      .draw_activations = [element = format.element](Scalars choices, const Problem&, bool exact,
                                                     std::uint64_t seed) -> TensorMap {
        choices["probe"] = exact ? "cover" : "dense";
        Data data(choices, seed, nullptr);
        const Tensor x = draw_many_rows(float_dtype(choices.text("dtype")), choices.integer("m"),
                                        [&](Index rows) { return Probe(choices, element).activations(data, rows); });
        return {{"x", x.reshaped({choices.integer("batch"), choices.integer("sequence"), choices.integer("k")})}};
      },
      .weights = format.matrices,
      .first_accepts = fmt::format("dtype={} strided=0 bias_dtype=none swiglu=0", describe(format.dtypes.front())),
      .narrowing = [element = format.element](const Scalars& choices) { return Probe(choices, element).narrowing(); }};
  if (format.shard != nullptr)
    abilities.split = [format](const Problem& problem) { return problems_of_ranks(format, problem); };
  return abilities;
}

}  // namespace

void lower_to(Scalars& choices, const Acceptance& rules, const std::string& name, Index most) {
  Scalars lowered{{name, most}};
  if (rules.round_up(lowered, name, 1) < choices.integer(name) && !rules.broken_rule(lowered))
    choices[name] = lowered.at(name);
}

void limit_work(Scalars& choices, const Acceptance& rules) {
  constexpr Index kLongRows = 1025;
  constexpr Index kFewChannels = 72;
  constexpr Index kFewColumns = 34;
  // As for a model's layer, or a shape that was asked for.
  if (choices.flag("keep_shape")) return;
  const bool tall = choices.integer("m") >= kTallRows && choices.text("rows") == "given";
  if (tall) lower_to(choices, rules, "k", kFewChannels);
  if (tall || choices.integer("k") >= kLongRows) lower_to(choices, rules, "n", kFewColumns);
}

void take_needed_rows(Scalars& choices, const Acceptance& rules, Index needed) {
  constexpr Index kMostActivations = Index{1} << 22;
  const Index given = choices.integer("m");
  choices["m"] = std::min(needed, ceil_div(kMostActivations, choices.integer("k")));
  if (rules.broken_rule({{"m", rules.round_up(choices, "m", 1)}})) choices["m"] = given;
}

void cancel_first_row(Problem& problem, const Product& product) {
  Tensor& bias = problem.inputs.at("bias");
  const Doubles sums = product.activations().topRows(1) * product.declared_weights(product.groups.front());
  bias = to_tensor<double>(bias.dtype(), -sums).reshaped(bias.shape());
}

void observe_batch_invariance(Traits& traits, const std::function<TensorMap(Index rows)>& result_among) {
  constexpr Index kCompany = 130;
  const TensorMap alone = result_among(1);
  const TensorMap together = result_among(kCompany);
  if (alone.empty() || together.empty()) return;
  bool& invariant = traits.try_emplace("batch_invariant", true).first->second;
  invariant = invariant &&
              std::ranges::equal(alone.at("y").bytes(), together.at("y").bytes().last(alone.at("y").bytes().size()));
}

ScaledMatrix read_plain_activations(const Problem& problem) { return plain_activations(problem.doubles("x")); }

Tensor draw_many_rows(DType dtype, Index rows, const std::function<Doubles(Index rows)>& draw) {
  constexpr Index kDrawnRows = 64;
  const Tensor first_rows = to_tensor(dtype, draw(std::min(rows, kDrawnRows)));
  const Index channels = first_rows.shape()[1];
  const Index item = dtype_size(dtype);
  Tensor all({dtype, {rows, channels}});
  for (Index m = 0; m < rows; ++m) {
    const auto source = first_rows.bytes().subspan(m % kDrawnRows * channels * item, channels * item);
    std::ranges::rotate_copy(source, source.begin() + m / kDrawnRows % channels * item,
                             &all.bytes()[m * channels * item]);
  }
  return all;
}

Product read_product(const ProductFormat& format, const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  RowGroup all{format.read(problem)};
  require(scalars.integer("m") == scalars.integer("batch") * scalars.integer("sequence"), "m must be batch * sequence");
  require(scalars.text("dtype") != "f32" && scalars.integer("n") > 0, "dtype must be f16 or bf16, and n positive");
  const Arithmetic arithmetic(problem.notes.arithmetic, float_dtype(scalars.text("dtype")));
  Doubles x = problem.doubles("x");
  all.bias = scalars.text("bias_dtype") == "none" ? Doubles::Zero(1, scalars.integer("n")) : problem.doubles("bias");
  if (arithmetic.io.flushes_subnormals) {
    const auto flushed = [&](double value) { return arithmetic.io.round(value); };
    x = x.unaryExpr(flushed);
    if (scalars.text("bias_dtype") != "f32") all.bias = all.bias.unaryExpr(flushed);
  }
  Product product{plain_activations(x), {}, arithmetic, scalars.flag("swiglu")};
  product.groups.push_back(std::move(all));
  return product;
}

void set_activations(Problem& problem, const Doubles& x) {
  problem.inputs["x"] = to_tensor(problem.input("x").dtype(), x).reshaped({1, x.rows(), x.cols()});
  for (const auto& [name, value] : Scalars{{"m", x.rows()},
                                           {"batch", 1},
                                           {"sequence", x.rows()},
                                           {"strided", 0},
                                           {"row_stride", x.cols()},
                                           {"batch_stride", x.size()}}) {
    problem.scalars[name] = value;
  }
}

Contract with_product_judge(Contract contract) {
  const auto read = contract.as_product().read;
  const auto output_type = [](const Problem& problem) { return float_dtype(problem.scalars.text("dtype")); };
  contract.reference = [=](const Problem& problem) -> TensorMap {
    const Doubles y = read(problem).result();
    return {{"y", to_tensor(output_type(problem), y)}};
  };
  contract.judge = [=](const Problem& problem, const TensorMap& outputs) {
    return judge_product(read(problem), to_matrix<double>(tensor_named(outputs, "y")));
  };
  contract.decoys = [=](const Problem& problem, Random& random) {
    return product_decoys(read(problem), output_type(problem), random);
  };
  contract.keep_sample = [keep = contract.as_product().keep_rows](Problem& problem, TensorMap& outputs) {
    keep_few_rows(problem, outputs, keep);
  };
  contract.stages.insert(Stage::kMultiplies);
  contract.has_layer = true;
  return with_independent_rows(std::move(contract), "x");
}

Contract make_product_contract(const ProductFormat& format) {
  return with_product_judge(
      {.name = format.name,
       .summary = "x times " + format.weights + ", with an optional bias and SwiGLU.",
       .scalars = joined(format.scalars, product_scalars()),
       .tensors = joined(format.tensors, product_tensors()),
       .axes = joined(format.axes, product_axes(format)),
       .derive = [format](Scalars& choices, const Acceptance& rules) { return derive_product(format, choices, rules); },
       .generate = [format](Data& data) { return generate_product(format, data); },
       .relate =
           [format](const Problem& problem, const RunProblem& run, Traits& traits) {
             observe_batches(format, problem, run, traits);
             expect_shards_agree(format, problem, run);
           },
       .product = product_abilities(format),
       .own_codes = format.own_codes,
       .stages = format.stages,
       .variations = product_variations(format),
       .large_choices = {{{"probe", "fractions"}}, {{"probe", "cover"}}},
       .judged_by = "its declared arithmetic: exactly where no sum can round, and otherwise by the worst case",
       .quick_cases = 160,
       .arithmetic_keys =
           keys_without(common_product_keys(), {format.element.is_integer() ? "weights=rounded_table" : "zero_point"}),
       .telling_variations = telling_probes()});
}

}  // namespace quantcheck
