// The rotation of many rows. It is bound by memory, so a warp has all its runs in flight at once.
#include "kernels/matmul/tensor_ops.cuh"
#include "kernels/trellis/rotation.cuh"

namespace kernels {
namespace {

constexpr int kWarpRuns = 8;
constexpr int kRunChunks = kRunValues * sizeof(half) / kChunkBytes;

__global__ void rotate_runs(const half* __restrict__ x, View<const half> scales, int64_t runs, half* __restrict__ y) {
  __shared__ uint4 staged[kBlockRows][kWarpRuns * kRunChunks];
  const int64_t first = (int64_t{blockIdx.x} * kBlockRows + threadIdx.y) * kWarpRuns;
  const int64_t count = min(runs - first, int64_t{kWarpRuns});
  uint4* own = staged[threadIdx.y];
  for (int64_t chunk = threadIdx.x; chunk < count * kRunChunks; chunk += kWarpSize)
    copy_chunk_async(shared_address(own + chunk), reinterpret_cast<const uint4*>(x) + first * kRunChunks + chunk);
  commit_copies();
  wait_for_copies<0>();
  __syncwarp();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = (first + i) * kRunValues + threadIdx.x * kQuad;
    const Quad<half> values = reinterpret_cast<const Quad<half>*>(own)[i * kWarpSize + threadIdx.x];
    store_whole(y + position, rotate_scaled(values, scales.load<kQuad>(0, position % scales.columns)));
  }
}

void run_hadamard(const qc::Call& call) {
  const int64_t runs = call.integer("m") * call.integer("k") / kRunValues;
  launch(call, rotate_runs, grid_of(ceil_div(runs, kBlockRows * kWarpRuns)), standard_block(),
         call.data<const half>("x"), view<const half>(call, "scales"), runs, call.data<half>("y"));
}

const qc::Registration kHadamard({.name = "exl3.hadamard.cuda", .contract = "exl3.hadamard", .run = run_hadamard});

}  // namespace
}  // namespace kernels
