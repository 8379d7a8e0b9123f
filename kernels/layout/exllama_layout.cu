// exllama's load-time steps on 4-bit GPTQ tensors, and the dequantization of their result.
#include <climits>

#include "kernels/layout/gptq_dequantize.cuh"
#include "kernels/layout/sorted_rows.cuh"

namespace kernels {
namespace {

// More than a real layer has, so that one block sorts it.
constexpr int kGroupsPerBlock = 8192;

// The block fetches the rows' groups. Its first warp calls visit(row, group) for each, 32 at a time and in order.
// Rows past the end are in no group.
template <class Visit>
__device__ void for_each_row_in_order(const int* __restrict__ g_idx, int rows, Visit visit) {
  __shared__ int groups[kLargestBlockThreads];
  for (int first = 0; first < rows; first += kLargestBlockThreads) {
    const int own_row = first + thread_in_block();
    groups[thread_in_block()] = own_row < rows ? g_idx[own_row] : INT_MAX;
    __syncthreads();
    if (threadIdx.y == 0) {
      const auto lane = static_cast<int>(threadIdx.x);
      for (int i = 0; i < min(kLargestBlockThreads, rows - first); i += kWarpSize)
        visit(first + i + lane, groups[i + lane]);
    }
    __syncthreads();
  }
}

// One warp replaces each count by the sum of itself and those before it.
__device__ void accumulate_counts(int* counts, int size) {
  const auto lane = static_cast<int>(threadIdx.x);
  int carried = 0;
  for (int first = 0; first < size; first += kWarpSize) {
    const bool has_count = first + lane < size;
    int sum = has_count ? counts[first + lane] : 0;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int before = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane >= distance) sum += before;
    }
    if (has_count) counts[first + lane] = carried + sum;
    carried += __shfl_sync(kAllLanes, sum, kWarpSize - 1);
  }
}

// A stable counting sort: count the rows before each of the block's groups, and then append each row to its group.
__global__ void __launch_bounds__(kLargestBlockThreads)
    order_rows_by_group(const int* __restrict__ g_idx, int rows, int all_groups, int* __restrict__ perm) {
  __shared__ int next_place[kGroupsPerBlock];
  const int first_group = static_cast<int>(blockIdx.x) * kGroupsPerBlock;
  const int groups = min(kGroupsPerBlock, all_groups - first_group);
  for (int i = thread_in_block(); i < groups; i += kLargestBlockThreads) next_place[i] = 0;
  __syncthreads();

  for (int row = thread_in_block(); row < rows; row += kLargestBlockThreads) {
    const int first_later_group = max(g_idx[row] - first_group + 1, 0);
    if (first_later_group < groups) atomicAdd(&next_place[first_later_group], 1);
  }
  __syncthreads();
  if (threadIdx.y == 0) accumulate_counts(next_place, groups);

  for_each_row_in_order(g_idx, rows, [&](int row, int group_in_layer) {
    const int group = group_in_layer - first_group;
    const bool is_own = group >= 0 && group < groups;
    const unsigned members = __match_any_sync(kAllLanes, group);
    const int members_before = __popc(members & code_mask(static_cast<int>(threadIdx.x)));
    if (is_own) perm[next_place[group] + members_before] = row;
    __syncwarp();
    if (is_own && members_before == 0) next_place[group] += __popc(members);
    __syncwarp();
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
  const auto groups = static_cast<int>(call.integer("groups"));
  launch(call, order_rows_by_group, grid_of(ceil_div(groups, kGroupsPerBlock)), largest_block(),
         call.data<const int>("g_idx"), static_cast<int>(call.integer("k")), groups, perm);
  SortedRepack<NibblePacker>(call).run(perm, {view<uint32_t>(call, "sorted_qweight")});
}

qc::Plan plan_exllama_sort(const qc::Call& call) { return SortedRepack<NibblePacker>(call).plan(); }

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

const qc::Registration kExllamaSort(
    {.name = "exllama.sort.cuda", .contract = "exllama.sort", .plan = plan_exllama_sort, .run = run_exllama_sort});
const qc::Registration kExllamaShuffle({.name = "exllama.shuffle.cuda",
                                        .contract = "exllama.shuffle",
                                        .run = run_exllama_shuffle});
const qc::Registration kExllamaDequantize({.name = "exllama.dequantize.cuda",
                                           .contract = "exllama.dequantize",
                                           .accepts = "group_size%8",
                                           .run = run_exllama_dequantize});

}  // namespace
}  // namespace kernels
