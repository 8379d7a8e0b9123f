#include <regex>

#include "cli/tests/fixture.hpp"
#include "io/safetensors.hpp"

namespace quantcheck {
namespace {

class Sim : public Program {
 protected:
  static constexpr int kSampleStatus = 7;

  [[nodiscard]] Transcript recorder(const std::string& verb, const std::string& file,
                                    const std::string& isa = "") const {
    return quantcheck({"sim", "--card", "h100", "--", built_program("record_instructions"), verb, file},
                      {{"QUANTCHECK_SIM_ISA", isa}});
  }

  std::string sample = built_for_tests("sample_zstd");
};

TEST_F(Sim, PassesOnArgumentsAndStatusHoweverThePtxIsStored) {
  for (const char* program : {"sample_zstd", "sample_lz4", "sample_plain"}) {
    const Transcript run =
        quantcheck({"sim", "--json", report, "--", built_for_tests(program), "", "--help", "[a,b]", "$HOME x"});
    EXPECT_THAT(run, Ends(kSampleStatus, "sum 10.84"));
    EXPECT_THAT(run.text, testing::HasSubstr(" <--help> <[a,b]> <$HOME x>\n"));
    EXPECT_EQ(read_json(report)["launches"], 1);
  }
}

TEST_F(Sim, ResultsDependOnTheSeedAndNotOnThreads) {
  const auto text_at = [&](const char* seed, const char* threads) {
    return quantcheck({"sim", "--seed", seed, "--threads", threads, "--", sample}).text;
  };
  EXPECT_EQ(text_at("1", "1"), text_at("1", "4"));
  EXPECT_EQ(text_at("2", "1"), text_at("2", "4"));
  EXPECT_NE(text_at("1", "1"), text_at("2", "1"));
}

TEST_F(Sim, AFindingReplacesTheProgramsStatus) {
  EXPECT_THAT(quantcheck({"sim", "--json", report, "--", sample, "stray"}), Ends(1, "out_of_bounds: add_reciprocals"));
  EXPECT_THAT(read_json(report)["findings"][0]["source"].get<std::string>(), testing::HasSubstr("sample_program.cu:"));
  EXPECT_THAT(quantcheck({"sim", "--", sample, "heap"}), Ends(3, "malloc"));
}

TEST_F(Sim, WhatCannotRunIsUnchecked) {
  EXPECT_THAT(quantcheck({"sim", "--", built_for_tests("sample_static")}), Ends(3, "-cudart shared"));
  EXPECT_THAT(quantcheck({"sim", "--", built_for_tests("sample_no_ptx")}), Ends(3, "no PTX"));
  EXPECT_THAT(quantcheck({"sim", "--", built_for_tests("sample_sm90")}), Ends(3, "--arch"));
  EXPECT_THAT(quantcheck({"sim", "--card", "h100", "--", built_for_tests("sample_other_code")}),
              Ends(3, "may be other code"));
  EXPECT_THAT(quantcheck({"sim", "--arch", "sm_90a", "--", built_for_tests("sample_sm90")}),
              Ends(kSampleStatus, "sum 10.84"));
  EXPECT_THAT(quantcheck({"sim", "--arch", "sm_120a", "--", sample}), Ends(3, "sm_120a"));
}

TEST_F(Sim, CodeThatGoesPastTheSimulatedDriverIsUnchecked) {
  // A static runtime asks the driver for its tables, as this program does. Its own runtime is the shared one.
  write_file_atomically(scratch / "driver.cpp", R"(
    #include <dlfcn.h>
    extern "C" int cudaDeviceSynchronize();
    int main(int, char** arguments) {
      int answer = cudaDeviceSynchronize();
      reinterpret_cast<int (*)(int*)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), arguments[1]))(&answer);
    })");
  const std::string program = scratch / "driver";
  ASSERT_THAT(
      execute({{find_toolkit(built_installation()).nvcc, "-cudart=shared", scratch / "driver.cpp", "-o", program}}),
      Ends(0, ""));
  EXPECT_THAT(quantcheck({"sim", "--", program, "cuGetExportTable"}), Ends(3, "as a static CUDA runtime does"));
  EXPECT_THAT(quantcheck({"sim", "--", program, "cuArrayDestroy"}), Ends(3, "cuArrayDestroy of the driver API"));
  EXPECT_THAT(quantcheck({"sim", "--", program, "cuDeviceGetCount"}), Ends(0, "findings 0"));
}

TEST_F(Sim, MalformedEmbeddedPtxAndBadUsageAreStatusTwo) {
  std::string binary = read_file(built_for_tests("sample_plain"));
  binary.replace(binary.find("atom.global"), 4, "]]]]");
  write_file_atomically(scratch / "damaged", binary);
  std::filesystem::permissions(scratch / "damaged", std::filesystem::perms::owner_all);
  EXPECT_THAT(quantcheck({"sim", "--", scratch / "damaged"}), Ends(2, "PTX line"));
  EXPECT_THAT(quantcheck({"sim", "--", scratch / "missing"}), Ends(2, "cannot run"));
  EXPECT_THAT(quantcheck({"sim"}), Ends(2, "the program is missing"));
  EXPECT_THAT(quantcheck({"sim", "--arch", "sm_75", "--", sample}), Ends(2, "sm_75"));
}

TEST_F(Sim, TheRegistersAreThoseThatPtxasPrints) {
  write_file_atomically(scratch / "attributes.cu", R"(
    #include <cstdio>
    __global__ void stage(float* x) { __shared__ float s[37]; s[threadIdx.x] = x[threadIdx.x]; __syncthreads(); *x = s[3] * x[9]; }
    int main() {
      cudaFuncAttributes kernel;
      cudaFuncGetAttributes(&kernel, stage);
      printf("%d %zu", kernel.numRegs, kernel.sharedSizeBytes);
    })");
  const Transcript compiled = execute({{find_toolkit(built_installation()).nvcc, "-arch=sm_80", "-cudart=shared",
                                        "-Xptxas=-v", scratch / "attributes.cu", "-o", scratch / "attributes"}});
  std::smatch printed;
  ASSERT_TRUE(std::regex_search(compiled.text, printed, std::regex("Used ([0-9]+) registers.* ([0-9]+) bytes smem")))
      << compiled.text;
  EXPECT_THAT(quantcheck({"sim", "--", scratch / "attributes"}), Ends(0, printed.str(1) + " " + printed.str(2)));
}

// Its ratio is a benchmark's business (ci/full yardstick).
TEST_F(Sim, TheYardstickComputesTheRightProduct) {
  EXPECT_THAT(quantcheck({"sim", "--", built_program("gemv_speed")}), Ends(0, "findings 0, launches 5"));
}

TEST_F(Sim, TheInstructionProbesAreValidPtx) {
  write_file_atomically(scratch / "probes.ptx", execute({{built_program("record_instructions"), "ptx"}}).text);
  EXPECT_THAT(execute({{find_toolkit(built_installation()).ptxas(), "-arch=sm_90", "-O0", scratch / "probes.ptx", "-o",
                        scratch / "probes.cubin"}}),
              Ends(0, ""));
}

TEST_F(Sim, EveryHostInstructionSetGivesTheSameRecordingAndAWrongOneIsNoticed) {
  const std::string file = scratch / "recording.safetensors";
  ASSERT_THAT(recorder("record", file, "portable"), Ends(0, "Recorded"));
  for (const char* isa : {"avx2", ""}) {
    ASSERT_EQ(recorder("record", scratch / "again", isa).status, 0);
    EXPECT_TRUE(read_file(file) == read_file(scratch / "again")) << isa << recorder("replay", file, isa).text;
  }
  EXPECT_THAT(recorder("replay", file), Ends(0, "; 0 are not in the recording"));

  const SafetensorsFile recording(file);
  TensorMap tensors = recording.read_all();
  tensors.at("fma.rn.f16x2 d, a, b, c").bytes()[0] ^= std::byte{1};
  write_file_atomically(file, serialize_safetensors(tensors, recording.metadata()));
  EXPECT_THAT(recorder("replay", file), Ends(1, "fma.rn.f16x2 d, a, b, c on"));
}

class Captures : public Sim {
 protected:
  void SetUp() override {
    Sim::SetUp();
    const char* named = std::getenv("QUANTCHECK_TENSOR_CORE_CAPTURES");
    if (named == nullptr)
      GTEST_SKIP() << "QUANTCHECK_TENSOR_CORE_CAPTURES is not set; docs/simulator.md says where the captures are";
    folder = named;
  }

  [[nodiscard]] Transcript replay(const std::string& file, const char* architecture, const char* isa = "") const {
    return quantcheck(
        {"sim", "--arch", architecture, "--", built_program("replay_captures"), folder / (file + ".safetensors")},
        {{"QUANTCHECK_SIM_ISA", isa}});
  }

  static constexpr std::array<std::pair<const char*, const char*>, 3> kGpus{
      {{"a100", "sm_80"}, {"ada", "sm_89"}, {"h100", "sm_90"}}};
  std::filesystem::path folder;
};

TEST_F(Captures, TensorCoresMatchThoseOfSixteenBits) {
  for (const auto& [gpu, architecture] : kGpus) {
    for (const char* isa : {"", "avx2", "portable"}) {
      EXPECT_THAT(replay(fmt::format("{}_f16", gpu), architecture, isa), Ends(0, "5000 results, 0 differences"));
      EXPECT_THAT(replay(fmt::format("{}_bf16", gpu), architecture, isa), Ends(0, "2500 results, 0 differences"));
    }
  }
  EXPECT_THAT(replay("a100_f16", "sm_90"), Ends(1, "5000 results"));
}

TEST_F(Captures, TensorCoresMatchThoseOfFp8AndTf32) {
  folder /= "../tensor-cores-fp8";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " does not exist";
  for (const auto& [gpu, architecture] : kGpus)
    EXPECT_THAT(replay(fmt::format("{}_tf32", gpu), architecture), Ends(0, "2500 results, 0 differences"));
  for (const char* isa : {"", "avx2", "portable"}) {
    EXPECT_THAT(replay("ada_e4m3", "sm_89", isa), Ends(0, "2500 results, 0 differences"));
    EXPECT_THAT(replay("ada_e5m2", "sm_89", isa), Ends(0, "2500 results, 0 differences"));
  }
  EXPECT_THAT(replay("a100_tf32", "sm_90"), Ends(1, "2500 results"));
  EXPECT_THAT(replay("ada_e4m3", "sm_90"), Ends(1, "2500 results"));
  EXPECT_THAT(replay("ada_e4m3", "sm_80"), Ends(3, "its PTX is for sm_89"));
}

TEST_F(Captures, WgmmaMatchesTheH100) {
  if (!std::filesystem::exists(folder / "../tensor-cores-fp8"))
    GTEST_SKIP() << "there is no tensor-cores-fp8 beside " << folder;
  const auto through_wgmma = [&](const std::string& file, const char* isa = "") {
    return quantcheck(
        {"sim", "--card", "h100", "--", built_program("replay_captures"), folder / (file + ".safetensors"), "wgmma"},
        {{"QUANTCHECK_SIM_ISA", isa}});
  };
  for (const char* isa : {"", "avx2", "portable"}) {
    EXPECT_THAT(through_wgmma("h100_f16", isa), Ends(0, "5000 results, 0 differences"));
    for (const char* file : {"h100_bf16", "../tensor-cores-fp8/h100_e4m3", "../tensor-cores-fp8/h100_e5m2",
                             "../tensor-cores-fp8/h100_tf32"})
      EXPECT_THAT(through_wgmma(file, isa), Ends(0, "2500 results, 0 differences")) << file;
  }
  EXPECT_THAT(through_wgmma("../tensor-cores-fp8/ada_e4m3"), Ends(1, "2500 results"));
}

TEST_F(Sim, InstructionsMatchTheRecordingsOfRealGpus) {
  const std::filesystem::path folder = QUANTCHECK_SOURCE_DIR "/recorder/recordings";
  if (!std::filesystem::exists(folder))
    GTEST_SKIP() << "no recording from a GPU is committed; docs/gpu.md says how to make one";
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    EXPECT_THAT(SafetensorsFile(entry.path()).metadata().at("device"), testing::Not(testing::HasSubstr("simulator")));
    EXPECT_THAT(recorder("replay", entry.path()), Ends(0, ""));
  }
}

}  // namespace
}  // namespace quantcheck
