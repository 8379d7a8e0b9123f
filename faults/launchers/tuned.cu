// A launcher whose decisions depend on the sizes: a table gives the rows of a block, and a row of x is kept in shared
// memory.
#include <algorithm>

#include "faults/launchers/plain_product.cuh"

namespace {

constexpr int kHalfTile = kLanes / 2;
constexpr int kHalvesPerVector = 8;

template <int kRows>
__global__ void multiply_rows(Product<half> product) {
  extern __shared__ float inputs[];
  // Results leave through two padded arrays, 16 bytes at a time.
  __shared__ __align__(16) half left[kHalfTile + 1], right[kHalfTile + 1];
  const int first_column = static_cast<int>(blockIdx.y) * kLanes;
  const int first_row = static_cast<int>(blockIdx.x) * kRows;
  for (int row = first_row; row < min(product.m, first_row + kRows); ++row) {
    for (int channel = lane(); channel < product.k; channel += kLanes) inputs[channel] = product.input(row, channel);
    // No sample may take this for a result.
    product.store(row, first_column + lane(), 0);
    half* results = lane() < kHalfTile ? left : right;
    results[lane() % kHalfTile] = dot(product, first_column + lane(), [&](int channel) { return inputs[channel]; });
    __syncthreads();
    if (lane() % kHalvesPerVector == 0) {
      half* out = product.y + (int64_t{row} * product.n + first_column + lane());
      *reinterpret_cast<uint4*>(out) = *reinterpret_cast<const uint4*>(results + lane() % kHalfTile);
    }
    __syncthreads();
  }
}

struct Tuning {
  int most_m;
  int rows;
  void (*kernel)(Product<half>);
};

void run_tuned(const qc::Call& call) {
  const Tuning table[] = {{64, 1, multiply_rows<1>},   {256, 2, multiply_rows<2>},  {512, 4, multiply_rows<4>},
                          {1536, 4, multiply_rows<4>}, {3072, 4, multiply_rows<4>}, {INT32_MAX, 4, multiply_rows<4>}};
  const Product<half> product(call);
  if (product.m == 0) return;
  const Tuning& tuning = *std::ranges::find_if(table, [&](const Tuning& entry) { return product.m <= entry.most_m; });
  const int bytes = product.k * static_cast<int>(sizeof(float));
  expect_success(cudaFuncSetAttribute(tuning.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  const dim3 grid((product.m + tuning.rows - 1) / tuning.rows, product.n / kLanes);
  tuning.kernel<<<grid, kLanes, bytes, call.stream<cudaStream_t>()>>>(product);
}

const qc::Registration kTuned({.name = "gptq.matmul.tuned",
                               .contract = "gptq.matmul",
                               .accepts = PLAIN_PRODUCT "dtype=f16 k<=16384",
                               .arithmetic = "weights=exact",
                               .run = run_tuned});

}  // namespace
