#include "properties/products/narrow/contract.hpp"

#include "properties/contracts/common.hpp"
#include "properties/products/arithmetic_keys.hpp"
#include "properties/products/contract.hpp"
#include "properties/products/strides.hpp"
#include "properties/spoiled_rows.hpp"

namespace quantcheck {
namespace {

constexpr Index kLongSum = 1088;

bool is_16_bit(const std::string& type) { return type == "f16" || type == "bf16"; }

std::vector<ScalarRole> narrow_scalars() {
  return joined(matrix_scalars(),
                {rows_scalar("rows of x and y, from 0"),
                 {"bits", "of a weight's code"},
                 {"dtype", "of y: f16, bf16 or f32"},
                 {"x_quantized", "0 if x_dtype is f16 or bf16; it is then the same as dtype, unless that is f32"},
                 {"x_columns", "the last extent of x"},
                 {"strided", "0: x is dense; 1: its row stride is a multiple of 16 bytes; 2: it is anything"},
                 {"row_stride", "of x, in its elements"},
                 {"bias_dtype", "none, f32, or the same as dtype"}});
}

std::vector<TensorRole> narrow_tensors() {
  return {{"x", kInput, kF16, {"m", "x_columns"}, "activations", "", "x_dtype", {"row_stride"}},
          {.name = "bias",
           .role = kInput,
           .dtype = kF32,
           .shape = {"n"},
           .meaning = "added after all scales",
           .dtype_scalar = "bias_dtype",
           .may_be_none = true},
          {"y", kOutput, kF16, {"m", "n"}, "the result", "", "dtype"}};
}

// Sizes lie on both sides of the usual tiles and blocks. From 384 channels on, three runs of 128 fit.
std::vector<Axis> narrow_axes() {
  return {size_axis("m", {1, 0, 2, 8, 9, 16, 17, 33, 65, 130, kTallRows}, {},
                    {.most = kMostRows, .repeats = SizeRange::kAlways, .unit_choice = kRowPeriod}),
          size_axis("k", {1, 40, 128, 272, 400, kLongSum}, {4096, 11008}, {kMostChannels}),
          size_axis(
              "n", {1, 20, 34, 128, 133, 264}, {520},
              {.most = kMostColumns, .repeats = SizeRange::kAlways, .unit = kColumnUnit, .unit_choice = kColumnPeriod}),
          {"probe", {"cover", "one_hot", "cancel", "fractions", "dense"}},
          {"rows", {"given", "needed"}},
          {"dtype", {"f16", "bf16", "f32"}},
          {"bias", {"none", "io", "f32"}},
          {"strides", {"dense", "padded", "odd"}, Axis::kChoice, {"huge", "huge_odd"}},
          {"arithmetic", {""}},
          {"keep_shape", {0}}};
}

void derive_types(Scalars& choices) {
  const bool is_plain = is_16_bit(choices.text("x_dtype"));
  choices["x_quantized"] = is_plain ? 0 : 1;
  // Whoever asks for bf16 in one of the two gets it in both.
  if (is_plain && is_16_bit(choices.text("dtype")) && choices.at("dtype") != choices.at("x_dtype"))
    choices["dtype"] = choices["x_dtype"] = "bf16";
  choices["bias_dtype"] = choices.text("bias") == "io" ? choices.at("dtype") : choices.at("bias");
}

// Whether x's type can hold what the case's variation puts there.
bool suits_variation(const Scalars& choices) {
  const std::string& type = choices.text("x_dtype");
  if (choices.contains(kSpoiledRows))
    return is_16_bit(type) || (is_floating(tensor_dtype(type)) && choices.text(kSpoiledRows) == "nan");
  if (!choices.contains(kWeightExponent) && !choices.contains(kActivationExponent)) return true;
  const Arithmetic arithmetic = Arithmetic::of_narrow(choices.text("arithmetic"), kBF16);
  // Weights or scales that are rounded to fp16 could not have such a range.
  const bool keeps_scales = arithmetic.scales_after_sum() && arithmetic.weights != Arithmetic::Weights::kRoundedScale;
  return arithmetic.has_bfloat_range() && !arithmetic.needs_half_range && type != "f16" &&
         (keeps_scales || choices.text("dtype") == "bf16");
}

bool derive_narrow(const NarrowFamily& family, Scalars& choices, const Acceptance& rules) {
  constexpr Index kAlignedBytes = 16;
  const StrideKind& strides = StrideKind::named(choices.text("strides"));
  // Each huge case maps gigabytes, and is worth having only with the probe that shows the most.
  if (strides.is_huge && (choices.text("probe") != "cover" || choices.text("rows") != "given")) return false;
  // So many rows are there for their indices, which the exact probes judge best.
  const bool is_tall =
      choices.integer("m") == kTallRows && choices.text("rows") == "given" && !choices.flag("keep_shape");
  if (is_tall && (choices.text("probe") == "dense" || choices.text("probe") == "one_hot")) return false;
  derive_types(choices);
  const DType x_type = tensor_dtype(choices.text("x_dtype"));
  if (!suits_variation(choices) || (strides.is_odd && x_type == kU8)) return false;
  limit_work(choices, rules);
  if (!family.derive(choices, rules)) return false;
  if (choices.text("rows") == "needed")
    take_needed_rows(choices, rules, NarrowProbe(choices, family.span(choices)).needed_rows());
  if (strides.is_huge) choices["m"] = 3;
  choices["strided"] = strides.strided();
  choices["row_stride"] = strides.row_stride(choices.integer("x_columns"), kAlignedBytes / dtype_size(x_type));
  family.follow_rows(choices);
  return true;
}

TensorMap draw_x(const NarrowFamily& family, Data& data, const NarrowProbe& probe) {
  const Scalars& choices = data.choices();
  if (choices.flag("x_quantized")) return family.activations.draw(data, probe);
  const DType type = float_dtype(choices.text("x_dtype"));
  return {{"x", to_tensor(type, probe.plain_activations(data, type, choices.integer("m")))}};
}

TensorMap generate_narrow(const NarrowFamily& family, Data& data) {
  const Scalars& choices = data.choices();
  const NarrowProbe probe(choices, family.span(choices));
  TensorMap inputs = family.weights.draw(data, probe);
  inputs.merge(draw_x(family, data, probe));
  if (choices.text("bias_dtype") == "none") return inputs;
  const DType type = float_dtype(choices.text("bias_dtype"));
  inputs["bias"] =
      to_tensor(type, probe.bias(data.random, type, choices.integer("n"))).reshaped({choices.integer("n")});
  return inputs;
}

ScaledMatrix read_x(const NarrowFamily& family, const Problem& problem) {
  const std::string& type = problem.scalars.text("x_dtype");
  require(problem.scalars.flag("x_quantized") != is_16_bit(type), "x_quantized does not fit x_dtype={}", type);
  return is_16_bit(type) ? read_plain_activations(problem) : family.activations.read(problem);
}

Product read_narrow(const NarrowFamily& family, const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  const Index columns = scalars.integer("n");
  require(columns > 0, "n must be positive");
  Arithmetic arithmetic = Arithmetic::of_narrow(problem.notes.arithmetic, float_dtype(scalars.text("dtype")));
  RowGroup all{family.weights.read(problem),
               scalars.text("bias_dtype") == "none" ? Doubles::Zero(1, columns) : problem.doubles("bias")};
  ScaledMatrix x = read_x(family, problem);
  if (!scalars.flag("x_quantized")) {
    const FloatFormat own = format_of(float_dtype(scalars.text("x_dtype")));
    arithmetic.operands = {own.precision, own.smallest_normal, own.largest, arithmetic.io.rounding,
                           arithmetic.io.flushes_subnormals};
    if (arithmetic.io.flushes_subnormals)
      x = plain_activations(
          problem.doubles("x").unaryExpr([&](double value) { return arithmetic.operands.round(value); }));
  }
  if (arithmetic.io.flushes_subnormals && scalars.text("bias_dtype") != "f32")
    all.bias = all.bias.unaryExpr([&](double value) { return arithmetic.io.round(value); });
  Product product{std::move(x), {}, arithmetic};
  product.groups.push_back(std::move(all));
  return product;
}

void keep_narrow_rows(const NarrowFamily& family, Problem& problem, const Indices& rows) {
  if (problem.scalars.flag("x_quantized")) family.keep_scale_rows(problem, rows);
  problem.inputs["x"] = pick_rows(problem.input("x"), rows);
  problem.scalars["m"] = std::ssize(rows);
  problem.scalars["strided"] = 0;
  problem.scalars["row_stride"] = problem.scalars.at("x_columns");
  family.follow_rows(problem.scalars);
}

// Drawing millions of values would take longer than a measurement, so a few rows come again and again.
TensorMap draw_many_tokens(const NarrowFamily& family, Scalars choices, bool exact, std::uint64_t seed) {
  constexpr int kDrawnRows = 61;  // A prime, so that no two tiles are alike.
  Indices rows(choices.integer("m"));
  for (int m = 0; m < std::ssize(rows); ++m) rows[m] = m % kDrawnRows;
  choices["probe"] = exact ? "cover" : "dense";
  choices["m"] = std::min<Index>(kDrawnRows, std::ssize(rows));
  family.follow_rows(choices);
  Data data(choices, seed, nullptr);
  Problem tokens{choices, draw_x(family, data, NarrowProbe(choices, family.span(choices)))};
  keep_narrow_rows(family, tokens, rows);
  return std::move(tokens.inputs);
}

// Whether a row's result is the same alone as among many.
void observe_narrow_batches(const NarrowFamily& family, Problem problem, const RunProblem& run, Traits& traits) {
  if (problem.notes.probe != ProbeKind::kDense || problem.scalars.integer("m") != 1) return;
  if (problem.inputs.contains("bias")) cancel_first_row(problem, read_narrow(family, problem));
  observe_batch_invariance(traits, [&](Index rows) {
    keep_narrow_rows(family, problem, Indices(rows, 0));
    return run(problem);
  });
}

ProductAbilities narrow_abilities(const NarrowFamily& family) {
  std::vector<std::string> weights;
  for (const TensorRole& tensor : family.tensors) {
    if (tensor.name.starts_with("weight")) weights.push_back(tensor.name);
  }
  return {
      .read = [family](const Problem& problem) { return read_narrow(family, problem); },
      .arithmetic = Arithmetic::of_narrow,
      .notes =
          [](const Scalars& choices) { return Notes{choices.text("arithmetic"), parse_probe(choices.text("probe"))}; },
      .read_activations = [family](const Problem& problem) { return read_x(family, problem); },
      .keep_rows = [family](Problem& problem, const Indices& rows) { keep_narrow_rows(family, problem, rows); },
      .draw_activations = [family](const Scalars& choices, const Problem&, bool exact,
                                   std::uint64_t seed) { return draw_many_tokens(family, choices, exact, seed); },
      .weights = weights,
      .first_accepts = family.first_accepts + " dtype=f16 strided=0 bias_dtype=none",
      .narrowing = [family](const Scalars& choices) { return NarrowProbe(choices, family.span(choices)).narrowing(); }};
}

// Short sums of narrow elements are exact in any order, so only a long one shows whether the order depends on M.
Variation long_sum_variation() {
  constexpr int kCases = 6;
  return {"one long dense row", {{"probe", "dense"}, {"rows", "given"}, {"m", 1}, {"k", kLongSum}, {"n", 20}}, kCases};
}

// How often a tensor core's sum moves to fp32 shows only where K has several runs.
std::vector<Variation> telling_sums() {
  constexpr int kCases = 4;
  std::vector<Variation> variations;
  for (const Index k : {3 * kFp8Block, kLongSum})
    variations.push_back({"the probe cancel", {{"probe", "cancel"}, {"rows", "needed"}, {"k", k}, {"n", 20}}, kCases});
  return variations;
}

DeclaredKeys keys_of_family(const NarrowFamily& family) {
  std::vector<std::string> left_out{"zero_point",   "inner_bits", "promote",
                                    "global_scale", "block_sums", "scale_products"};
  for (const std::string& key : family.own_keys) std::erase(left_out, key);
  return keys_without(narrow_product_keys(), left_out);
}

std::vector<Variation> range_variations() {
  constexpr int kCases = 3;
  const auto bfloat_times = [](Index exponent) {
    return Scalars{{"dtype", "bf16"}, {"x_dtype", "bf16"}, {kActivationExponent, exponent}};
  };
  return {{"bf16 above the range of fp16", bfloat_times(24), kCases},
          {"bf16 below the range of fp16", bfloat_times(-40), kCases}};
}

}  // namespace

Contract make_narrow_product(const NarrowFamily& family) {
  Contract contract{
      .name = family.name,
      .summary = family.summary,
      .scalars = joined(narrow_scalars(), family.scalars),
      .tensors = joined(family.tensors, narrow_tensors()),
      .axes = joined(family.axes, narrow_axes()),
      .derive = [family](Scalars& choices, const Acceptance& rules) { return derive_narrow(family, choices, rules); },
      .generate = [family](Data& data) { return generate_narrow(family, data); },
      .relate = [family](const Problem& problem, const RunProblem& run,
                         Traits& traits) { observe_narrow_batches(family, problem, run, traits); },
      .product = narrow_abilities(family),
      .own_codes = OwnCodes::kNarrow,
      .stages = {Stage::kReadsNarrowOperands},
      .variations = family.variations,
      .large_choices = {{{"probe", "fractions"}}, {{"probe", "cover"}}, {{"probe", "cancel"}}},
      .judged_by = "its declared arithmetic: exactly where no sum can round, and otherwise by the worst case",
      .quick_cases = family.quick_cases,
      .arithmetic_keys = keys_of_family(family),
      .telling_variations = telling_sums()};
  const std::vector<Scalar>& x_types = std::ranges::find(family.axes, "x_dtype", &Axis::name)->values;
  if (std::ranges::count(x_types, Scalar("bf16")) != 0)
    contract.variations = joined(contract.variations, range_variations());
  contract.variations.push_back(long_sum_variation());
  for (const TensorRole& tensor : family.tensors) {
    if (tensor.name.starts_with("x_")) contract.with_activations.push_back(tensor.name);
  }
  return with_product_judge(std::move(contract));
}

std::vector<Contract> narrow_product_contracts() {
  std::vector<Contract> contracts;
  for (const auto family : {fp8_family, w8a8_family, mxfp4_family, nvfp4_family, gguf_family})
    contracts.push_back(make_narrow_product(family()));
  return contracts;
}

}  // namespace quantcheck
