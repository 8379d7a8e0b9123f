// A launcher that loses the last rows, but only in problems that are too large to run whole.
#include "faults/launchers/plain_product.cuh"

namespace {

constexpr int kLeastLargeLayer = 4096;
constexpr int kRowsInTile = 64;

__global__ void multiply_one_row(Product<half> product) {
  const int64_t row = blockIdx.x;
  const int column = static_cast<int>(blockIdx.y) * kLanes + lane();
  product.store(row, column, dot(product, column, [&](int channel) { return product.input(row, channel); }));
}

void run_short_grid(const qc::Call& call) {
  const Product<half> product(call);
  if (product.m == 0) return;
  const bool is_large = product.m >= kRowsInTile && product.k >= kLeastLargeLayer && product.n >= kLeastLargeLayer;
  const dim3 grid(is_large ? product.m / kRowsInTile * kRowsInTile : product.m, product.n / kLanes);
  multiply_one_row<<<grid, kLanes, 0, call.stream<cudaStream_t>()>>>(product);
}

const qc::Registration kShortGrid({.name = "gptq.matmul.short_grid",
                                   .contract = "gptq.matmul",
                                   .accepts = PLAIN_PRODUCT "dtype=f16 k<=8192",
                                   .arithmetic = "weights=exact",
                                   .run = run_short_grid});

}  // namespace
