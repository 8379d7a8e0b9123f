// The families whose weights and activations are stored alike: FP8, int8, MXFP4 and NVFP4.
#include "properties/contracts/common.hpp"
#include "properties/products/narrow/contract.hpp"
#include "properties/rounding/layouts.hpp"

namespace quantcheck {
namespace {

using rounding::laid_out;
using rounding::scale_shape;

// The scheme of the operand "weight" or "x".
using SchemeOf = OperandScheme (*)(const Scalars& scalars, const std::string& operand);

Index rows_of(const Scalars& scalars, const std::string& operand) {
  return scalars.integer(operand == "x" ? "m" : "n");
}

void describe_scales(SchemeOf scheme_of, Scalars& scalars, const std::string& operand) {
  const bool has_scales = operand != "x" || scalars.flag("x_quantized");
  const Shape shape = has_scales
                          ? scale_shape(scheme_of(scalars, operand), rows_of(scalars, operand), scalars.integer("k"))
                          : Shape{0, 0};
  scalars[operand + "_scale_rows"] = shape[0];
  scalars[operand + "_scale_columns"] = shape[1];
}

// Kernels may read the padding, but nothing of it may reach y. Half of it is the code for NaN.
Tensor swizzled_with_garbage(Random& random, const Tensor& plain) {
  constexpr int kNanInBothTypes = 0xff;
  Tensor used({kU8, plain.shape()});
  std::ranges::fill(used.bytes(), std::byte{1});
  used = swizzle::apply(used);
  Tensor scales = swizzle::apply(plain);
  for (Index i = 0; i < scales.size(); ++i) {
    if (used.bytes()[i] == std::byte{0})
      scales.bytes()[i] = static_cast<std::byte>(random.one_in(2) ? kNanInBothTypes : random.below(kNanInBothTypes));
  }
  return scales.reshaped({scales.shape()[0], scales.shape()[1] * swizzle::kTileBytes});
}

TensorMap store_operand(Random& random, OperandScheme scheme, const std::string& name, const ScaledMatrix& matrix) {
  const bool is_swizzled = std::exchange(scheme.is_swizzled, false);
  Operand operand = encode_operand(scheme, matrix);
  TensorMap tensors{{name, std::move(operand.codes)},
                    {name + "_scale", is_swizzled ? swizzled_with_garbage(random, operand.scales) : operand.scales}};
  if (operand.zero_points) tensors[name + "_zero_point"] = *operand.zero_points;
  if (scheme.scale_type == kF8E4M3) tensors[name + "_global_scale"] = as_f32(std::vector{operand.global_scale});
  return tensors;
}

ScaledMatrix read_operand(SchemeOf scheme_of, const Problem& problem, const std::string& name) {
  Operand operand{problem.input(name), problem.input(name + "_scale")};
  if (problem.inputs.contains(name + "_zero_point")) operand.zero_points = problem.input(name + "_zero_point");
  if (problem.inputs.contains(name + "_global_scale"))
    operand.global_scale = static_cast<float>(problem.input(name + "_global_scale").at(0));
  return decode_operand(scheme_of(problem.scalars, name), operand);
}

void keep_operand_rows(SchemeOf scheme_of, Problem& problem, const Indices& rows) {
  const OperandScheme scheme = scheme_of(problem.scalars, "x");
  if (scheme.block_rows == kNoGroups) return;
  Tensor& scales = problem.inputs.at("x_scale");
  const Index channels = problem.scalars.integer("k");
  if (scheme.is_swizzled) scales = swizzle::undo(scales, problem.scalars.integer("m"), scheme.scale_columns(channels));
  scales = pick_rows(scales, rows);
  if (scheme.is_swizzled) scales = swizzle::apply(scales).reshaped(scale_shape(scheme, std::ssize(rows), channels));
  if (problem.inputs.contains("x_zero_point"))
    problem.inputs["x_zero_point"] = pick_rows(problem.input("x_zero_point"), rows);
}

Index period_of(const OperandScheme& scheme, Index least) {
  return std::max(least, scheme.is_swizzled ? swizzle::kTileRows : scheme.block_rows);
}

// Completes a family from its schemes. Its own `derive` has only to settle its choices.
NarrowFamily with_operands(NarrowFamily family, SchemeOf scheme_of) {
  family.scalars = joined(family.scalars, {{"weight_scale_rows", "the first extent of weight_scale"},
                                           {"weight_scale_columns", "its second"},
                                           {"x_scale_rows", "the first extent of x_scale"},
                                           {"x_scale_columns", "its second"}});
  family.derive = [scheme_of, own = family.derive](Scalars& choices, const Acceptance& rules) {
    if (!own(choices, rules)) return false;
    const OperandScheme weights = scheme_of(choices, "weight");
    const bool is_quantized = choices.flag("x_quantized");
    choices["bits"] = weights.bits();
    choices["x_columns"] = choices.integer("k") * (is_quantized ? weights.bits() : kByteBits) / kByteBits;
    choices[kColumnPeriod] = period_of(weights, kColumnUnit);
    choices[kRowPeriod] = is_quantized ? period_of(scheme_of(choices, "x"), 1) : 1;
    describe_scales(scheme_of, choices, "weight");
    return true;
  };
  family.follow_rows = [scheme_of](Scalars& scalars) { describe_scales(scheme_of, scalars, "x"); };
  family.span = [scheme_of](const Scalars& choices) { return NarrowProbe::span_of(scheme_of(choices, "weight")); };
  family.weights = {[scheme_of](const Problem& problem) { return read_operand(scheme_of, problem, "weight"); },
                    [scheme_of](Data& data, const NarrowProbe& probe) {
                      const OperandScheme scheme = scheme_of(data.choices(), "weight");
                      return store_operand(data.random, scheme, "weight", probe.weights(data, scheme));
                    }};
  family.activations = {[scheme_of](const Problem& problem) { return read_operand(scheme_of, problem, "x"); },
                        [scheme_of](Data& data, const NarrowProbe& probe) {
                          const Scalars& choices = data.choices();
                          const OperandScheme scheme = scheme_of(choices, "x");
                          const bool has_zeros = choices.contains("has_zero_point") && choices.flag("has_zero_point");
                          return store_operand(data.random, scheme, "x",
                                               probe.activations(data, scheme, has_zeros, choices.integer("m")));
                        }};
  family.keep_scale_rows = [scheme_of](Problem& problem, const Indices& rows) {
    keep_operand_rows(scheme_of, problem, rows);
  };
  return family;
}

TensorRole scales_role(const std::string& operand, DType dtype, std::string meaning) {
  return {operand + "_scale",
          kInput,
          dtype,
          {operand + "_scale_rows", operand + "_scale_columns"},
          std::move(meaning),
          operand == "x" ? "x_quantized" : ""};
}

// --- 8 bits.

OperandScheme byte_scheme(const Scalars& scalars, const std::string& operand) {
  const std::string type = scalars.contains(operand + "_dtype") ? scalars.text(operand + "_dtype") : "int8";
  const std::string& scaling = scalars.text(operand + "_scaling");
  const std::map<std::string, Element::Kind> elements{
      {"e4m3", Element::Kind::kE4M3}, {"e5m2", Element::Kind::kE5M2}, {"int8", Element::Kind::kInteger}};
  const bool is_x = operand == "x";
  const std::map<std::string, std::pair<Index, Index>> blocks{
      {"tensor", {kNoGroups, kNoGroups}},
      {is_x ? "token" : "channel", {1, kNoGroups}},
      {is_x ? "group" : "block", {is_x ? 1 : kFp8Block, kFp8Block}}};
  require(elements.contains(type), "{}_dtype cannot be '{}'", operand, type);
  require(blocks.contains(scaling), "{}_scaling cannot be '{}'", operand, scaling);
  return {elements.at(type), blocks.at(scaling).first, blocks.at(scaling).second};
}

// Groups of x go with blocks of weights, and with nothing else.
bool derive_fp8(Scalars& choices, const Acceptance& /*rules*/) {
  const bool has_blocks = choices.text("weight_scaling") == "block";
  if (!choices.flag("x_quantized")) {
    choices["x_scaling"] = "none";
  } else if (has_blocks) {
    choices["x_scaling"] = "group";
  }
  return !choices.flag("x_quantized") || has_blocks || choices.text("x_scaling") == "tensor" ||
         choices.text("x_scaling") == "token";
}

// --- 4 bits.

NarrowFamily fp4_family(const std::string& name, const OperandScheme& scheme, const std::string& scale_type) {
  const std::string scales =
      fmt::format("{} for each {} channels, in the scale_layout", scale_type, scheme.block_channels);
  return {
      .name = name,
      .scalars = {{"x_dtype", "f16, bf16, or e2m1 packed as the weights are"},
                  {"scale_layout", "plain, or 128x4: tiles of 512 bytes, whose padding holds garbage"}},
      .tensors = {holding(Content::kPackedCodes,
                          {"weight", kInput, kU8, {"n", "k/2"}, "e2m1 codes, the even channel in the low nibble"}),
                  scales_role("weight", scheme.scale_type, scales), scales_role("x", scheme.scale_type, "likewise")},
      .axes = {{"x_dtype", {"f16", "e2m1", "bf16"}}, {"scale_layout", {"plain", "128x4"}}},
      .derive =
          [block = scheme.block_channels](Scalars& choices, const Acceptance& rules) {
            rules.round_up(choices, "k", block);
            return true;
          },
      .own_keys = {"inner_bits", "promote"},
      .first_accepts = "x_dtype=f16 scale_layout=plain"};
}

}  // namespace

NarrowFamily fp8_family() {
  constexpr int kCases = 6;
  // The ordinary sizes would give a kernel that takes no more than two runs only one.
  const Variation two_runs{
      "a sum of two runs", {{"probe", "cancel"}, {"rows", "given"}, {"m", 9}, {"k", 2 * kFp8Block}}, kCases};
  return with_operands(
      {.name = "fp8.matmul",
       .summary = "FP8 or 16-bit x times FP8 weights with fp32 scales, with an optional bias.",
       .scalars = {{"weight_dtype", "e4m3 or e5m2"},
                   {"weight_scaling", "what shares a scale: tensor, channel, or block (128 x 128)"},
                   {"x_dtype", "e4m3, e5m2, f16 or bf16"},
                   {"x_scaling", "tensor or token; with blocks, group (128 channels); for 16 bits, none"},
                   {"scale_format", "f32, or ue8m0 if all scales are powers of two"}},
       .tensors = {{"weight", kInput, kF8E4M3, {"n", "k"}, "a row for each output", "", "weight_dtype"},
                   scales_role("weight", kF32, "it multiplies; blocks at the edges may be short"),
                   scales_role("x", kF32, "it multiplies")},
       .axes = {{"weight_dtype", {"e4m3", "e5m2"}},
                {"weight_scaling", {"tensor", "channel", "block"}},
                {"x_dtype", {"e4m3", "e5m2", "f16", "bf16"}},
                {"x_scaling", {"tensor", "token", "group", "none"}},
                {"scale_format", {"f32", "ue8m0"}}},
       .derive = derive_fp8,
       .variations = {two_runs},
       .own_keys = {"inner_bits", "promote"},
       .first_accepts = "weight_dtype=e4m3 x_dtype=e4m3"},
      byte_scheme);
}

NarrowFamily w8a8_family() {
  return with_operands(
      {.name = "w8a8.matmul",
       .summary = "int8 x, perhaps with a zero point, times int8 weights, with fp32 scales and an optional bias.",
       .scalars = {{"weight_scaling", "what shares a scale: tensor or channel"},
                   {"x_dtype", "int8"},
                   {"x_scaling", "tensor (static) or token (dynamic)"},
                   {"has_zero_point", "if 0, x has none"}},
       .tensors = {{"weight", kInput, kI8, {"n", "k"}, "a row for each output"},
                   scales_role("weight", kF32, "it multiplies"),
                   scales_role("x", kF32, "it multiplies"),
                   {"x_zero_point",
                    kInput,
                    kI32,
                    {"x_scale_rows", "x_scale_columns"},
                    "from -128 to 127; it is subtracted from x",
                    "has_zero_point"}},
       .axes = {{"weight_scaling", {"tensor", "channel"}},
                {"x_dtype", {"int8"}},
                {"x_scaling", {"tensor", "token"}},
                {"has_zero_point", {0, 1}}},
       .derive = derive_as_chosen,
       .own_keys = {"zero_point"},
       .first_accepts = "has_zero_point=0",
       .quick_cases = 64},
      byte_scheme);
}

NarrowFamily mxfp4_family() {
  constexpr int kCases = 3;
  NarrowFamily family = fp4_family("mxfp4.matmul", kMxfp4Scheme, "a power of two");
  family.summary = "MXFP4 or 16-bit x times MXFP4 weights, with an optional bias.";
  family.variations = {{"scales above the range of fp16", {{"dtype", "bf16"}, {kWeightExponent, 40}}, kCases},
                       {"scales below the range of fp16", {{"dtype", "bf16"}, {kWeightExponent, -40}}, kCases},
                       {"scales that cancel each other",
                        {{"x_dtype", "e2m1"}, {kWeightExponent, 20}, {kActivationExponent, -20}},
                        kCases}};
  return with_operands(family,
                       [](const Scalars& scalars, const std::string&) { return laid_out(kMxfp4Scheme, scalars); });
}

NarrowFamily nvfp4_family() {
  NarrowFamily family = fp4_family("nvfp4.matmul", kNvfp4Scheme, "not negative, one");
  family.summary = "NVFP4 or 16-bit x times NVFP4 weights, with an optional bias.";
  family.own_keys.emplace_back("global_scale");
  family.tensors = joined(family.tensors,
                          {{"weight_global_scale", kInput, kF32, {"1"}, "it multiplies, as ModelOpt's weight_scale_2"},
                           {"x_global_scale", kInput, kF32, {"1"}, "it multiplies", "x_quantized"}});
  return with_operands(family,
                       [](const Scalars& scalars, const std::string&) { return laid_out(kNvfp4Scheme, scalars); });
}

}  // namespace quantcheck
