// What the Warps of the scaled products share: the ways to multiply a decoded tile, and to apply scales to its sums.
#pragma once

#include "kernels/matmul/scaled/block.cuh"
#include "kernels/matmul/scaled/narrow_pairs.cuh"

namespace kernels {

// One mma's weights, from a lane's pairs of a tile.
__device__ inline Quad<uint32_t> weight_fragment(const uint32_t (&pairs)[kLanePairs], int step, int fragment) {
  const int first = first_pair(step, fragment);
  return {pairs[first], pairs[first + 1], pairs[first + 2], pairs[first + 3]};
}

// Calls use(row_fragment, x) for each eight rows of the block. x[2 * step] and the next are one mma's operand.
// After each kPartRows it stops if x has no more, which halves the arithmetic for a few tokens. The branch also keeps
// ptxas from starting all mmas of a large block at once, for which there are not enough registers.
template <int kRows, int kPartRows = kRows / 2, class Use>
__device__ void for_each_row_fragment(const StagedTile& tile, int rows, Use use) {
  const unsigned lane = threadIdx.x % kWarpSize;
  // One ldmatrix loads four chunks of eight rows. Each lane names one chunk of one row.
  const auto own_address = [&](int first_chunk) {
    return tile.x + BlockShape<kRows>::swizzled(lane % kFragmentRows, first_chunk + lane / kFragmentRows) * kChunkBytes;
  };
  const uint32_t addresses[2] = {own_address(0), own_address(kQuad)};
#pragma unroll
  for (int fragment = 0; fragment < kRows / kFragmentRows; ++fragment) {
    const int first_row = fragment * kFragmentRows;
    if (first_row != 0 && first_row % kPartRows == 0 && rows <= first_row) break;
    uint32_t x[kRowChunks];
#pragma unroll
    for (int first = 0; first < kRowChunks; first += kQuad) {
      const Quad<uint32_t> loaded = load_four_matrices(addresses[first / kQuad] + first_row * kRowChunks * kChunkBytes);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) x[first + i] = loaded[i];
    }
    use(fragment, x);
  }
}

// Adds the products of some of a tile's steps to the sums of eight rows.
template <class T>
__device__ void multiply_steps(const uint32_t (&pairs)[kLanePairs], const uint32_t (&x)[kRowChunks], int first_step,
                               int steps, Quad<float> (&sums)[kFragments]) {
#pragma unroll
  for (int step = first_step; step < first_step + steps; ++step) {
#pragma unroll
    for (int i = 0; i < kFragments; ++i)
      sums[i] = Format<T>::multiply(sums[i], weight_fragment(pairs, step, i), x[2 * step], x[2 * step + 1]);
  }
}

// For a tile that has no scales left to apply.
template <class T, int kRows>
__device__ void multiply_unscaled(const StagedTile& tile, int rows, const uint32_t (&pairs)[kLanePairs],
                                  FragmentSums<kRows>& sums) {
  for_each_row_fragment<kRows>(tile, rows, [&](int fragment, const uint32_t(&x)[kRowChunks]) {
    multiply_steps<T>(pairs, x, 0, kTileSteps, sums[fragment]);
  });
}

// Of eight rows a lane has two, and four columns. Sum i of these eight is in row i % 2 and column i / 2.
constexpr int kLaneSums = kFragments * kQuad;

template <class Sum>
__device__ Sum& lane_sum(Quad<Sum> (&sums)[kFragments], int i) {
  return sums[i / kQuad][i % kQuad];
}

// The first of a lane's two rows in a fragment, counted from the block's first.
__device__ inline int first_lane_row(int fragment) {
  return fragment * kFragmentRows + static_cast<int>(threadIdx.x) % 4 * 2;
}

// The scales of those two rows for one of the tile's groups of x.
template <int kRows>
__device__ Vector<float, 2> load_group_scales(const StagedTile& tile, int group, int fragment) {
  const uint32_t own_rows = tile.group_scales + first_lane_row(0) * kWordBytes;
  return load_shared<Vector<float, 2>>(own_rows + (group * kRows + fragment * kFragmentRows) * kWordBytes);
}

// A lane's four of the scales [n], which are padded to whole tiles.
__device__ inline Quad<float> load_column_scales(const float* scales) {
  return reinterpret_cast<const Quad<float>*>(scales)[blockIdx.x * (kTileWidth / kQuad) + threadIdx.x / 4];
}

template <int kRows>
__device__ void scale_columns(FragmentSums<kRows>& sums, const Quad<float>& scales) {
#pragma unroll
  for (int i = 0; i < kRows / kFragmentRows * kLaneSums; ++i)
    lane_sum(sums[i / kLaneSums], i % kLaneSums) *= scales[i % kLaneSums / 2];
}

// Four lanes have the same four columns, and need the same scales. So that each scale is decoded once, thread i decodes
// those of column i and leaves them here. A __syncwarp must come between `put` and `get`; the main loop's barrier
// comes before the next `put`.
template <class Item, int kSlots>
struct ColumnExchange {
  __device__ static void put(int slot, Item item) { quad(slot)[threadIdx.x % 4] = item; }
  __device__ static Quad<Item> get(int slot) { return quad(slot); }

 private:
  __device__ static Quad<Item>& quad(int slot) {
    __shared__ Quad<Item> quads[kSlots][kTileWidth / kQuad];
    return quads[slot][threadIdx.x / 4];
  }
};

// This thread's column's entry in the tile's scales.
template <class Entry>
__device__ Entry load_own_scales(const StagedTile& tile) {
  return load_shared<Entry>(tile.scales + threadIdx.x * sizeof(Entry));
}

// Slot g has the scales of a tile's group g, and slot kFirstOffsetSlot + g its offsets.
constexpr int kFirstOffsetSlot = kTileSteps;
using GroupExchange = ColumnExchange<float, 2 * kTileSteps>;

// A lane's part of the slots from `first_slot` on, one for each of a tile's groups.
template <int kGroups>
struct GroupFactors {
  Quad<float> of_group[kGroups];

  __device__ explicit GroupFactors(int first_slot) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) of_group[group] = GroupExchange::get(first_slot + group);
  }
};

// The scales of x for one of the weights' kGroups groups in a tile. Ones, which the compiler drops, if the Warp has
// none.
template <class Warp, int kGroups>
__device__ Vector<float, 2> x_scales_of(const StagedTile& tile, int group, int fragment) {
  if (kTileGroups<Warp> == 0) return {1, 1};
  return load_group_scales<Warp::kRows>(tile, group * kTileGroups<Warp> / kGroups, fragment);
}

// The scales of x take registers too, so a Warp that has them works in smaller parts.
template <class Warp>
constexpr int kGroupPartRows = std::min(Warp::kRows / 2, kTileGroups<Warp> == 0 ? kManyRows : kFewRows);

// Adds scale * sum(x value) for each of a tile's kGroups groups. The scales are in the GroupExchange.
template <class T, class Warp, int kGroups>
__device__ void multiply_groups(const StagedTile& tile, int rows, const uint32_t (&pairs)[kLanePairs],
                                FragmentSums<Warp::kRows>& sums) {
  constexpr int kSteps = kTileSteps / kGroups;
  const GroupFactors<kGroups> scales(0);
  for_each_row_fragment<Warp::kRows, kGroupPartRows<Warp>>(
      tile, rows, [&](int fragment, const uint32_t(&x)[kRowChunks]) {
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          Quad<float> products[kFragments] = {};
          multiply_steps<T>(pairs, x, group * kSteps, kSteps, products);
          const auto x_scales = x_scales_of<Warp, kGroups>(tile, group, fragment);
#pragma unroll
          for (int i = 0; i < kLaneSums; ++i) {
            float& sum = lane_sum(sums[fragment], i);
            sum = fmaf(lane_sum(products, i), scales.of_group[group][i / 2] * x_scales[i % 2], sum);
          }
        }
      });
}

// Adds offset * sum(x) likewise. The tensor core gives sum(x) as the product with weights of 1, and in the very lanes
// that need it.
template <class T, class Warp, int kGroups>
__device__ void add_group_offsets(const StagedTile& tile, int rows, FragmentSums<Warp::kRows>& sums) {
  constexpr int kSteps = kTileSteps / kGroups;
  constexpr uint32_t kOnes = power_pair<T>(0);
  const GroupFactors<kGroups> offsets(kFirstOffsetSlot);
  for_each_row_fragment<Warp::kRows, kGroupPartRows<Warp>>(
      tile, rows, [&](int fragment, const uint32_t(&x)[kRowChunks]) {
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          Quad<float> x_sums{};
#pragma unroll
          for (int step = group * kSteps; step < (group + 1) * kSteps; ++step)
            x_sums = Format<T>::multiply(x_sums, {kOnes, kOnes, kOnes, kOnes}, x[2 * step], x[2 * step + 1]);
          const auto x_scales = x_scales_of<Warp, kGroups>(tile, group, fragment);
#pragma unroll
          for (int i = 0; i < kLaneSums; ++i) {
            float& sum = lane_sum(sums[fragment], i);
            sum = fmaf(x_sums[i % 2] * x_scales[i % 2], offsets.of_group[group][i / 2], sum);
          }
        }
      });
}

}  // namespace kernels
