// exllama's load-time steps on 4-bit GPTQ tensors, and the dequantization of their result.
#include <climits>

#include "kernels/layout/gptq_dequantize.cuh"
#include "kernels/layout/sorted_rows.cuh"

namespace kernels {
namespace {

constexpr int kGroupsPerBlock = kLargestBlockThreads / kWarpSize;

// Calls visit(row, group) for each row, 32 at a time and in order, in every warp. The block fetches them only once.
// Rows past the end are in no group.
template <class Visit>
__device__ void for_each_row_and_group(const int* __restrict__ g_idx, int rows, Visit visit) {
  __shared__ int groups[kLargestBlockThreads];
  for (int first = 0; first < rows; first += kLargestBlockThreads) {
    const int own_row = first + thread_in_block();
    groups[thread_in_block()] = own_row < rows ? g_idx[own_row] : INT_MAX;
    __syncthreads();
    const auto lane = static_cast<int>(threadIdx.x);
    for (int i = 0; i < min(kLargestBlockThreads, rows - first); i += kWarpSize)
      visit(first + i + lane, groups[i + lane]);
    __syncthreads();
  }
}

// A stable counting sort with one warp for each group: count the rows of earlier groups, then append its own in order.
__global__ void __launch_bounds__(kLargestBlockThreads)
    order_rows_by_group(const int* __restrict__ g_idx, int rows, int* __restrict__ perm) {
  const auto own_group = static_cast<int>(blockIdx.x * kGroupsPerBlock + threadIdx.y);
  int earlier = 0;
  for_each_row_and_group(g_idx, rows, [&](int /*row*/, int group) { earlier += group < own_group ? 1 : 0; });
  int next = __reduce_add_sync(kAllLanes, earlier);
  for_each_row_and_group(g_idx, rows, [&](int row, int group) {
    const unsigned members = __ballot_sync(kAllLanes, group == own_group ? 1 : 0);
    if (group == own_group) perm[next + __popc(members & code_mask(static_cast<int>(threadIdx.x)))] = row;
    next += __popc(members);
  });
}

// A task is one word for each of four columns.
struct NibblePacker {
  static constexpr int kBits = kNibbleBits;
  static constexpr int kNarrowestStrip = kOctet;  // Their words are one sector.

  View<uint32_t> sorted;  // [k / 8, n]

  __host__ __device__ static int tasks(int rows, int columns) { return rows / kOctet * (columns / kQuad); }

  template <class Strip>
  __device__ void pack(const Strip& strip, int task) const {
    const int quads = strip.columns / kQuad;
    const int word = task / quads;
    const int column = task % quads * kQuad;
    Quad<uint32_t> words{};
#pragma unroll
    for (int row = 0; row < kOctet; ++row) {
      const Quad<uint32_t> codes = strip.codes(word * kOctet + row, column);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) words[i] |= codes[i] << (kNibbleBits * row);
    }
    sorted.store(word, strip.first_column + column, words);
  }
};

__global__ void shuffle_words(Quad<uint32_t>* __restrict__ quads, int64_t count) {
  if (flat_thread() >= count) return;
  Quad<uint32_t> words = quads[flat_thread()];
#pragma unroll
  for (int i = 0; i < kQuad; ++i) words[i] = interleave(words[i]);
  quads[flat_thread()] = words;
}

// v2 undoes both the shuffle and the sort. The shuffle keeps each row within its word, and so in its group.
struct UnsortedWeights : HalfWeights {
  const int* perm;

  [[nodiscard]] __device__ int destination(int row) const {
    const int sorted_row = row / kOctet * kOctet + interleaved_value(row % kOctet);
    return perm[sorted_row];
  }
};

void run_exllama_sort(const qc::Call& call) {
  int* perm = call.data<int>("perm");
  launch(call, order_rows_by_group, grid_of(ceil_div(call.integer("groups"), kGroupsPerBlock)),
         dim3(kWarpSize, kGroupsPerBlock), call.data<const int>("g_idx"), static_cast<int>(call.integer("k")), perm);
  repack_in_order(call, perm, NibblePacker{view<uint32_t>(call, "sorted_qweight")});
}

void run_exllama_shuffle(const qc::Call& call) {
  const auto qweight = view<uint32_t>(call, "qweight");
  const int64_t count = qweight.rows * qweight.columns / kQuad;
  launch_flat(call, shuffle_words, count, call.data<Quad<uint32_t>>("qweight"), count);
}

void run_exllama_dequantize(const qc::Call& call) {
  const GptqTensors layer(call, kNibbleBits);
  const HalfWeights weights{view<half>(call, "weight")};
  if (call.integer("version") == 2) {
    expand_consecutive_groups(call, layer, UnsortedWeights{weights, call.data<const int>("perm")});
  } else {
    expand_consecutive_groups(call, layer, weights);
  }
}

const qc::Registration kExllamaSort({.name = "exllama.sort.cuda", .contract = "exllama.sort", .run = run_exllama_sort});
const qc::Registration kExllamaShuffle({.name = "exllama.shuffle.cuda",
                                        .contract = "exllama.shuffle",
                                        .run = run_exllama_shuffle});
const qc::Registration kExllamaDequantize({.name = "exllama.dequantize.cuda",
                                           .contract = "exllama.dequantize",
                                           .accepts = "group_size%8",
                                           .run = run_exllama_dequantize});

}  // namespace
}  // namespace kernels
