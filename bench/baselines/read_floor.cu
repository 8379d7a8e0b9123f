// The floor under a product's time: a kernel that reads as many bytes as the weights have, and does nothing else.
#include "kernels/common/launch.cuh"

namespace kernels {
namespace {

// With eight resident blocks, a multiprocessor has 128 KiB under way, several times what hides the memory's latency.
constexpr int kFloorLoads = 4;
constexpr int kFloorBlockVectors = kFloorLoads * kBlockThreads;
constexpr int kFirstOverlappingMajor = 9;

// All words are equal, so those of a vector cancel. The compiler cannot know that `sink` is never written.
__global__ void __launch_bounds__(kBlockThreads) read_vectors(const uint4* vectors, int64_t count, unsigned* sink) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  const int64_t first = int64_t{blockIdx.x} * kFloorBlockVectors + threadIdx.x;
  uint4 loaded[kFloorLoads] = {};
#pragma unroll
  for (int i = 0; i < kFloorLoads; ++i) {
    const int64_t index = first + int64_t{i} * kBlockThreads;
    if (index < count) loaded[i] = __ldg(vectors + index);
  }
  unsigned folded = 0;
#pragma unroll
  for (const uint4& vector : loaded) folded ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  if (folded != 0) *sink = folded;
#if __CUDA_ARCH__ >= 900
  // Weights do not depend on the call before, so a product too may read them early. But it must not end first.
  cudaGridDependencySynchronize();
#endif
}

int64_t floor_vectors(const qc::Call& call) { return ceil_div(call.integer("bytes"), sizeof(uint4)); }

qc::Plan plan_floor(const qc::Call& call) {
  return {.prepared_bytes = floor_vectors(call) * sizeof(uint4), .workspace_bytes = sizeof(unsigned)};
}

void prepare_floor(const qc::Call& call) {
  check(cudaMemsetAsync(call.prepared<char>(), 1, plan_floor(call).prepared_bytes, stream_of(call)));
}

// Where products can overlap their launches the floor must too, or they could pass below it.
void run_floor(const qc::Call& call) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, current_device()));
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = grid_of(ceil_div(floor_vectors(call), kFloorBlockVectors)),
                                  .blockDim = kBlockThreads,
                                  .stream = stream_of(call),
                                  .attrs = &overlap,
                                  .numAttrs = major >= kFirstOverlappingMajor ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, read_vectors, call.prepared<const uint4>(), floor_vectors(call),
                           call.workspace<unsigned>()));
}

const qc::Registration kReadFloor(
    {.name = "baseline.read.cuda", .contract = "", .plan = plan_floor, .prepare = prepare_floor, .run = run_floor});

}  // namespace
}  // namespace kernels
