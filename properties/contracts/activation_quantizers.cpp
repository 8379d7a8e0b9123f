// The quantizers whose outputs are the inputs of the FP8, int8, FP4 and GGUF products.
#include "properties/judges/block_quantizer.hpp"
#include "properties/judges/exact.hpp"
#include "properties/products/strides.hpp"
#include "properties/rounding/edge_values.hpp"
#include "properties/rounding/layouts.hpp"
#include "properties/spoiled_rows.hpp"
#include "reference/formats/gguf/quantize.hpp"

namespace quantcheck::rounding {
namespace {

using Keys = std::vector<std::string>;

// What tells one quantizer's contract from the others.
struct QuantizerFamily {
  Contract own;  // Its name, summary, and what it has besides the activations.
  Keys keys;
  std::function<Quantization(const Problem&, const Keys&, const RuleChange&)> read;
  // The inputs besides the activations.
  std::function<TensorMap(Data&)> draw_settings = [](Data&) { return TensorMap(); };
};

bool is_set(const Scalars& scalars, std::string_view name) { return scalars.contains(name) && scalars.flag(name); }

DeclaredRules changed_rules(const Problem& problem, const Keys& keys, const RoundingRules& usual,
                            const RuleChange& change) {
  DeclaredRules declared = parse_rules(problem.notes.arithmetic, keys, usual);
  if (change) change(declared.rounding);
  return declared;
}

OperandSettings operand_settings(const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  const auto number = [&](const char* name) { return static_cast<float>(problem.input(name).at(0)); };
  OperandSettings settings{
      .has_zero_point = is_set(scalars, "has_zero_point"),
      .has_power_scales = scalars.contains("scale_format") && scalars.text("scale_format") == "ue8m0"};
  if (is_set(scalars, "has_cap")) settings.cap = number("cap");
  if (is_set(scalars, "is_static")) {
    settings.static_scale = number("static_scale");
    if (settings.has_zero_point)
      settings.static_zero_point = static_cast<int>(problem.input("static_zero_point").at(0));
  }
  if (scalars.contains("global_divides")) {
    settings.global_scale = number("x_global_scale");
    settings.global_divides = scalars.flag("global_divides");
  }
  return settings;
}

Quantization read_operand_quantization(const OperandScheme& scheme, const Problem& problem, const Keys& keys,
                                       const RuleChange& change) {
  const OperandSettings settings = operand_settings(problem);
  const Index channels = problem.scalars.integer("k");
  require(scheme.scale_type == kF32 || channels % scheme.block_channels == 0, "k must be a multiple of {}, not {}",
          scheme.block_channels, channels);
  require(!settings.static_scale || scheme.block_rows == kNoGroups, "only a scale for the whole tensor can be static");
  Quantization result{changed_rules(problem, keys, usual_rules(scheme, settings), change)};
  const auto quantizer = std::make_shared<const OperandQuantizer>(scheme, result.declared.rounding, settings);
  result.quantizer = quantizer;
  result.narrow_float = Element(scheme.element).narrow_float();
  result.is_asymmetric = settings.has_zero_point && !settings.static_scale;
  if (scheme.scale_type == kF8E4M3)
    result.global_scale = settings.global_divides ? 1 / settings.global_scale : settings.global_scale;

  result.pack = [=](const QuantizedBlocks& blocks) {
    Operand operand = quantizer->pack(blocks);
    TensorMap outputs{{"x", std::move(operand.codes)}};
    if (settings.static_scale) return outputs;
    outputs["x_scale"] = operand.scales.reshaped(scale_shape(scheme, blocks.codes.rows(), channels));
    if (operand.zero_points) outputs["x_zero_point"] = *operand.zero_points;
    return outputs;
  };
  result.unpack = [=](const TensorMap& outputs) {
    Operand operand{tensor_named(outputs, "x")};
    if (settings.static_scale) {
      operand.scales = as_f32(std::vector{*settings.static_scale});
      operand.zero_points = as_i32(Indices{settings.static_zero_point});
    } else {
      operand.scales = tensor_named(outputs, "x_scale");
      if (settings.has_zero_point) operand.zero_points = tensor_named(outputs, "x_zero_point");
    }
    return quantizer->unpack(operand);
  };
  return result;
}

Quantization read_gguf_quantization(const Problem& problem, const Keys& keys, const RuleChange& change) {
  const gguf::BlockType& type = gguf::block_type(problem.scalars.text("block_type"));
  Quantization result{changed_rules(problem, keys, gguf::usual_rules(type), change)};
  const auto quantizer = std::make_shared<const gguf::Quantizer>(type, result.declared.rounding);
  using Kind = gguf::Quantizer::Kind;
  result.quantizer = quantizer;
  result.pack = [=](const QuantizedBlocks& blocks) { return TensorMap{{"x", quantizer->pack(blocks)}}; };
  result.unpack = [=](const TensorMap& outputs) { return quantizer->unpack(tensor_named(outputs, "x")); };
  if (quantizer->kind() == Kind::kFloats) result.narrow_float = &kE2M1Float;
  result.is_asymmetric = quantizer->kind() == Kind::kFromLeast;
  result.has_fp16_scales = true;
  return result;
}

// Half of them are simple, so that ties under them are exact.
float draw_setting(Random& random, double about) {
  if (random.one_in(2)) return simple_number(random, about);
  return static_cast<float>(about * (1 + random.uniform()) / 2);
}

// Ordinary values reach a few times this, so a static scale or a cap makes some of them overflow.
constexpr double kCalibratedMaximum = 4;

Tensor single_f32(float value, Shape shape) { return as_f32(std::vector{value}).reshaped(std::move(shape)); }

TensorMap draw_byte_settings(Data& data) {
  const Scalars& choices = data.choices();
  const OperandScheme scheme = byte_scheme(choices.text("x_dtype"), choices.text("x_scaling"));
  const float largest = OperandQuantizer(scheme, {}).largest();
  const float scale = draw_setting(data.random, kCalibratedMaximum / largest);
  TensorMap inputs;
  if (is_set(choices, "has_cap")) inputs["cap"] = single_f32(largest * scale, {1});
  if (!choices.flag("is_static")) return inputs;
  inputs["static_scale"] = single_f32(scale, {1, 1});
  if (is_set(choices, "has_zero_point"))
    inputs["static_zero_point"] = as_i32(Codes(data.codes(1, 1, kByteBits).array() - middle_code(kByteBits)));
  return inputs;
}

TensorMap draw_global_scale(Data& data) {
  const double usual = 2 * kCalibratedMaximum / (kE2M1Float.largest() * kE4M3Float.largest());
  const double about = data.choices().flag("global_divides") ? 1 / usual : usual;
  return {{"x_global_scale", single_f32(draw_setting(data.random, about), {1})}};
}

// A row that is not finite spoils the scale that it shares, and swizzled scales are no rows of their tensor.
bool derive_operand(Scalars& choices, const OperandScheme& scheme) {
  derive_scales(choices, scheme, "x", "m");
  const bool has_separate_rows = (scheme.block_rows == 1 || is_set(choices, "is_static")) && !scheme.is_swizzled;
  return has_separate_rows || !choices.contains(kSpoiledRows);
}

TensorRole scale_output(DType dtype, std::string meaning, std::string only_if = "") {
  return {"x_scale", kOutput, dtype, {"x_scale_rows", "x_scale_columns"}, std::move(meaning), std::move(only_if)};
}

std::vector<TensorRole> byte_tensors() {
  return {{"static_scale", kInput, kF32, {"1", "1"}, "the scale, which a product takes as x_scale", "is_static"},
          {"x", kOutput, kI8, {"m", "k"}, "the codes", "", "x_dtype"},
          scale_output(kF32, "what multiplies the codes", "not is_static")};
}

Quantization read_byte_quantization(const Problem& problem, const Keys& keys, const RuleChange& change) {
  const OperandScheme scheme = byte_scheme(problem.scalars.text("x_dtype"), problem.scalars.text("x_scaling"));
  require(scheme.bits() == kByteBits, "x_dtype must be a type of one byte");
  return read_operand_quantization(scheme, problem, keys, change);
}

Keys scale_keys() {
  return {"scale", "quotient", "least_maximum", "least_scale", "empty_scale", "zero_scale_codes", "ties"};
}

QuantizerFamily fp8_quantizer() {
  const auto derive = [](Scalars& choices, const Acceptance&) {
    const std::string scaling = choices.text("x_scaling");
    if (scaling != "tensor") choices["is_static"] = 0;
    if (scaling != "token") choices["has_cap"] = 0;
    if (scaling == "tensor" || scaling == "token") choices["scale_format"] = "f32";
    return derive_operand(choices, byte_scheme(choices.text("x_dtype"), scaling));
  };
  return {
      {.name = "fp8.quantize",
       .summary = "Rounds activations, or weights in blocks, to FP8 under fp32 scales.",
       .scalars = joined<ScalarRole>(
           {{"x_dtype", "e4m3 or e5m2"},
            {"x_scaling", "what shares a scale: the tensor, a token, a group of 128 channels, or a block of 128 x 128"},
            {"is_static", "if 1, the tensor's scale is given"},
            {"has_cap", "if 1, a token's largest magnitude counts only up to the cap"},
            {"scale_format", "f32; or for groups and blocks ue8m0, which raises each scale to a power of two"}},
           scale_extent_scalars("x")),
       .tensors = joined<TensorRole>({{"cap", kInput, kF32, {"1"}, "vLLM's scale_ub", "has_cap"}}, byte_tensors()),
       .axes = {{"x_dtype", {"e4m3", "e5m2"}},
                {"x_scaling", {"token", "tensor", "group", "block"}},
                {"is_static", {0, 1}},
                {"has_cap", {0, 1}},
                {"scale_format", {"f32", "ue8m0"}}},
       .derive = derive},
      joined(scale_keys(), {"exponent", "zero_sign"}),
      read_byte_quantization,
      draw_byte_settings};
}

QuantizerFamily w8a8_quantizer() {
  const auto derive = [](Scalars& choices, const Acceptance&) {
    choices["is_static"] = choices.text("x_scaling") == "tensor" ? 1 : 0;
    return derive_operand(choices, byte_scheme("int8", choices.text("x_scaling")));
  };
  return {{.name = "w8a8.quantize",
           .summary = "Rounds activations to int8, with or without a zero point.",
           .scalars = joined<ScalarRole>({{"x_dtype", "int8"},
                                          {"x_scaling", "tensor, whose scale is given; or token"},
                                          {"is_static", "1 for the tensor, 0 for tokens"},
                                          {"has_zero_point", "if 1, a value is scale * (code - zero point)"}},
                                         scale_extent_scalars("x")),
           .tensors = joined(byte_tensors(), {{"static_zero_point",
                                               kInput,
                                               kI32,
                                               {"1", "1"},
                                               "which a product takes as x_zero_point",
                                               "has_zero_point and is_static"},
                                              {"x_zero_point",
                                               kOutput,
                                               kI32,
                                               {"x_scale_rows", "x_scale_columns"},
                                               "the code of zero",
                                               "has_zero_point and not is_static"}}),
           .axes = {{"x_dtype", {"int8"}}, {"x_scaling", {"token", "tensor"}}, {"has_zero_point", {0, 1}}},
           .derive = derive},
          joined(scale_keys(), {"range", "least_code"}),
          read_byte_quantization,
          draw_byte_settings};
}

// MXFP4 or NVFP4.
QuantizerFamily fp4_quantizer(const OperandScheme& format, Contract own, Keys keys) {
  const auto scheme_of = [format](const Scalars& scalars) {
    OperandScheme scheme = laid_out(format, scalars);
    scheme.element = element_named(scalars.text("x_dtype"));
    require(scheme.element != Element::Kind::kInteger, "x_dtype must be a float");
    return scheme;
  };
  own.scalars = joined(joined(own.scalars, {{"x_columns", "the bytes in a row of x"}, scale_layout_scalar()}),
                       scale_extent_scalars("x"));
  own.tensors = joined(
      own.tensors, {{"x",
                     kOutput,
                     kU8,
                     {"m", "x_columns"},
                     "the codes; of e2m1, an even channel's is in the low nibble",
                     "",
                     "x_dtype"},
                    scale_output(format.scale_type, fmt::format("one for each {} channels", format.block_channels))});
  own.axes.push_back(scale_layout_axis());
  own.derive = [scheme_of](Scalars& choices, const Acceptance& rules) {
    const OperandScheme scheme = scheme_of(choices);
    choices["x_columns"] = rules.round_up(choices, "k", scheme.block_channels) * scheme.bits() / kByteBits;
    return derive_operand(choices, scheme);
  };
  return {std::move(own), std::move(keys),
          [scheme_of](const Problem& problem, const Keys& known, const RuleChange& change) {
            return read_operand_quantization(scheme_of(problem.scalars), problem, known, change);
          }};
}

QuantizerFamily mxfp4_quantizer() {
  return fp4_quantizer(
      kMxfp4Scheme,
      {.name = "mxfp4.quantize",
       .summary = "Rounds to e2m1, under a power of two for each 32 channels.",
       .scalars = {{"x_dtype", "e2m1; or e4m3, which is MXFP8, for a kernel whose rules name it"}},
       .axes = {{"x_dtype", {"e2m1", "e4m3"}}},
       .usual_rules = {"x_dtype=e2m1"}},
      {"scale_rule", "scale", "exponent", "least_maximum", "empty_scale", "ties", "zero_sign", "padding"});
}

QuantizerFamily nvfp4_quantizer() {
  QuantizerFamily family = fp4_quantizer(
      kNvfp4Scheme,
      {.name = "nvfp4.quantize",
       .summary = "Rounds to e2m1, under an e4m3 scale for each 16 channels and a given global scale.",
       .scalars = {{"x_dtype", "e2m1"},
                   {"global_divides",
                    "0 if the global scale multiplies the others, as in a product; 1 if it divides them"}},
       .tensors = {{"x_global_scale", kInput, kF32, {"1"}, "from calibration"}},
       .axes = {{"x_dtype", {"e2m1"}}, {"global_divides", {0, 1}}}},
      joined(scale_keys(), {"zero_sign", "padding"}));
  family.draw_settings = draw_global_scale;
  return family;
}

QuantizerFamily gguf_quantizer() {
  const auto derive = [](Scalars& choices, const Acceptance& rules) {
    const gguf::BlockType& type = gguf::block_type(choices.text("block_type"));
    choices["x_columns"] = type.row_bytes(rules.round_up(choices, "k", type.size));
    derive_periods(choices, false);
    return true;
  };
  return {{.name = "gguf.quantize",
           .summary = "Rounds to GGUF's blocks: those for activations, and those for weights that need no search.",
           .scalars = {{"block_type", "q8_1, q8_0, q8_k, q4_0, q4_1, q5_0, q5_1 or mxfp4"},
                       {"x_columns", "the bytes in a row of x"}},
           .tensors = {{"x", kOutput, kU8, {"m", "x_columns"}, "each row's blocks, end to end"}},
           .axes = {{"block_type", {"q8_1", "q8_0", "q8_k", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4"}}},
           .derive = derive},
          {"scale", "quotient", "exponent", "ties", "sum_of"},
          read_gguf_quantization};
}

void add_activations(Contract& contract) {
  contract.scalars = joined<ScalarRole>(
      {rows_scalar("tokens"),
       {"k", "channels"},
       {"dtype", "of the activations: f16, bf16 or f32"},
       {"strided", "0: the activations are dense; 1: their row stride is a multiple of 8; 2: it is anything"},
       {"row_stride", "of the activations, in elements"}},
      contract.scalars);
  contract.tensors = joined<TensorRole>(
      {{kUnquantized, kInput, kF16, {"m", "k"}, "the values", "", "dtype", {"row_stride"}, "strided"}},
      contract.tensors);
  contract.axes =
      joined(joined(matrix_axes("m", kMostTokens), contract.axes),
             {{"dtype", {"bf16", "f16", "f32"}}, {"strides", {"dense", "padded", "odd"}}, edge_values_axis()});
  contract.derive = [derive = contract.derive](Scalars& choices, const Acceptance& rules) {
    if (!derive(choices, rules)) return false;
    const StrideKind& strides = StrideKind::named(choices.text("strides"));
    choices["strided"] = strides.strided();
    choices["row_stride"] = strides.row_stride(choices.integer("k"));
    return true;
  };
}

Contract make_quantizer_contract(const QuantizerFamily& family) {
  constexpr int kQuantizerCases = 48;
  const ReadQuantization read = [read = family.read, keys = family.keys](const Problem& problem,
                                                                         const RuleChange& change) {
    return read(problem, keys, change);
  };
  Contract contract = family.own;
  add_activations(contract);
  contract.generate = [read, draw_settings = family.draw_settings](Data& data) {
    Problem problem{data.choices(), draw_settings(data), {data.choices().text("arithmetic")}};
    Tensor values = draw_edge_values(data, read(problem, {}));
    problem.inputs[kUnquantized] = std::move(values);
    return problem.inputs;
  };
  contract.reference = [read](const Problem& problem) { return read(problem, {}).outputs_for(problem); };
  contract.judge = [read](const Problem& problem, const TensorMap& outputs) {
    const NearestOutputs right = nearest_right_outputs(read(problem, {}), unquantized_values(problem), outputs);
    // A wrong scale explains wrong codes, so the codes come last.
    for (const char* name : {"x_scale", "x_zero_point", "x"}) {
      if (right.outputs.contains(name)) expect_same_bits(name, tensor_named(outputs, name), right.outputs.at(name));
    }
    return right.certainty;
  };
  contract.judged_by = "its declared rounding rules: bit for bit, but near a tie if it declares an approximation";
  contract.has_fresh_inputs = true;
  contract.quick_cases = kQuantizerCases;
  contract.stages.insert(Stage::kQuantizesBlocks);
  contract = with_rule_keys(with_independent_rows(std::move(contract), kUnquantized), family.keys);

  const auto clear_padding = [read](const Problem& problem, TensorMap& outputs) {
    if (!problem.scalars.contains("scale_layout") || problem.scalars.text("scale_layout") == "plain") return;
    const Quantization quantization = read(problem, {});
    if (!quantization.declared.frees_padding || !outputs.contains("x_scale")) return;
    const Index columns = quantization.quantizer->blank(1, problem.scalars.integer("k")).scales.cols();
    fill_padding(outputs.at("x_scale"), problem.scalars.integer("m"), columns, [] { return std::byte{}; });
  };
  contract.rounding = {family.keys, clear_padding, read};
  return contract;
}

}  // namespace
}  // namespace quantcheck::rounding

namespace quantcheck {

std::vector<Contract> activation_quantizer_contracts() {
  using namespace rounding;
  std::vector<Contract> contracts;
  for (const auto family : {fp8_quantizer, w8a8_quantizer, mxfp4_quantizer, nvfp4_quantizer, gguf_quantizer})
    contracts.push_back(make_quantizer_contract(family()));
  return contracts;
}

}  // namespace quantcheck
