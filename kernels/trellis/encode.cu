// The tile encoder, bit for bit as upstream's (docs/formats/exl3.md, section 6).
//
// It stores each step's costs where upstream stores pointers. The sweeps then need only a minimum of pairs, and the way
// back finds the one winner that matters in each step again.
#include "kernels/common/workspace.cuh"
#include "kernels/trellis/codebook.cuh"

namespace kernels {
namespace {

constexpr int kEncoderThreads = 256;
constexpr int kAllStates = 1 << kStateBits;

// Upstream shares the nodes out among 1024 threads, so a node's number is three fields of five bits. Among equal costs
// its reduction prefers warps, and then lanes, by their bits in reverse. A rank sorts the nodes in that order:
//
//   node   | pass          | warp          | lane |
//   rank   | reversed warp | reversed lane | pass |
constexpr int kNodeFieldBits = 5;
constexpr int kMiddleField = kNodeFieldBits;
constexpr int kHighField = 2 * kNodeFieldBits;

__device__ uint32_t reversed_low_field(uint32_t value) { return __brev(value) >> (32 - kNodeFieldBits); }

__device__ uint32_t rank_of_node(uint32_t node) {
  const uint32_t warp_part = reversed_low_field(node >> kMiddleField) << kHighField;
  const uint32_t lane_part = reversed_low_field(node) << kMiddleField;
  return warp_part | lane_part | (node >> kHighField);
}

__device__ uint32_t node_of_rank(uint32_t rank) {
  const uint32_t pass_part = (rank & ((1U << kNodeFieldBits) - 1)) << kHighField;
  const uint32_t warp_part = reversed_low_field(rank >> kHighField) << kMiddleField;
  return pass_part | warp_part | reversed_low_field(rank >> kMiddleField);
}

template <class Codebook>
class BlockEncoder {
 public:
  __device__ BlockEncoder(const half* x, half* costs, int bits)
      : x_(x), costs_(costs), bits_(bits), nodes_(kAllStates >> bits) {}

  // A negative node leaves all open.
  __device__ void sweep(int first_position, int start_node) const {
    for (int v = thread(); v < nodes_; v += kEncoderThreads)
      costs_[v] = __float2half_rn(start_node < 0 || v == start_node ? 0 : INFINITY);
    __syncthreads();
    for (int step = 0; step < kTrellisValues; ++step) {
      const half x = x_[(first_position + step) % kTrellisValues];
      for (int v = 2 * thread(); v < nodes_; v += 2 * kEncoderThreads) {
        half2 least = __float2half2_rn(INFINITY);
        for (int state = v; state < kAllStates; state += nodes_) least = __hmin2(least, candidates(step, x, state));
        *reinterpret_cast<half2*>(row(step + 1) + v) = least;
      }
      __syncthreads();
    }
  }

  // For one warp. Upstream looks one step too early, and breaks ties in the order of its reduction.
  [[nodiscard]] __device__ int cheapest_node() const {
    uint32_t best = UINT32_MAX;
    for (int v = thread(); v < nodes_; v += kWarpSize)
      best = min(best, key(row(kTrellisValues - 1)[v], rank_of_node(v)));
    best = __reduce_min_sync(kAllLanes, best) & kStateMask;
    return static_cast<int>(node_of_rank(best));
  }

  // For one warp: the first state that gave the node its cost.
  [[nodiscard]] __device__ int winner(int step, int position, int node) const {
    uint32_t best = UINT32_MAX;
    for (int state = node + thread() * nodes_; state < kAllStates; state += kWarpSize * nodes_)
      best = min(best, key(candidates(step, x_[position], state).x, state));
    return static_cast<int>(__reduce_min_sync(kAllLanes, best) & kStateMask);
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  // Costs are never negative, so their bits sort as they do.
  __device__ static uint32_t key(half cost, uint32_t order) {
    return (uint32_t{__half_as_ushort(cost)} << kStateBits) | order;
  }
  [[nodiscard]] __device__ half* row(int step) const { return costs_ + step * nodes_; }

  // Of the state and, if it is even, the next, which has the same predecessor.
  [[nodiscard]] __device__ half2 candidates(int step, half x, int state) const {
    const half2 difference = __hsub2(Codebook::values(state, state + 1), __half2half2(x));
    return __hfma2(difference, difference, __half2half2(row(step)[state >> bits_]));
  }

  const half* x_;  // [256]: the tile's values.
  half* costs_;    // [257, nodes]: the least cost of reaching each node, before each step and after the last.
  int bits_;
  int nodes_;
};

template <class Codebook>
__global__ void __launch_bounds__(kEncoderThreads)
    encode_tiles(View<const float> values, int bits, View<half> costs, View<uint16_t> states) {
  static_assert(kEncoderThreads == kTrellisValues);
  __shared__ half x[kTrellisValues];
  __shared__ int start_node;
  const BlockEncoder<Codebook> encoder(x, &costs(blockIdx.x, 0), bits);
  const bool traces_back = threadIdx.x < kWarpSize;
  for (int64_t tile = blockIdx.x; tile < values.rows; tile += gridDim.x) {
    x[threadIdx.x] = __float2half_rn(values(tile, threadIdx.x));
    encoder.sweep(kTrellisValues / 2, -1);
    if (traces_back) {
      int node = encoder.cheapest_node();
      for (int t = kTrellisValues / 2 - 1; t >= 0; --t) node = encoder.winner(t + kTrellisValues / 2, t, node) >> bits;
      if (threadIdx.x == 0) start_node = node;
    }
    __syncthreads();
    encoder.sweep(0, start_node);
    for (int t = kTrellisValues - 1, node = start_node; traces_back && t >= 0; --t) {
      const int state = encoder.winner(t, t, node);
      if (threadIdx.x == 0) states(tile, t) = state;
      node = state >> bits;
    }
    __syncthreads();
  }
}

// A row for each block.
View<half> take_costs(const qc::Call& call, Workspace& workspace) {
  constexpr int64_t kMostCosts = int64_t{1} << 29;
  const int64_t count = (kTrellisValues + 1) * (kAllStates >> call.integer("bits"));
  return workspace.take<half>(std::min(call.integer("tiles"), kMostCosts / count), count);
}

qc::Plan plan_encode(const qc::Call& call) {
  Workspace workspace(call);
  take_costs(call, workspace);
  return workspace.plan();
}

void run_encode(const qc::Call& call) {
  Workspace workspace(call);
  const View<half> costs = take_costs(call, workspace);
  with_codebook(call, [&]<class Codebook>(Codebook) {
    launch(call, encode_tiles<Codebook>, grid_of(costs.rows), kEncoderThreads, view<const float>(call, "values"),
           static_cast<int>(call.integer("bits")), costs, view<uint16_t>(call, "states"));
  });
}

const qc::Registration kEncode(
    {.name = "exl3.encode.cuda", .contract = "exl3.encode", .plan = plan_encode, .run = run_encode});

}  // namespace
}  // namespace kernels
