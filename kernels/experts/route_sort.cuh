// Sorts routes by expert, into blocks that each need one expert's weights.
//
// It is a counting sort. Each warp takes consecutive routes, and each block of threads those of its eight warps, a
// piece. A route's place is the sum of:
//
//   the padded lengths of all earlier buckets
//   its bucket's routes in earlier pieces, and in earlier warps of its piece
//   its bucket's routes earlier in its warp
//
// So an expert's routes stay in their order, and every run gives the same lists. With several pieces, a first launch
// counts their routes. A decoding step has one piece, and takes one launch.
#pragma once

#include <algorithm>

#include "kernels/common/workspace.cuh"

namespace kernels {

constexpr int kMostBuckets = 1024;
constexpr int kNoExpert = -1;

// A bucket is an expert whose routes are kept.
struct RouteBuckets {
  const int* ids;  // [routes]
  int routes;
  int experts;
  const int* expert_map = nullptr;  // [experts]: the local number of each, or kNoExpert.
  bool maps_first = false;          // Buckets are local experts, and the others' routes are dropped.
  bool absent_first = false;        // Bucket 0 has the routes without an expert.

  [[nodiscard]] __host__ __device__ int count() const { return experts + (absent_first ? 1 : 0); }

  // Negative for a route that is dropped.
  [[nodiscard]] __device__ int bucket_of(int route) const {
    if (route >= routes) return kNoExpert;
    const int id = ids[route];
    if (id < kNoExpert || id >= experts) return kNoExpert;
    if (absent_first) return id + 1;
    return maps_first && id != kNoExpert ? expert_map[id] : id;
  }

  [[nodiscard]] __device__ int expert_of(int bucket) const {
    if (absent_first) return bucket - 1;
    return expert_map == nullptr || maps_first ? bucket : expert_map[bucket];
  }
};

struct SortedRoutes {
  int block_size;
  View<int> routes;         // [1, sorted length]
  View<int> block_experts;  // [1, blocks]
  int* used_length;         // [1]
};

// The grid has a block for each piece.
//   piece_counts   [pieces, buckets]
static __global__ void count_piece_routes(RouteBuckets buckets, int warp_routes, View<int> piece_counts) {
  __shared__ int counts[kMostBuckets];
  const auto thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
  for (int bucket = thread; bucket < buckets.count(); bucket += kBlockThreads) counts[bucket] = 0;
  __syncthreads();
  const int piece_routes = warp_routes * kBlockRows;
#pragma unroll 1
  for (int i = thread; i < piece_routes; i += kBlockThreads) {
    const int bucket = buckets.bucket_of(static_cast<int>(blockIdx.x) * piece_routes + i);
    if (bucket >= 0) atomicAdd(&counts[bucket], 1);
  }
  __syncthreads();
#pragma unroll 1
  for (int bucket = thread; bucket < buckets.count(); bucket += kBlockThreads)
    piece_counts(blockIdx.x, bucket) = counts[bucket];
}

// One block's view of the sort, in shared memory. Its stages are in the order of their use.
struct PieceSort {
  int earlier[kBlockRows][kMostBuckets];  // For each warp: the bucket's routes before its next one.
  int totals[kMostBuckets];
  int starts[kMostBuckets + 1];  // The last is the used length.

  __device__ static int lane() { return static_cast<int>(threadIdx.x) % kWarpSize; }
  __device__ static int warp() { return static_cast<int>(threadIdx.x) / kWarpSize; }
  __device__ static int grid_warp() { return static_cast<int>(blockIdx.x) * kBlockRows + warp(); }

  // Leaves the warp's own counts in `earlier`.
  __device__ void count_warp_routes(const RouteBuckets& buckets, int warp_routes) {
#pragma unroll 1
    for (int bucket = lane(); bucket < buckets.count(); bucket += kWarpSize) earlier[warp()][bucket] = 0;
    __syncwarp();
#pragma unroll 1
    for (int i = lane(); i < warp_routes; i += kWarpSize) {
      const int bucket = buckets.bucket_of(grid_warp() * warp_routes + i);
      if (bucket >= 0) atomicAdd(&earlier[warp()][bucket], 1);
    }
  }

  __device__ void add_up_bucket(int bucket, View<int> piece_counts) {
    int before = 0;
    int after = 0;
#pragma unroll 1
    for (int piece = 0; piece < piece_counts.rows; ++piece) {
      const int count = piece_counts(piece, bucket);
      before += piece < static_cast<int>(blockIdx.x) ? count : 0;
      after += piece > static_cast<int>(blockIdx.x) ? count : 0;
    }
#pragma unroll
    for (auto& of_warp : earlier) {
      const int count = of_warp[bucket];
      of_warp[bucket] = before;
      before += count;
    }
    totals[bucket] = before + after;
  }

  // One warp's prefix sum of the padded totals.
  __device__ void find_starts(int bucket_count, int block_size) {
    int start = 0;
    if (lane() == 0) starts[0] = 0;
#pragma unroll 1
    for (int bucket = lane(); bucket - lane() < bucket_count; bucket += kWarpSize) {
      int end = bucket < bucket_count ? (totals[bucket] + block_size - 1) / block_size * block_size : 0;
#pragma unroll
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const int lower = __shfl_up_sync(kAllLanes, end, distance);
        end += lane() >= distance ? lower : 0;
      }
      starts[bucket + 1] = start + end;
      start += __shfl_sync(kAllLanes, end, kWarpSize - 1);
    }
  }

  __device__ void place_warp_routes(const RouteBuckets& buckets, int warp_routes, const SortedRoutes& sorted) {
#pragma unroll 1
    for (int i = lane(); i < warp_routes; i += kWarpSize) {
      const int route = grid_warp() * warp_routes + i;
      const int bucket = buckets.bucket_of(route);
      const unsigned peers = __match_any_sync(kAllLanes, bucket);
      const int rank = __popc(peers & ((1U << lane()) - 1));
      if (bucket >= 0) sorted.routes(0, starts[bucket] + earlier[warp()][bucket] + rank) = route;
      __syncwarp();
      if (bucket >= 0 && rank == 0) earlier[warp()][bucket] += __popc(peers);
      __syncwarp();
    }
  }

  // The warps of the whole grid take the buckets in turn, and its threads the tails of both lists.
  __device__ void fill_the_rest(const RouteBuckets& buckets, const SortedRoutes& sorted) const {
    const int padding = buckets.routes;
#pragma unroll 1
    for (int bucket = grid_warp(); bucket < buckets.count(); bucket += static_cast<int>(gridDim.x) * kBlockRows) {
      if (totals[bucket] == 0) continue;
      const int start = starts[bucket];
      const int end = starts[bucket + 1];
      fill(sorted.routes, start + totals[bucket] + lane(), end, kWarpSize, padding);
      fill(sorted.block_experts, start / sorted.block_size + lane(), end / sorted.block_size, kWarpSize,
           buckets.expert_of(bucket));
    }
    const int used = starts[buckets.count()];
    const int threads = static_cast<int>(gridDim.x) * kBlockThreads;
    fill(sorted.routes, used + flat_thread(), sorted.routes.columns, threads, padding);
    fill(sorted.block_experts, used / sorted.block_size + flat_thread(), sorted.block_experts.columns, threads,
         kNoExpert);
    if (flat_thread() == 0) *sorted.used_length = used;
  }

  __device__ static void fill(View<int> list, int64_t first, int64_t end, int step, int value) {
#pragma unroll 1
    for (int64_t i = first; i < end; i += step) list(0, i) = value;
  }
};

//   piece_counts   [pieces, buckets], or without rows if there is one piece
static __global__ void place_piece_routes(RouteBuckets buckets, int warp_routes, View<int> piece_counts,
                                          SortedRoutes sorted) {
  __shared__ PieceSort sort;
  sort.count_warp_routes(buckets, warp_routes);
  __syncthreads();
#pragma unroll 1
  for (auto bucket = static_cast<int>(threadIdx.x); bucket < buckets.count(); bucket += kBlockThreads)
    sort.add_up_bucket(bucket, piece_counts);
  __syncthreads();
  if (PieceSort::warp() == 0) sort.find_starts(buckets.count(), sorted.block_size);
  __syncthreads();
  sort.place_warp_routes(buckets, warp_routes, sorted);
  sort.fill_the_rest(buckets, sorted);
}

class RouteSort {
 public:
  RouteSort(const RouteBuckets& buckets, const SortedRoutes& sorted, Workspace& workspace)
      : buckets_(buckets), sorted_(sorted) {
    constexpr int64_t kPieceRoutes = 1024;
    constexpr int64_t kPieceEntries = 16384;  // Of the sorted list, which may be nearly all padding.
    constexpr int64_t kMostPieces = 64;       // Each block reads the counts of all.
    constexpr int64_t kLongestList = int64_t{1} << 30;
    if (buckets.count() > kMostBuckets) throw qc::Refusal("more than 1024 experts");
    if (sorted.routes.columns > kLongestList) throw qc::Refusal("a sorted list of more than 2^30 entries");
    const int64_t wanted =
        std::max(ceil_div(buckets.routes, kPieceRoutes), ceil_div(sorted.routes.columns, kPieceEntries));
    pieces_ = std::clamp<int64_t>(wanted, 1, kMostPieces);
    warp_routes_ = static_cast<int>(ceil_div(buckets.routes, pieces_ * kBlockThreads) * kWarpSize);
    piece_counts_ = workspace.take<int>(pieces_ == 1 ? 0 : pieces_, buckets.count());
  }

  void run(const qc::Call& call) const {
    if (pieces_ > 1)
      launch(call, count_piece_routes, grid_of(pieces_), kBlockThreads, buckets_, warp_routes_, piece_counts_);
    launch(call, place_piece_routes, grid_of(pieces_), kBlockThreads, buckets_, warp_routes_, piece_counts_, sorted_);
  }

 private:
  RouteBuckets buckets_;
  SortedRoutes sorted_;
  int64_t pieces_;
  int warp_routes_;  // A multiple of 32, so that all lanes of a warp take every step.
  View<int> piece_counts_{};
};

}  // namespace kernels
