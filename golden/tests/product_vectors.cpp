// Upstream's FP8, NVFP4 and GGUF products, against the reference and the built-in kernels.
#include "device/runner/testing.hpp"
#include "golden/tests/vector_file.hpp"
#include "properties/checker.hpp"
#include "properties/layer_recipes.hpp"
#include "properties/products/judge.hpp"
#include "properties/recipes.hpp"
#include "reference/formats/gguf/blocks.hpp"

namespace quantcheck {
namespace {

// Of the sum of the terms' magnitudes, as the vectors' READMEs allow.
constexpr double kProductShare = 0x1p-20;

TensorMap read_product_vectors(const std::string& folder, const std::string& stem) {
  return SafetensorsFile(vectors_root() / folder / (stem + ".safetensors")).read_all();
}

// The contract derives the other scalars, and the tensors get the shapes that go with those.
Problem product_problem(const Contract& contract, Scalars choices, const TensorMap& inputs, Index channels) {
  choices.insert({{"m", inputs.at("x").shape()[0]},
                  {"k", channels},
                  {"n", inputs.at("weight").shape()[0]},
                  {"dtype", "f32"},
                  {"rows", "given"},
                  {"keep_shape", 1}});
  for (const Axis& axis : contract.axes) choices.insert({axis.name, axis.values.front()});
  Problem problem{contract.scalars_of(rederive(contract, {}, choices, {}).value_or(Scalars()))};
  for (const Argument& argument : contract.make_empty_job(problem.scalars).arguments) {
    if (argument.role == Role::kInput)
      problem.inputs[argument.name] = inputs.at(argument.name).reshaped(argument.spec.shape);
  }
  return problem;
}

// The reference's y first, and then each built-in kernel's, which has passed the judge.
std::vector<Doubles> all_results(const Contract& contract, const Problem& problem) {
  std::vector<Doubles> results{to_matrix<double>(contract.validate(problem).at("y"))};
  for (const auto& subject : builtin_runner().subjects()) {
    if (subject->info().contract != contract.name) continue;
    KernelReport report{subject->info()};
    const TensorMap outputs = check_case(*subject, {&contract, problem}, report).outputs;
    EXPECT_EQ(describe(report.findings), "") << report.kernel.name;
    // The vectors' bound is for sums in fp32. Hopper's FP8 tensor cores keep fewer bits, and have the judge's.
    if (!report.refusals.empty() || report.kernel.arithmetic.find("inner_bits") != std::string::npos) continue;
    results.push_back(to_matrix<double>(tensor_named(outputs, "y")));
  }
  EXPECT_GT(results.size(), 1) << contract.name << " has no kernel";
  return results;
}

bool is_near(const Doubles& y, const Doubles& wanted, const Doubles& magnitudes) {
  return ((y - wanted).array().abs() <= kProductShare * magnitudes.array()).all();
}

void expect_product(const std::string& name, const Scalars& choices, const TensorMap& inputs, Index channels,
                    const Tensor& y) {
  const Contract& contract = find_contract(name);
  const Problem problem = product_problem(contract, choices, inputs, channels);
  const Product product = contract.as_product().read(problem);
  const Doubles magnitudes = product.activations().cwiseAbs() * product.declared_weights(product.groups[0]).cwiseAbs();
  for (const Doubles& result : all_results(contract, problem))
    EXPECT_TRUE(is_near(result, to_matrix<double>(y), magnitudes)) << name << " " << choices.describe();
  EXPECT_NO_THROW(contract.judge_outputs(problem, {{"y", y}})) << name << " " << choices.describe();
}

TEST(Vectors, Fp8ProductsMatch) {
  if (!std::filesystem::is_directory(vectors_root() / "fp8-fp4")) GTEST_SKIP() << "there is no fp8-fp4/";
  const TensorMap both = read_product_vectors("fp8-fp4", "fp8_product");
  for (const auto& [weights, x] : {std::pair<std::string, std::string>("tensor", "tensor"), {"channel", "token"}}) {
    TensorMap inputs;
    for (const char* name : {"x", "x_scale", "weight", "weight_scale"}) inputs[name] = both.at(weights + "." + name);
    expect_product("fp8.matmul", {{"weight_scaling", weights}, {"x_scaling", x}}, inputs, inputs.at("x").shape()[1],
                   both.at(weights + ".y"));
  }
  for (const auto& [stem, format] : {std::pair("fp8_block", "f32"), {"fp8_block_ue8m0", "ue8m0"}}) {
    TensorMap inputs = read_product_vectors("fp8-fp4", stem);
    inputs["weight_scale"] = inputs.at("weight_scale_inv");
    expect_product("fp8.matmul", {{"weight_scaling", "block"}, {"scale_format", format}}, inputs,
                   inputs.at("x").shape()[1], inputs.at("y"));
  }
}

TEST(Vectors, TheNvfp4ProductMatches) {
  if (!std::filesystem::is_directory(vectors_root() / "fp8-fp4")) GTEST_SKIP() << "there is no fp8-fp4/";
  const TensorMap file = read_product_vectors("fp8-fp4", "nvfp4");
  expect_product("nvfp4.matmul", {{"x_dtype", "e2m1"}},
                 {{"weight", file.at("weight")},
                  {"weight_scale", file.at("weight_scale")},
                  {"weight_global_scale", file.at("weight_scale_2")},
                  {"x", file.at("x.packed")},
                  {"x_scale", file.at("x.scale")},
                  {"x_global_scale", as_f32(std::vector{1 / file.at("x.global_scale").at(0)})}},
                 file.at("x").shape()[1], file.at("y"));
}

TEST(Vectors, ProductsGetACheckpointsOwnCodes) {
  std::set<std::string> seen;
  for (const char* folder : {"ckpt_mixed", "ckpt_nvfp4"}) {
    for (const ModelLayer& layer : load_model_layers(committed_vectors() / "compressed-tensors" / folder, 7, 1)) {
      if (!layer.narrow || !seen.insert(layer.narrow->contract).second) continue;
      const Contract& contract = find_contract(layer.narrow->contract);
      const auto draw = [&](const Scalars& fixed) { return draw_recipes(contract, {}, Level::kQuick, 1, fixed); };
      const Recipe recipe = recipes_for_layer(contract, layer, true, draw).at(0);
      ASSERT_TRUE(recipe.choices.contains("own_codes")) << layer.name;
      const Product product = contract.as_product().read(contract.make_problem(recipe.choices, recipe.seed, &layer));
      const Floats given = dequantize(product.groups[0].weights, kSingleFormat);
      // The checkpoint's values are rounded to bf16.
      const Floats errors = (given - layer.weights.leftCols(given.cols())).cwiseAbs();
      EXPECT_TRUE((errors.array() <= 0x1p-8F * given.array().abs()).all()) << layer.name;
    }
  }
  EXPECT_THAT(seen, testing::IsSupersetOf({"fp8.matmul", "mxfp4.matmul", "nvfp4.matmul"}));
}

// llama.cpp's product, with its departures from the ideal one.
struct BlockProduct {
  ScaledMatrix x;
  ScaledMatrix weights;

  [[nodiscard]] Doubles magnitudes() const {
    const bool is_factored = weights.zeros.size() != 0 && weights.scales.rows() == x.stored_sums.rows();
    const auto of_weight = [&](Index k, Index n) {
      const double level = std::abs(weights.level(k, n)) + (is_factored ? 2 * weights.zero(k, n) : 0);
      return std::abs(weights.scale(k, n)) * level + std::abs(weights.offset(k, n));
    };
    return dequantize(x, kSingleFormat).transpose().cwiseAbs().cast<double>() *
           tabulate<double>(weights.codes.rows(), weights.codes.cols(), of_weight);
  }

  [[nodiscard]] Doubles result(bool uses_stored_sums, bool rounds_products) const {
    const Index size = weights.codes.rows() / weights.scales.rows();
    const auto held = [&](double value) { return rounds_products ? kHalfFormat.round(value) : value; };
    return tabulate<double>(x.codes.cols(), weights.codes.cols(), [&](Index m, Index n) {
      double y = 0;
      for (Index first = 0; first < x.codes.rows(); first += size) {
        double dot = 0;
        double sum = 0;
        for (Index k = first; k < first + size; ++k) {
          dot += x.level(k, m) * (weights.level(k, n) + weights.zero(k, n));
          sum += x.value(k, m);
        }
        if (uses_stored_sums) sum = x.stored_sums(x.g_idx[first], m);
        const double scale = weights.scale(first, n);
        y += held(scale * x.scale(first, m)) * dot + held(weights.offset(first, n) * sum) -
             scale * weights.zero(first, n) * sum;
      }
      return y;
    });
  }
};

TEST(Vectors, GgufProductsMatch) {
  if (!std::filesystem::is_directory(vectors_root() / "gguf")) GTEST_SKIP() << "there is no gguf/";
  const Contract& contract = find_contract("gguf.matmul");
  for (const gguf::BlockType& type : gguf::weight_types()) {
    const std::string name(type.name);
    SCOPED_TRACE(name);
    const TensorMap file = read_product_vectors("gguf", name);
    const ScaledMatrix weights = gguf::decode(type, file.at("blocks"));
    const auto with_x = [&](const std::string& x_type) {
      return BlockProduct{gguf::decode(gguf::block_type(x_type), file.at("x." + x_type)), weights};
    };
    const bool has_minimum = name == "q4_1" || name == "q5_1";
    const bool takes_shortcuts = has_minimum || name == "q4_0" || name == "q5_0";

    const char* cpu_type = file.contains("x.q8_k") ? "q8_k" : "q8_0";
    const BlockProduct on_cpu = with_x(has_minimum ? "q8_1" : cpu_type);
    EXPECT_TRUE(is_near(on_cpu.result(has_minimum, false), to_matrix<double>(file.at("y_cpu")), on_cpu.magnitudes()));

    const BlockProduct on_gpu = with_x("q8_1");
    const Doubles mmvq = to_matrix<double>(file.at("y_mmvq"));
    EXPECT_TRUE(is_near(on_gpu.result(takes_shortcuts, has_minimum), mmvq, on_gpu.magnitudes()));
    Problem problem = product_problem(contract, {{"weight_type", name}, {"x_dtype", "q8_1"}},
                                      {{"weight", file.at("blocks")}, {"x", file.at("x.q8_1")}}, weights.codes.rows());
    for (const Doubles& result : all_results(contract, problem))
      EXPECT_TRUE(is_near(result, takes_shortcuts ? on_gpu.result(false, false) : mmvq, on_gpu.magnitudes()));

    problem.notes.arithmetic = takes_shortcuts ? "zero_point=factored block_sums=stored scale_products=f16" : "";
    EXPECT_NO_THROW(contract.judge_outputs(problem, {{"y", as_f32(mmvq)}}));
  }
}

}  // namespace
}  // namespace quantcheck
