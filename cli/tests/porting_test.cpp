// Golden cases for other hardware: `golden make` with a declaration, and `golden judge`.
#include "cli/tests/fixture.hpp"
#include "golden/golden_set.hpp"
#include "io/safetensors.hpp"
#include "properties/products/contract.hpp"

namespace quantcheck {
namespace {

class Porting : public Program {
 protected:
  Transcript make(const nlohmann::ordered_json& declaration, std::vector<std::string> more) {
    write_json(scratch / "hardware.json", declaration);
    more.insert(more.begin(), {"golden", "make", "--force", "-o", set, "--declare", scratch / "hardware.json"});
    return quantcheck(more);
  }
  Transcript judge(const std::function<Tensor(const Case&)>& compute) {
    for (const GoldenCase& golden : load_golden_set(set))
      write_file_atomically(outputs / golden.file, serialize_safetensors({{"y", compute(golden.stored)}}, {}));
    return quantcheck({"golden", "judge", set, outputs, "--json", report});
  }

  std::filesystem::path set = scratch / "set";
  std::filesystem::path outputs = scratch / "outputs";
};

// A device that rounds every operation as `format` does, with no help from the judge's code.
Tensor multiply_as(const FloatFormat& format, const FloatFormat& sums, const Case& stored, int zero_error = 0) {
  const Problem& problem = stored.problem;
  const ScaledMatrix layer = stored.contract->as_product().read(problem).groups.front().weights;
  const Doubles x = problem.doubles("x");
  return as_f16(tabulate<double>(x.rows(), layer.codes.cols(), [&](Index m, Index n) {
    double sum = 0;
    for (Index k = 0; k < x.cols(); ++k) {
      const int group = layer.g_idx[k];
      const double weight =
          format.round(format.round(layer.scales(group, n)) * (layer.codes(k, n) - layer.zeros(group, n) - zero_error));
      sum = sums.round(sum + format.round(x(m, k)) * weight);
    }
    return format.round(sum);
  }));
}

TEST_F(Porting, HardwarePassesOnlyUnderItsOwnDeclaration) {
  FloatFormat truncating = kHalfFormat;
  truncating.rounding = Rounding::kTowardZero;
  FloatFormat flushing = kHalfFormat;
  flushing.flushes_subnormals = true;
  const std::vector<std::tuple<nlohmann::ordered_json, FloatFormat, FloatFormat>> devices{
      {{{"rounding", "toward_zero"}}, truncating, kSingleFormat},
      {{{"subnormals", "Flushed"}}, flushing, kSingleFormat},
      {{{"accumulator", "f16"}, {"rounding", "toward_zero"}}, truncating, truncating}};
  const nlohmann::ordered_json usual{{"zero_convention", "wrap"}, {"accepts", "swiglu=0 bias_dtype=none bits=4"}};
  const std::vector<std::string> flags{"gptq.matmul", "--dtype", "f16", "--shape", "16x128x32", "--cases", "10"};
  for (const auto& device : devices) {
    const auto compute = [&](const Case& stored) {
      return multiply_as(std::get<1>(device), std::get<2>(device), stored);
    };
    nlohmann::ordered_json declared = usual;
    declared.update(std::get<0>(device));
    ASSERT_THAT(make(declared, flags), Ends(0, "10 cases"));
    EXPECT_THAT(judge(compute), Ends(0, "1 passed"));
    EXPECT_THAT(judge([](const Case& stored) { return stored.expected.at("y"); }), Ends(0, "1 passed"));
    ASSERT_THAT(make(usual, flags), Ends(0, ""));
    EXPECT_THAT(judge(compute), Ends(1, "wrong_result")) << declared;
  }
  for (const GoldenCase& golden : load_golden_set(set)) {
    EXPECT_EQ(golden.stored.problem.scalars.text("zero_reader"), "wrap");
    EXPECT_EQ(golden.stored.problem.scalars.integer("m"), 16);
  }
  EXPECT_THAT(judge([](const Case& stored) { return multiply_as(kHalfFormat, kSingleFormat, stored, 1); }),
              Ends(1, "likely cause: zero_point_off_by_one"));
  EXPECT_THAT(make({{"acumulator", "f32"}}, flags), Ends(2, "acumulator"));
  EXPECT_THAT(make({{"accepts", "rows%8"}}, flags), Ends(2, "rows%8"));
}

TEST_F(Porting, EachContractTakesTheDeclaredKeysOfItsOwnKind) {
  const nlohmann::ordered_json declared{{"accumulator", "f32"}, {"scale_rule", "even"}, {"ties", "away"}};
  ASSERT_THAT(make(declared, {"mxfp4.*", "gguf.quantize", "--cases", "1", "--shape", "2x64x32"}), Ends(0, "4 cases"));
  std::map<std::string, std::string> notes;
  for (const GoldenCase& golden : load_golden_set(set))
    notes[golden.stored.contract->name] = golden.stored.problem.notes.arithmetic;
  EXPECT_THAT(notes,
              testing::ElementsAre(testing::Pair("gguf.quantize", "ties=away"), testing::Pair("mxfp4.dequantize", ""),
                                   testing::Pair("mxfp4.matmul", "accumulator=f32"),
                                   testing::Pair("mxfp4.quantize", "scale_rule=even ties=away")));
  EXPECT_THAT(make({{"ties", "odd"}}, {"mxfp4.quantize"}), Ends(2, "ties must be one of"));
}

TEST_F(Porting, MissingOutputsAreUncheckedAndMisshapenOnesRefused) {
  ASSERT_THAT(make(nlohmann::ordered_json::object(), {"awq.matmul", "--cases", "2", "--shape", "4x64x32"}),
              Ends(0, ""));
  EXPECT_THAT(judge([](const Case& stored) { return Tensor({DType::kF32, stored.expected.at("y").shape()}); }),
              Ends(2, "the tensor 'y' is F32"));
  const auto as_bits = [](const Case& stored) {
    Tensor bits({DType::kU16, stored.expected.at("y").shape()});
    std::ranges::copy(stored.expected.at("y").bytes(), bits.bytes().begin());
    return bits;
  };
  EXPECT_THAT(judge(as_bits), Ends(0, "2 cases"));
  std::filesystem::remove(outputs / "awq.matmul.1.safetensors");
  EXPECT_THAT(quantcheck({"golden", "judge", set, outputs, "--junit", scratch / "junit.xml"}),
              Ends(3, "lacks awq.matmul.1.safetensors"));
}

TEST_F(Porting, RanksAddUpToTheWholeAndRawFilesHoldTheTensors) {
  ASSERT_THAT(make({{"accepts", "swiglu=0"}},
                   {"gptq.matmul", "--tp", "2", "--cases", "2", "--shape", "8x256x64", "--raw", "--order", "column"}),
              Ends(0, "6 cases"));
  const std::vector<GoldenCase> cases = load_golden_set(set);
  const auto y = [&](int i) { return to_matrix<double>(cases[i].stored.expected.at("y")); };
  EXPECT_TRUE(y(0).leftCols(32) == y(1) && y(0).rightCols(32) == y(2));
  EXPECT_TRUE(y(3).isApprox(y(4) + y(5), 1.0 / 64));
  const Tensor transposed = as_f16(Floats(cases[1].stored.problem.floats("scales").transpose()));
  EXPECT_TRUE(
      std::ranges::equal(std::as_bytes(std::span<const char>(read_file(set / "gptq.matmul.0.rank-0.input.scales.bin"))),
                         transposed.bytes()));
  EXPECT_THAT(judge([](const Case& stored) { return stored.expected.at("y"); }), Ends(0, "6 cases"));
  EXPECT_THAT(make(nlohmann::ordered_json::object(), {"exl2.matmul", "--tp", "2"}), Ends(2, "no tensor-parallel form"));
}

}  // namespace
}  // namespace quantcheck
