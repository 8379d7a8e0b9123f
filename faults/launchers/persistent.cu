// A launcher that depends on the card and keeps state: it starts a block for each multiprocessor, each with a slot of
// scratch memory, and keeps a layer's number of tiles from call to call.
#include <map>

#include "faults/launchers/plain_product.cuh"

namespace {

struct KeptTiles {
  int m = 0;
  int64_t tiles = 0;
};
std::map<const void*, KeptTiles> kept_tiles;  // By the layer's prepared data.

__global__ void multiply_tiles(Product<half> product, int64_t tiles, float* scratch) {
  float* slot = scratch + size_t{blockIdx.x} * kLanes;
  const int across = product.n / kLanes;
  for (int64_t tile = blockIdx.x; tile < tiles && tile / across < product.m; tile += gridDim.x) {
    const int64_t row = tile / across;
    const int column = static_cast<int>(tile % across) * kLanes + lane();
    slot[lane()] = dot(product, column, [&](int channel) { return product.input(row, channel); });
    __syncthreads();
    product.store(row, column ^ 1, slot[lane() ^ 1]);
    __syncthreads();
  }
}

int multiprocessors() {
  int count = 0;
  expect_success(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
  return count;
}

qc::Plan plan_persistent(const qc::Call& /*call*/) { return {1, sizeof(float) * kLanes * multiprocessors()}; }

void prepare_persistent(const qc::Call& call) { kept_tiles.erase(call.prepared<void>()); }

void run_persistent(const qc::Call& call) {
  const Product<half> product(call);
  KeptTiles& kept = kept_tiles[call.prepared<void>()];
  if (kept.m != product.m) kept = {product.m, int64_t{product.m} * product.n / kLanes};
  multiply_tiles<<<multiprocessors(), kLanes, 0, call.stream<cudaStream_t>()>>>(product, kept.tiles,
                                                                                call.workspace<float>());
}

const qc::Registration kPersistent({.name = "gptq.matmul.persistent",
                                    .contract = "gptq.matmul",
                                    .accepts = PLAIN_PRODUCT "dtype=f16",
                                    .arithmetic = "weights=exact",
                                    .plan = plan_persistent,
                                    .prepare = prepare_persistent,
                                    .run = run_persistent});

}  // namespace
