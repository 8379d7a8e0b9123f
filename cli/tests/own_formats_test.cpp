// Formats that a kernel declares, and kernels that repack only the weights, as a user meets them.
#include "cli/tests/fixture.hpp"
#include "device/steps.hpp"
#include "golden/golden_set.hpp"
#include "io/safetensors.hpp"
#include "properties/contracts/weights_only.hpp"

namespace quantcheck {
namespace {

class OwnFormats : public Program {
 protected:
  static std::string example(const std::string& name) { return QUANTCHECK_SOURCE_DIR "/examples/" + name; }

  std::string ternary = "table=-1,0,1 block=32x4 scale=bf16";
  std::string failures = scratch / "failures";
  std::filesystem::path set = scratch / "set";
};

TEST_F(OwnFormats, TheExamplePassesAndAPlantedChangeIsNamedAndReplayed) {
  constexpr int kMostLines = 39;
  EXPECT_LE(std::ranges::count(read_file(example("table/adapter.cu")), '\n'), kMostLines);
  // `ci/full deep` has all of its cases.
  const Transcript right = quantcheck({"check", example("table/adapter.cu"), "--shard", "1/16"});
  EXPECT_THAT(right, Ends(0, "1 passed"));
  EXPECT_THAT(right, Ends(0, "format: table=-1,"));

  write_file_atomically(scratch / "adapter.cu", read_file(example("table/adapter.cu")));
  write_file_atomically(scratch / "table_gemv.cu",
                        replaced(read_file(example("table/table_gemv.cu")), "kCodeMask = 7", "kCodeMask = 3"));
  EXPECT_THAT(quantcheck({"check", scratch / "adapter.cu", "--failures", failures, "--json", report}),
              Ends(1, "likely cause: code_bit_lost"));
  EXPECT_THAT(shell(replay_line()), Ends(1, "wrong_result"));
}

TEST_F(OwnFormats, ListAndNewTakeAFormat) {
  EXPECT_THAT(quantcheck({"list", "scaled.matmul", "--format", ternary}), Ends(0, "BF16 [groups, padded_n/4]"));
  EXPECT_THAT(quantcheck({"list"}), Ends(0, "; format element=nf4"));
  EXPECT_THAT(quantcheck({"new", "scaled.dequantize", "--format", ternary + "\r\n"}),
              Ends(0, ".format = \"" + ternary + "\",\n"));
  EXPECT_THAT(quantcheck({"new", "scaled.matmul", "--format", "table=1, 2"}), Ends(2, "beside a comma"));
  EXPECT_THAT(quantcheck({"list", "gptq.matmul", "--format", ternary}), Ends(2, "has a format of its own"));
  EXPECT_THAT(quantcheck({"golden", "make", "gptq.*", "--format", ternary, "-o", set}), Ends(2, "--format needs"));
}

TEST_F(OwnFormats, GoldenCasesKeepTheirFormat) {
  ASSERT_THAT(
      quantcheck({"golden", "make", "scaled.*", "--format", ternary, "--cases", "1", "--shape", "4x64x8", "-o", set}),
      Ends(0, "Wrote 2 cases"));
  const std::filesystem::path outputs = scratch / "outputs";
  const std::vector<GoldenCase> cases = load_golden_set(set);
  for (const GoldenCase& golden : cases)
    write_file_atomically(outputs / golden.file, serialize_safetensors(golden.stored.expected, {}));
  EXPECT_THAT(quantcheck({"golden", "judge", set, outputs}), Ends(0, "2 passed"));
  TensorMap wrong = cases.back().stored.expected;
  wrong.begin()->second.set(0, NAN);
  write_file_atomically(outputs / cases.back().file, serialize_safetensors(wrong, {}));
  EXPECT_THAT(quantcheck({"golden", "judge", set, outputs}), Ends(1, "1 passed, 1 failed"));

  const std::string other = "the case has the format '" + ternary + "', and the kernel declares 'element=uint3";
  EXPECT_THAT(quantcheck({"golden", "verify", set, "scaled.dequantize"}), Ends(3, other));
  EXPECT_THAT(quantcheck({"replay", set / "scaled.dequantize.0.safetensors"}), Ends(2, other));
  EXPECT_THAT(quantcheck({"check", "scaled.dequantize", "--corpus", set, "--shard", "1/64"}), Ends(3, other));
}

TEST_F(OwnFormats, ABaselineNoticesAnotherFormat) {
  ASSERT_EQ(quantcheck({"check", "scaled.dequantize", "--shard", "1/64", "--json", report}).status, 0);
  write_file_atomically(report, replaced(read_file(report), "element=uint3", "element=uint2"));
  EXPECT_THAT(quantcheck({"check", "--baseline", report, "--shard", "1/64"}),
              Ends(1, "it declared the format 'element=uint2"));
}

class WeightsOnly : public Program {
 protected:
  // Writes the reference's weights, and leaves poison in all else.
  class Repacker : public Subject {
   public:
    Repacker(const Contract& contract, const std::string& accepts, bool is_right = true)
        : Subject({"repacker", contract.name, accepts}), contract_(&contract), is_right_(is_right) {}

    Outcome run(const Job& job) override {
      Problem problem{job.scalars};
      problem.scalars[kWeightsOnly] = 1;
      TensorMap outputs;
      for (const Argument& argument : job.arguments) {
        if (argument.role == Role::kInput) problem.inputs[argument.name] = argument.value;
        if (argument.role == Role::kOutput)
          std::ranges::fill((outputs[argument.name] = Tensor(argument.spec)).bytes(), kPoisons[0]);
      }
      for (auto& [name, right] : contract_->expected(problem)) {
        if (!is_right_ && name != "status") right.bytes().back() ^= std::byte{1};
        outputs[name] = right;
      }
      return {.runs = {outputs}};
    }

   private:
    const Contract* contract_;
    bool is_right_;
  };

  static KernelReport check(Repacker repacker) {
    return check_kernel(repacker, {.shrink = false, .large_cases = false});
  }
};

TEST_F(WeightsOnly, AreJudgedAloneOnlyIfTheKernelSaysSo) {
  std::vector<std::string> names;
  for (const Contract& contract : all_contracts()) {
    if (outputs_beside_weights(contract).empty()) continue;
    SCOPED_TRACE(names.emplace_back(contract.name));
    const KernelReport declared = check({contract, "weights_only=1 k<=128 n<=64"});
    EXPECT_EQ(describe(declared.findings), "");
    EXPECT_THAT(declared.narrowed, testing::ElementsAre(testing::EndsWith("not " + outputs_beside_weights(contract))));
    EXPECT_EQ(check({contract, "weights_only=1", false}).status(), Status::kFault);
    EXPECT_THAT(describe(check({contract, ""}).findings), testing::HasSubstr("accepts = \"weights_only=1\""));
  }
  EXPECT_THAT(names, testing::IsSupersetOf({"marlin.repack", "marlin.repack_awq", "exllama.sort", "int8.from_gptq"}));
  EXPECT_THAT(quantcheck({"list", "marlin.repack"}), Ends(0, "accepts = \"weights_only=1\""));
}

TEST_F(WeightsOnly, MarlinsRowsStayInOrderOnlyForAKernelThatAsks) {
  const Contract& contract = find_contract("marlin.repack");
  const auto has_permutation = [&](const std::string& accepts) {
    return std::ranges::any_of(
        draw_recipes(contract, contract.rules(accepts), Level::kQuick, 1), [&](const Recipe& recipe) {
          return !std::ranges::is_sorted(contract.make_problem(recipe.choices, recipe.seed).indices("perm"));
        });
  };
  EXPECT_TRUE(has_permutation("weights_only=1"));
  EXPECT_FALSE(has_permutation("weights_only=1 has_perm=0"));
}

}  // namespace
}  // namespace quantcheck
