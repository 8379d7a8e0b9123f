// Expands the weights that the FP8, int8, FP4 and GGUF products take.
#include <cstring>

#include "properties/contracts/common.hpp"
#include "properties/rounding/layouts.hpp"
#include "reference/formats/gguf/quantize.hpp"

namespace quantcheck::rounding {
namespace {

constexpr const char* kDequantized = "dequantized";

const std::vector<std::string>& dequantizer_keys() {
  static const std::vector<std::string> keys{"scale_type", "global_scale"};
  return keys;
}

// The matrix holds the global scale as it is stored, whether it multiplies or divides.
TensorMap expand_operand(const Problem& problem, ScaledMatrix matrix, const DeclaredRules& rules) {
  const DType dtype = float_dtype(problem.scalars.text("dtype"));
  const bool has_global = problem.scalars.contains("global_divides");
  const bool divides = has_global && problem.scalars.flag("global_divides");
  const float global = std::exchange(matrix.global_scale, 1.0F);
  const auto with_global = [&](float value) { return divides ? value / global : value * global; };
  // ModelOpt, whose global scale multiplies, reads the code of -0 as +0.
  if (has_global && !divides)
    matrix.codes = matrix.codes.unaryExpr([](int code) { return code == kE2M1Float.sign_bit() ? 0 : code; }).eval();

  for (float& scale : std::span(matrix.scales.data(), matrix.scales.size())) {
    if (!rules.applies_global_scale_last) scale = with_global(scale);
    if (rules.rounds_scales) scale = static_cast<float>(format_of(dtype).round(scale));
  }
  Floats values = dequantize(matrix, kSingleFormat).transpose();
  if (rules.applies_global_scale_last) values = values.unaryExpr(with_global).eval();
  return {{kDequantized, to_tensor(dtype, values)}};
}

// Completes a contract that has its name, its summary, and the weights with their scalars, axes and generator.
Contract make_dequantizer_contract(Contract contract, const std::function<ScaledMatrix(const Problem&)>& read,
                                   const std::vector<std::string>& keys) {
  constexpr int kDequantizerCases = 32;
  const auto expand = [has_keys = !keys.empty()](const Problem& problem, const ScaledMatrix& matrix) {
    return expand_operand(problem, matrix, parse_rules(has_keys ? problem.notes.arithmetic : "", dequantizer_keys()));
  };
  contract.scalars = joined<ScalarRole>({{"n", "output channels: the rows"},
                                         {"k", "input channels"},
                                         {"dtype", "of the result: f16, bf16 or f32"},
                                         {"bits", "of a code"}},
                                        contract.scalars);
  contract.tensors.push_back(
      {kDequantized, kOutput, kF16, {"n", "k"}, "each value in fp32, then rounded", "", "dtype"});
  contract.axes = joined(joined(matrix_axes("n", kMostColumns), contract.axes), {{"dtype", {"bf16", "f16", "f32"}}});
  contract.reference = [read, expand](const Problem& problem) { return expand(problem, read(problem)); };
  contract.dequantizer = {{read, expand}};
  contract.stages.insert(Stage::kReadsNarrowOperands);
  contract.quick_cases = kDequantizerCases;
  return keys.empty() ? contract : with_rule_keys(std::move(contract), keys);
}

// The ends of e8m0, whose values are subnormal or overflow, come only at the deep level.
Axis exponents_axis() { return {"exponents", {"usual", "wide"}, Axis::kChoice, {"extreme"}}; }

int draw_e8m0(Data& data) {
  constexpr int kUsualOctaves = 24;
  constexpr int kMargin = 3;
  const std::string& kind = data.choices().text("exponents");
  if (kind == "usual") return kE8M0Bias + kMargin - data.random.below(kUsualOctaves);
  if (kind == "wide") return kMargin + data.random.below(kE8M0Nan - 2 * kMargin);
  const int from_end = data.random.below(kMargin);
  return data.random.one_in(2) ? from_end : kE8M0Nan - 1 - from_end;
}

Floats draw_operand_scales(Data& data, const OperandScheme& scheme, Index rows, Index channels) {
  Floats scales = tabulate<float>(scheme.scale_columns(channels), scheme.scale_rows(rows), [&](Index, Index) -> double {
    if (scheme.scale_type == kF8E8M0) return e8m0_value(draw_e8m0(data));
    if (scheme.scale_type == kF8E4M3) return kE4M3Float.value(data.random.below(kE4M3Float.largest_code + 1));
    return data.scale();
  });
  if (scheme.scale_type != kF32) return scales;
  // With one scale for all, a 0 would leave nothing to judge.
  if (scales.size() == 1 && scales(0) == 0) scales(0) = 1;
  data.widen(scales);
  return scales;
}

// With every code that has a finite value.
Operand draw_weight_operand(Data& data, const OperandScheme& scheme) {
  const Scalars& choices = data.choices();
  const Index rows = choices.integer("n");
  const Index channels = choices.integer("k");
  const bool has_zero_point = choices.contains("has_zero_point") && choices.flag("has_zero_point");
  if (data.is_real()) {
    const Floats weights = data.weights(scheme.bits()).transpose();
    if (scheme.scale_type != kF8E4M3) {
      RoundingRules rules = usual_rules(scheme);
      rules.range_includes_zero = true;
      return quantize_operand(scheme, weights, rules, {.has_zero_point = has_zero_point});
    }
    Operand operand = quantize_nvfp4_weights(weights);
    if (scheme.is_swizzled) operand.scales = swizzle::apply(operand.scales);
    return operand;
  }

  const Element element(scheme.element);
  Codes codes = data.codes(channels, rows, scheme.bits());
  for (int& code : std::span(codes.data(), codes.size())) {
    while (!std::isfinite(element.value(code))) code = data.random.below(top_code(scheme.bits()) + 1);
    if (element.is_integer()) code -= middle_code(kByteBits);
  }
  ScaledMatrix matrix = operand_matrix(scheme, std::move(codes), draw_operand_scales(data, scheme, rows, channels));
  if (has_zero_point)
    matrix.zeros = data.codes(matrix.scales.rows(), matrix.scales.cols(), kByteBits).array() - middle_code(kByteBits);
  constexpr int kGlobalOctaves = 16;
  const int exponent = -1 - data.random.below(kGlobalOctaves);
  matrix.global_scale = static_cast<float>(std::ldexp(1 + data.random.uniform(), exponent));
  return encode_operand(scheme, matrix);
}

TensorMap draw_weight_tensors(Data& data, const OperandScheme& scheme) {
  const Scalars& choices = data.choices();
  Operand operand = draw_weight_operand(data, scheme);
  if (scheme.is_swizzled) {
    fill_padding(operand.scales, choices.integer("n"), scheme.scale_columns(choices.integer("k")),
                 [&] { return static_cast<std::byte>(data.codes(1, 1, kByteBits)(0)); });
  }
  TensorMap inputs{
      {"weight", std::move(operand.codes)},
      {"weight_scale", operand.scales.reshaped(scale_shape(scheme, choices.integer("n"), choices.integer("k")))}};
  if (operand.zero_points) inputs["weight_zero_point"] = *operand.zero_points;
  if (choices.contains("global_divides")) {
    const float global = choices.flag("global_divides") ? 1 / operand.global_scale : operand.global_scale;
    inputs["weight_global_scale"] = as_f32(std::vector{global});
  }
  return inputs;
}

// `own` has what the format adds to codes and scales.
Contract operand_dequantizer(Contract own, DType scale_type, OperandScheme (*scheme_of)(const Scalars&),
                             const std::vector<std::string>& keys) {
  own.scalars = joined(joined(own.scalars, {{"weight_columns", "the bytes in a row of the weight"}}),
                       scale_extent_scalars("weight"));
  own.tensors = joined<TensorRole>({{.name = "weight",
                                     .role = kInput,
                                     .dtype = kU8,
                                     .shape = {"n", "weight_columns"},
                                     .meaning = "the codes; of e2m1, an even channel's is in the low nibble",
                                     .dtype_scalar = "weight_dtype",
                                     .content = Content::kPackedCodes},
                                    {"weight_scale",
                                     kInput,
                                     scale_type,
                                     {"weight_scale_rows", "weight_scale_columns"},
                                     "what multiplies the codes"}},
                                   own.tensors);
  own.derive = [scheme_of](Scalars& choices, const Acceptance& rules) {
    const OperandScheme scheme = scheme_of(choices);
    const Index channels = rules.round_up(choices, "k", scheme.scale_type == kF32 ? 1 : scheme.block_channels);
    choices["bits"] = scheme.bits();
    choices["weight_columns"] = channels * scheme.bits() / kByteBits;
    derive_scales(choices, scheme, "weight", "n");
    return true;
  };
  own.generate = [scheme_of](Data& data) { return draw_weight_tensors(data, scheme_of(data.choices())); };
  const auto read = [scheme_of](const Problem& problem) {
    const Scalars& scalars = problem.scalars;
    Operand operand{problem.input("weight"), problem.input("weight_scale")};
    if (scalars.contains("has_zero_point") && scalars.flag("has_zero_point"))
      operand.zero_points = problem.input("weight_zero_point");
    if (scalars.contains("global_divides"))
      operand.global_scale = static_cast<float>(problem.input("weight_global_scale").at(0));
    return decode_operand(scheme_of(scalars), operand);
  };
  return make_dequantizer_contract(std::move(own), read, keys);
}

OperandScheme byte_weight_scheme(const Scalars& scalars) {
  return byte_scheme(scalars.text("weight_dtype"), scalars.text("weight_scaling"));
}

Contract fp8_dequantizer() {
  return operand_dequantizer(
      {.name = "fp8.dequantize",
       .summary = "Expands FP8 weights.",
       .scalars = {{"weight_dtype", "e4m3 or e5m2"},
                   {"weight_scaling", "what shares a scale: the tensor, a channel's row, or a block of 128 x 128"}},
       .axes = {{"weight_dtype", {"e4m3", "e5m2"}}, {"weight_scaling", {"channel", "tensor", "block"}}}},
      kF32, byte_weight_scheme, {"scale_type"});
}

Contract w8a8_dequantizer() {
  return operand_dequantizer(
      {.name = "w8a8.dequantize",
       .summary = "Expands int8 weights or activations.",
       .scalars = {{"weight_dtype", "int8"},
                   {"weight_scaling", "what shares a scale: the tensor, or a channel's row"},
                   {"has_zero_point", "if 1, a value is scale * (code - zero point)"}},
       .tensors = {{"weight_zero_point",
                    kInput,
                    kI32,
                    {"weight_scale_rows", "weight_scale_columns"},
                    "from -128 to 127",
                    "has_zero_point"}},
       .axes = {{"weight_dtype", {"int8"}}, {"weight_scaling", {"channel", "tensor"}}, {"has_zero_point", {0, 1}}}},
      kF32, byte_weight_scheme, {"scale_type"});
}

Contract mxfp4_dequantizer() {
  const auto scheme_of = [](const Scalars& scalars) {
    OperandScheme scheme = laid_out(kMxfp4Scheme, scalars);
    scheme.element = element_named(scalars.text("weight_dtype"));
    return scheme;
  };
  return operand_dequantizer(
      {.name = "mxfp4.dequantize",
       .summary = "Expands MXFP4 weights.",
       .scalars = {{"weight_dtype", "e2m1; or e4m3, which is MXFP8, for a kernel whose rules name it"},
                   scale_layout_scalar()},
       .axes = {{"weight_dtype", {"e2m1", "e4m3"}}, scale_layout_axis(), exponents_axis()},
       .usual_rules = {"weight_dtype=e2m1"}},
      kF8E8M0, scheme_of, {});
}

Contract nvfp4_dequantizer() {
  return operand_dequantizer(
      {.name = "nvfp4.dequantize",
       .summary = "Expands NVFP4 weights, with a global scale in either convention.",
       .scalars = {{"weight_dtype", "e2m1"},
                   scale_layout_scalar(),
                   {"global_divides",
                    "0 if the global scale multiplies, as ModelOpt's; 1 if it divides, as compressed-tensors'"}},
       .tensors = {{"weight_global_scale", kInput, kF32, {"1"}, "for the whole tensor"}},
       .axes = {{"weight_dtype", {"e2m1"}}, scale_layout_axis(), {"global_divides", {0, 1}}}},
      kF8E4M3, [](const Scalars& scalars) { return laid_out(kNvfp4Scheme, scalars); }, dequantizer_keys());
}

// Any bytes make a block, so only the scales are chosen.
TensorMap draw_gguf_weight(Data& data) {
  const Scalars& choices = data.choices();
  const gguf::BlockType& type = gguf::block_type(choices.text("weight_type"));
  if (const ModelLayer* own = data.own_codes(); own != nullptr && own->narrow)
    return {{"weight", pick_rows(own->narrow->blocks, identity_order(choices.integer("n")))}};
  if (data.is_real() && gguf::can_quantize(type))
    return {{"weight", gguf::quantize(type, data.weights(type.bits).transpose())}};
  Tensor blocks = as_u8(data.codes(choices.integer("n"), choices.integer("row_bytes"), kByteBits));
  const auto put_scale = [&](Index place) {
    const std::uint16_t bits = half_bits(data.scale());
    std::memcpy(&blocks.bytes()[place], &bits, sizeof(bits));
  };
  for (Index first = 0; first < blocks.size(); first += type.bytes) {
    if (type.name == "mxfp4") {
      blocks.set(first + type.scale_at, draw_e8m0(data));
    } else {
      put_scale(first + type.scale_at);
    }
    if (type.second_at) put_scale(first + *type.second_at);
  }
  return {{"weight", std::move(blocks)}};
}

Contract gguf_dequantizer() {
  Axis types{"weight_type"};
  for (const gguf::BlockType& type : gguf::weight_types()) types.values.emplace_back(std::string(type.name));
  const auto derive = [](Scalars& choices, const Acceptance& rules) {
    const gguf::BlockType& type = gguf::block_type(choices.text("weight_type"));
    choices["row_bytes"] = type.row_bytes(rules.round_up(choices, "k", type.size));
    choices["bits"] = type.bits;
    derive_periods(choices, false);
    return true;
  };
  const auto read = [](const Problem& problem) {
    return gguf::decode(gguf::block_type(problem.scalars.text("weight_type")), problem.input("weight"));
  };
  return make_dequantizer_contract(
      {.name = "gguf.dequantize",
       .summary = "Expands GGUF's blocks of weights.",
       .scalars = {{"weight_type", fmt::format("one of 13 types, from {} to {}", gguf::weight_types().front().name,
                                               gguf::weight_types().back().name)},
                   {"row_bytes", "the bytes in a row of the weight"}},
       .tensors = {{"weight", kInput, kU8, {"n", "row_bytes"}, "each row's blocks, end to end"}},
       .axes = {types, exponents_axis()},
       .derive = derive,
       .generate = draw_gguf_weight,
       .own_codes = OwnCodes::kNarrow},
      read, {});
}

}  // namespace
}  // namespace quantcheck::rounding

namespace quantcheck {

std::vector<Contract> operand_dequantizer_contracts() {
  using namespace rounding;
  return {fp8_dequantizer(), w8a8_dequantizer(), mxfp4_dequantizer(), nvfp4_dequantizer(), gguf_dequantizer()};
}

}  // namespace quantcheck
