// The quantizers, dequantizers and swizzles against fp8-fp4/ and gguf/, whose READMEs say what must match. The products
// in those files are tested with the products.
#include "device/runner/testing.hpp"
#include "golden/tests/vector_file.hpp"
#include "properties/judges/exact.hpp"
#include "properties/recipes.hpp"
#include "reference/formats/gguf/quantize.hpp"

namespace quantcheck {
namespace {

Tensor same_bytes_as(DType dtype, const Tensor& tensor) {
  Tensor result({dtype, tensor.shape()});
  std::ranges::copy(tensor.bytes(), result.bytes().begin());
  return result;
}

// The parameter is what computes: "references" or "cuda".
class Casts : public testing::TestWithParam<std::string> {
 protected:
  // False if there is no such folder.
  bool open(const std::string& folder, const std::string& name) {
    if (!std::filesystem::exists(vectors_root() / folder)) return false;
    const SafetensorsFile stored(vectors_root() / folder / (name + ".safetensors"));
    file = VectorFile(stored.metadata(), stored.read_all());
    return true;
  }

  // The references follow the rules that the kernel declares. Each choice that is not given is the contract's first.
  static TensorMap run(const std::string& kernel, const Scalars& given, const TensorMap& inputs) {
    Subject& subject = subject_named(builtin_runner(), kernel);
    const Contract& contract = find_contract(subject.info().contract);
    Scalars firsts;
    for (const Axis& axis : contract.axes) firsts[axis.name] = axis.values.front();
    const Scalars choices = rederive(contract, {}, firsts, given).value_or(Scalars());
    const Problem problem{contract.scalars_of(choices), inputs, {subject.info().arithmetic}};
    if (GetParam() == "references") return contract.validate(problem);
    const Outcome outcome = subject.run(contract.make_job(problem, 1));
    expect(outcome.findings.empty(), "{}", describe(outcome.findings));
    return outcome.runs.at(0);
  }

  static TensorMap quantize(const std::string& kernel, const Tensor& values, Scalars choices, TensorMap inputs = {}) {
    const std::map<DType, std::string> names{{kF16, "f16"}, {kBF16, "bf16"}, {kF32, "f32"}};
    choices.insert({{"m", values.shape()[0]}, {"k", values.shape()[1]}, {"dtype", names.at(values.dtype())}});
    inputs["activations"] = values;
    return run(kernel, choices, inputs);
  }

  static Tensor dequantize(const std::string& kernel, Index channels, Scalars choices, const TensorMap& inputs) {
    choices.insert({{"n", inputs.at("weight").shape()[0]}, {"k", channels}, {"dtype", "f32"}});
    return run(kernel, choices, inputs).at("dequantized");
  }

  // Upstream's shapes differ in their axes, and e8m0 is stored as bytes.
  void expect_bits(const std::string& name, const Tensor& found) {
    const Tensor& stored = file.take(name);
    ASSERT_EQ(found.bytes().size(), stored.bytes().size()) << name;
    Tensor actual = same_bytes_as(stored.dtype(), found.reshaped(stored.shape()));
    for (Index i = 0; i < stored.size(); ++i) {
      if (std::isnan(stored.at(i)) && std::isnan(actual.at(i)))
        std::ranges::copy(stored.bytes().subspan(i * dtype_size(stored.dtype()), dtype_size(stored.dtype())),
                          actual.bytes().begin() + i * dtype_size(stored.dtype()));
    }
    EXPECT_NO_THROW(expect_same_bits(name, actual, stored));
  }

  void expect_operand(const std::string& codes, const std::string& scales, const TensorMap& outputs) {
    expect_bits(codes, outputs.at("x"));
    expect_bits(scales, outputs.at("x_scale"));
  }

  void expect_all_taken_but(const std::vector<std::string>& of_products) {
    for (const std::string& name : of_products) file.take(name);
    EXPECT_NO_THROW(file.expect_all_taken());
  }

  static Tensor ones(DType dtype, Index rows, Index columns) {
    return to_tensor<float>(dtype, Floats::Ones(rows, columns));
  }
  static Tensor counting_bytes(DType dtype) {
    return same_bytes_as(dtype, as_u8(tabulate<int>(1, top_code(kByteBits) + 1, [](Index, Index i) { return i; })));
  }

  VectorFile file{{}, {}};
};
INSTANTIATE_TEST_SUITE_P(Vectors, Casts, testing::Values("references", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(Casts, EveryCodeHasUpstreamsValue) {
  if (!open("fp8-fp4", "elements")) GTEST_SKIP();
  constexpr Index kBytes = 256;
  for (const std::string type : {"e4m3", "e5m2"}) {
    expect_bits(type + ".values",
                dequantize("fp8.dequantize.cuda", kBytes, {{"weight_dtype", type}},
                           {{"weight", counting_bytes(tensor_dtype(type))}, {"weight_scale", ones(kF32, 1, 1)}}));
  }
  constexpr Index kNibbles = 16;
  const Tensor nibbles = pack_nibble_pairs(tabulate<int>(1, kMxfp4Block, [](Index, Index i) { return i % kNibbles; }));
  const Floats values = to_matrix<float>(dequantize("mxfp4.dequantize.cuda", kMxfp4Block, {},
                                                    {{"weight", nibbles}, {"weight_scale", ones(kF8E8M0, 1, 1)}}));
  expect_bits("e2m1.values", as_f32(Floats(values.leftCols(kNibbles))));

  const Tensor all_ones = pack_nibble_pairs(Codes::Constant(kBytes, kMxfp4Block, kE2M1Float.code(1)));
  const Floats scales = to_matrix<float>(
      dequantize("mxfp4.dequantize.cuda", kMxfp4Block, {},
                 {{"weight", all_ones}, {"weight_scale", counting_bytes(kF8E8M0).reshaped({kBytes, 1})}}));
  expect_bits("e8m0.values", as_f32(Floats(scales.leftCols(1))));
}

TEST_P(Casts, EveryTieAndOverflowGetsUpstreamsCode) {
  if (!open("fp8-fp4", "elements")) GTEST_SKIP();
  const Tensor& fp8 = file.take("e4m3.in");
  expect_bits("e4m3.codes", quantize("fp8.quantize.cuda", fp8.reshaped({1, fp8.size()}),
                                     {{"x_scaling", "tensor"}, {"is_static", 1}}, {{"static_scale", ones(kF32, 1, 1)}})
                                .at("x"));

  // No FP4 quantizer is given its scales. But beside a huge value NVFP4's saturates at 448, and a global scale of 1 /
  // 448 then leaves a step of exactly 1.
  const Tensor& fp4 = file.take("e2m1.in");
  constexpr float kHuge = 1e9;
  const Tensor blocks = as_f32(
      tabulate<float>(fp4.size(), kNvfp4Block, [&](Index row, Index k) { return k == 0 ? fp4.at(row) : kHuge; }));
  const Tensor global = as_f32(std::vector{1 / kE4M3Float.largest()});
  const Codes codes =
      unpack_nibble_pairs(quantize("nvfp4.quantize.cuda", blocks, {}, {{"x_global_scale", global}}).at("x"));
  expect_bits("e2m1.codes", as_u8(Codes(codes.leftCols(1))));
  expect_all_taken_but({"e4m3.values", "e5m2.values", "e2m1.values", "e8m0.values"});
}

TEST_P(Casts, Fp8ActivationsMatchUnderEachRule) {
  if (!open("fp8-fp4", "fp8_activations")) GTEST_SKIP();
  const auto check = [&](const std::string& rule, const char* kernel, const Scalars& choices, const TensorMap& inputs) {
    expect_operand(rule + ".q", rule + ".scale", quantize(kernel, file.take("x"), choices, inputs));
  };
  check("tensor", "fp8.quantize.cuda", {{"x_scaling", "tensor"}}, {});
  check("token", "fp8.quantize.cuda", {{"x_scaling", "token"}}, {});
  check("token_capped", "fp8.quantize.cuda", {{"has_cap", 1}}, {{"cap", file.take("token_capped.cap")}});
  check("group_divide", "fp8.quantize.cuda", {{"x_scaling", "group"}}, {});
  check("group_deepgemm", "fp8.quantize.deepgemm", {{"x_scaling", "group"}}, {});
  check("group_ue8m0", "fp8.quantize.deepgemm", {{"x_scaling", "group"}, {"scale_format", "ue8m0"}}, {});
  expect_all_taken_but({});
}

TEST_P(Casts, Fp8BlocksMatch) {
  for (const auto& [name, format] : {std::pair("fp8_block", "f32"), std::pair("fp8_block_ue8m0", "ue8m0")}) {
    if (!open("fp8-fp4", name)) GTEST_SKIP();
    expect_operand("weight", "weight_scale_inv",
                   quantize("fp8.quantize.cuda", file.take("W"), {{"x_scaling", "block"}, {"scale_format", format}}));
    expect_all_taken_but({"x", "x_scale", "y"});
  }
}

TEST_P(Casts, MxMatchesUnderEachRule) {
  if (!open("fp8-fp4", "mxfp4")) GTEST_SKIP();
  const Tensor& weights = file.take("W");
  const auto check = [&](const std::string& rule, const std::string& kernel, const std::string& codes,
                         const char* type) {
    const TensorMap outputs = quantize("mxfp4.quantize." + kernel, weights, {{"x_dtype", type}});
    expect_operand(rule + codes, rule + ".scales", outputs);
    if (!file.has(rule + ".dequant")) return;
    expect_bits(rule + ".dequant",
                dequantize("mxfp4.dequantize.cuda", weights.shape()[1], {{"weight_dtype", type}, {"dtype", "bf16"}},
                           {{"weight", outputs.at("x")}, {"weight_scale", outputs.at("x_scale")}}));
  };
  check("floor", "cuda", ".packed", "e2m1");
  for (const char* rule : {"even", "rceil", "modelopt"}) check(rule, rule, ".packed", "e2m1");
  check("mxfp8", "cuda", ".q", "e4m3");
  expect_all_taken_but({});
}

TEST_P(Casts, GptOssExpands) {
  if (!open("fp8-fp4", "mxfp4_gpt_oss")) GTEST_SKIP();
  const Tensor& scales = file.take("scales");
  const Index columns = scales.shape().back();
  const Index rows = scales.size() / columns;
  expect_bits("dequant", dequantize("mxfp4.dequantize.cuda", columns * kMxfp4Block, {{"dtype", "bf16"}},
                                    {{"weight", file.take("blocks").reshaped({rows, columns * kMxfp4Block / 2})},
                                     {"weight_scale", same_bytes_as(kF8E8M0, scales.reshaped({rows, columns}))}}));
  expect_all_taken_but({});
}

TEST_P(Casts, Nvfp4Matches) {
  if (!open("fp8-fp4", "nvfp4")) GTEST_SKIP();
  const Tensor& weights = file.take("W");
  const Operand whole = quantize_nvfp4_weights(to_matrix<float>(weights));
  const Tensor global = as_f32(std::vector{whole.global_scale});
  expect_bits("weight_scale_2", global);
  expect_operand("weight", "weight_scale", {{"x", whole.codes}, {"x_scale", whole.scales}});
  for (const auto& [layout, scales] :
       {std::pair("plain", "weight_scale"), std::pair("128x4", "weight_scale.swizzled")}) {
    const Scalars choices{{"scale_layout", layout}};
    const TensorMap outputs = quantize("nvfp4.quantize.modelopt", weights, choices, {{"x_global_scale", global}});
    expect_operand("weight", scales, outputs);
    expect_bits("dequant", dequantize("nvfp4.dequantize.cuda", weights.shape()[1], choices,
                                      {{"weight", outputs.at("x")},
                                       {"weight_scale", outputs.at("x_scale")},
                                       {"weight_global_scale", global}}));
  }

  TensorMap outputs = quantize("nvfp4.quantize.cuda", file.take("x"), {{"global_divides", 1}},
                               {{"x_global_scale", file.take("x.global_scale").reshaped({1})}});
  // Under a scale of 0 the README allows either zero.
  Codes codes = unpack_nibble_pairs(outputs.at("x"));
  for (Index i = 0; i < codes.size(); ++i) {
    if (outputs.at("x_scale").at(i / kNvfp4Block) == 0) codes(i) &= ~kE2M1Float.sign_bit();
  }
  outputs["x"] = pack_nibble_pairs(codes);
  expect_operand("x.packed", "x.scale", outputs);
  expect_all_taken_but({"y"});
}

TEST_P(Casts, SwizzlesMatch) {
  if (!open("fp8-fp4", "swizzle")) GTEST_SKIP();
  const Tensor& scales = file.take("scales");
  const Scalars sizes{{"n", scales.shape()[0]}, {"k", scales.shape()[1]}};
  const Tensor swizzled = run("scales.swizzle.cuda", sizes, {{"scales", scales}}).at("swizzled");
  expect_bits("swizzled", swizzled);
  expect_bits("scales", run("scales.unswizzle.cuda", sizes, {{"swizzled", swizzled}}).at("scales"));
  expect_all_taken_but({});
}

TEST_P(Casts, GgufBlocksMatch) {
  if (!open("gguf", "activations")) GTEST_SKIP();
  const auto check_quantized = [&](const std::string& values, const std::string& type, const std::string& blocks) {
    expect_bits(blocks, quantize("gguf.quantize.cuda", file.take(values), {{"block_type", type}}).at("x"));
    expect_bits(blocks, gguf::quantize(gguf::block_type(type), to_matrix<float>(file.take(values))));
  };
  for (const char* type : {"q8_0", "q8_1", "q8_k"}) check_quantized("x", type, type);
  expect_all_taken_but({});

  for (const gguf::BlockType& type : gguf::weight_types()) {
    const std::string name(type.name);
    SCOPED_TRACE(name);
    open("gguf", name);
    if (gguf::can_quantize(type)) check_quantized("W", name, "blocks");
    for (const std::string prefix : {"", "random."}) {
      const Tensor& blocks = file.take(prefix + "blocks");
      expect_bits(prefix + "dequant", dequantize("gguf.dequantize.cuda", blocks.shape()[1] / type.bytes * type.size,
                                                 {{"weight_type", name}}, {{"weight", blocks}}));
    }
    for (const std::string& blocks : file.names_starting("x.")) check_quantized("x", blocks.substr(2), blocks);
    expect_all_taken_but({"W", "y_cpu", "y_mmvq"});
  }
}

}  // namespace
}  // namespace quantcheck
