// The stand-in for the driver, through its library and through the runtime's entry points.
#include <cuda.h>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

class Driver : public Simulator {
 protected:
  void SetUp() override {
    Simulator::SetUp();
    qc_sim_set_card("h100", 0);
  }

  static constexpr const char* kModule = R"(.version 8.1
.target sm_90
.address_size 64
.visible .entry write_rank(.param .u64 out) {
  .reg .b32 rank, block;
  .reg .b64 at;
  mov.u32 rank, %cluster_ctarank;
  mov.u32 block, %ctaid.x;
  ld.param.u64 at, [out];
  mad.wide.u32 at, block, 4, at;
  st.global.u32 [at], rank;
})";
};

TEST_F(Driver, LoadsPtxAndLaunchesItInClusters) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUdeviceptr memory = 0;
  std::array<int, 6> ranks{};
  ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
  ASSERT_EQ(cuModuleLoadData(&module, kModule), CUDA_SUCCESS);
  EXPECT_EQ(cuModuleGetFunction(&function, module, "other"), CUDA_ERROR_NOT_FOUND);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  ASSERT_EQ(cuModuleGetFunction(&function, module, "write_rank"), CUDA_SUCCESS);
  ASSERT_EQ(cuMemAlloc(&memory, sizeof(ranks)), CUDA_SUCCESS);

  void* argument = &memory;
  CUlaunchAttribute triples{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  triples.value.clusterDim = {3, 1, 1};
  const CUlaunchConfig launch{ranks.size(), 1, 1, 1, 1, 1, 0, nullptr, &triples, 1};
  ASSERT_EQ(cuLaunchKernelEx(&launch, function, &argument, nullptr), CUDA_SUCCESS);
  ASSERT_EQ(cuMemcpyDtoH(ranks.data(), memory, sizeof(ranks)), CUDA_SUCCESS);
  EXPECT_THAT(ranks, ElementsAre(0, 1, 2, 0, 1, 2));

  EXPECT_EQ(cuLaunchKernel(function, 1, 1, 1, 1025, 1, 1, 0, nullptr, &argument, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(take_findings(), StartsWith("bad_launch"));
}

TEST_F(Driver, SaysThatItIsTheSimulatorAndWhatItLacks) {
  std::array<char, 64> name{};
  ASSERT_EQ(cuDeviceGetName(name.data(), name.size(), 0), CUDA_SUCCESS);
  EXPECT_THAT(name.data(), HasSubstr("simulator"));

  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, "\177ELF"), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_THAT(take_findings(), HasSubstr("only machine code"));
  EXPECT_EQ(cuArrayDestroy(nullptr), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("unsupported"), HasSubstr("cuArrayDestroy")));
}

TEST_F(Driver, AnEntryPointThatItLacksIsReportedOnlyWhenItIsCalled) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult status{};
  ASSERT_EQ(cudaGetDriverEntryPointByVersion("cuNoSuchThing", &function, CUDA_VERSION, cudaEnableDefault, &status),
            cudaSuccess);
  EXPECT_EQ(status, cudaDriverEntryPointSymbolNotFound);
  ASSERT_EQ(
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", &function, CUDA_VERSION, cudaEnableDefault, &status),
      cudaSuccess);
  EXPECT_EQ(qc_sim_finding_count(), 0);
  EXPECT_EQ(reinterpret_cast<int (*)()>(function)(), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_THAT(take_findings(), HasSubstr("cuTensorMapEncodeIm2col"));
}

TEST_F(Driver, ARefusedTensorMapGetsItsCause) {
  const DeviceArray<std::uint8_t> tensor(1024);
  const std::array<cuuint64_t, 2> sizes{24, 8};
  const std::array<cuuint32_t, 2> ones{1, 1};
  const std::array<cuuint32_t, 2> box{16, 8};
  const auto encode = [&](cuuint64_t pitch) {
    CUtensorMap map;
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, tensor.data(), sizes.data(), &pitch,
                                  box.data(), ones.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                                  CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  EXPECT_EQ(encode(32), CUDA_SUCCESS);
  EXPECT_EQ(encode(24), CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(take_findings(), HasSubstr("each stride must be a multiple of 16"));
  qc_sim_set_card("a100", 0);
  EXPECT_EQ(encode(32), CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace quantcheck::sim
