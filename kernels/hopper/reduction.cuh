// From each slice's sums to y. Every block of a cluster leaves its sums in its own shared memory. Each then takes a
// share of the tile's columns, and adds those of all slices in their order, so that every run gives the same bits.
#pragma once

#include "kernels/hopper/stages.cuh"

namespace kernels::wgmma {

constexpr int kTileQuads = kTileWidth / kQuad;

// The sums replace the stages, as [rows, fragments, quads] pairs. The quads are permuted by row, so that 16 lanes hit
// all banks both when they write every other row, and when they read adjacent ones.
__device__ inline uint32_t sums_address(int row, int fragment, int quad) {
  const int permutation = ((row ^ (row >> 2)) & 1) * 8 + (row & 2) * 2;
  return shared_start() + kBarrierBytes +
         ((row * kFragments + fragment) * kTileQuads + (quad ^ permutation)) * sizeof(uint2);
}

template <int kRows>
__device__ void leave_sums(const Sums<kRows>& sums) {
  sync_threads_of_role<kConsumerThreads>();  // The other warpgroup no longer reads a stage.
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    // The permutation repeats every eight rows.
    const uint32_t first = sums_address(lane_row(i), own_fragment(), tile_thread() / 4);
#pragma unroll
    for (int eighth = 0; eighth < kRows / 8; ++eighth) {
      void* pair = __cvta_shared_to_generic(first + eighth * 8 * kTileWidth * sizeof(float));
      *static_cast<uint2*>(pair) = {sums[eighth * kQuad + i], sums[eighth * kQuad + 2 + i]};
    }
  }
}

// Four columns of a row, over all slices. Sum is float or int.
template <class Sum>
__device__ Quad<Sum> sum_over_cluster(const Tiling& tiling, int row, int quad) {
  Quad<Sum> sums{};
  const int first_rank = cluster_rank() & (tiling.sharers - 1);
  // All loads are issued before the first is used, since each takes hundreds of cycles.
  uint2 pairs[kMostClusterBlocks][kFragments]{};
#pragma unroll
  for (int slice = 0; slice < kMostClusterBlocks; ++slice) {
    const uint32_t address =
        address_in_block(first_rank + min(slice, tiling.slices - 1) * tiling.sharers, sums_address(row, 0, quad));
    load_from_cluster_if(slice < tiling.slices, address, pairs[slice][0]);
    load_from_cluster_if(slice < tiling.slices, address + kTileQuads * sizeof(uint2), pairs[slice][1]);
  }
#pragma unroll
  for (const auto& slice : pairs) {
    Quad<Sum> part;
    memcpy(&part, slice, sizeof(part));
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[i] += part[i];
  }
  return sums;
}

// A Finish is a format's last step. Finish::Columns(finish, expert, first_column) holds what four columns need, and
// has values(token, sums) for their sums with all scales applied. `output` is one of those in experts/block.cuh.
//
// It is one function for all heights of block, which keeps the kernels small.
template <bool kIsGrouped, class Finish>
__device__ __noinline__ void write_share(const Arguments& arguments, const Finish& finish, Place place) {
  const ExpertProduct& product = arguments.product;
  const Tiling tiling = arguments.tiling;
  const int quads = kTileQuads / tiling.slices;
  const auto thread = static_cast<int>(threadIdx.x);
  const int quad = place.slice * quads + thread % quads;
  const int column = place.tile_column * kTileWidth + quad * kQuad;
  if (column >= product.layout.columns || thread / quads >= place.rows.rows) return;
  const int expert = max(place.rows.expert, 0);
  const auto output = finish.output;
  const Quad<float> bias = output.bias_of(expert, column);
  const typename Finish::Columns columns(finish, expert, column);
#pragma unroll 1
  for (int row = thread / quads; row < place.rows.rows; row += kConsumerThreads / quads) {
    const int position = place.rows.first + row;
    const int route = kIsGrouped ? product.rows.route_at(position) : position;
    if (kIsGrouped && !product.rows.is_route(route)) continue;
    const auto sums = sum_over_cluster<typename Finish::Sum>(tiling, row, quad);
    Quad<float> values = columns.values(kIsGrouped ? route / product.top_k : route, sums);
    const float weight = kIsGrouped && product.router_weights != nullptr ? product.router_weights[route] : 1;
#pragma unroll
    for (int i = 0; i < kQuad; ++i)
      values[i] = kIsGrouped && place.rows.expert < 0 ? 0 : (values[i] + bias[i]) * weight;
    output.write(route, column, values);
  }
}

// For sums that need no more scaling.
template <class Output>
struct PlainFinish {
  using Sum = float;

  Output output;

  struct Columns {
    __device__ Columns(const PlainFinish& /*finish*/, int /*expert*/, int /*first_column*/) {}
    __device__ static Quad<float> values(int /*token*/, const Quad<float>& sums) { return sums; }
  };
};

}  // namespace kernels::wgmma
