// Which rows a block of a grouped product takes, and whose weights they meet.
//
// All three layouts are a list of positions, in segments of equal length that have one expert each:
//
//                a segment            its expert            a position's route
//   routed       block_size entries   expert_ids            sorted_token_ids, which has `routes` for padding
//   contiguous   block_size rows      m_indices             the position itself
//   masked       capacity rows        the segment's number  the position itself, up to masked_m
//
// A block takes 16 or 64 positions of one segment. The host cannot know which segments are in use, so it launches
// blocks for all, and those of the others end after a load or two.
#pragma once

#include "kernels/matmul/slices.cuh"

namespace kernels {

struct RowBlock {
  int rows = 0;         // Up to its last route; 0 if it has none.
  int first = 0;        // Its first position.
  int expert = 0;       // Negative for one that lives on another device.
  int spare_route = 0;  // One of its routes, whose row of x the padding may read.
};

// The pointers that a layout does not have are null.
struct ExpertRows {
  int routes = 0;
  int segments = 0;
  int segment_rows = 0;
  const int* sorted_routes = nullptr;    // [positions]
  const int* segment_experts = nullptr;  // [segments]
  const int* used_positions = nullptr;   // [1]. Past it, both lists hold garbage.
  const int* row_experts = nullptr;      // [positions], or -1 for padding.
  const int* segment_lengths = nullptr;  // [segments]

  [[nodiscard]] int block_rows() const { return block_rows_for(segment_rows); }
  [[nodiscard]] int64_t blocks() const { return segments * ceil_div(segment_rows, block_rows()); }

  [[nodiscard]] __device__ int route_at(int position) const {
    return sorted_routes == nullptr ? position : sorted_routes[position];
  }
  [[nodiscard]] __device__ bool is_route(int route) const { return route < routes; }

  // That of blockIdx.y. All lanes of a warp must call it, and every warp gets the same answer.
  [[nodiscard]] __device__ RowBlock own_block(int block_rows) const {
    const int parts = (segment_rows + block_rows - 1) / block_rows;
    const int segment = static_cast<int>(blockIdx.y) / parts;
    const int offset = static_cast<int>(blockIdx.y) % parts * block_rows;
    RowBlock block{.first = segment * segment_rows + offset, .expert = segment};
    if (used_positions != nullptr && block.first >= *used_positions) return {};
    if (segment_experts != nullptr) block.expert = segment_experts[segment];
    if (row_experts != nullptr) {
      block.expert = row_experts[block.first];
      if (block.expert < 0) return {};
    }

    const int length = segment_lengths == nullptr ? segment_rows : segment_lengths[segment];
#pragma unroll 1
    for (int row = static_cast<int>(threadIdx.x) % kWarpSize; row < min(block_rows, length - offset);
         row += kWarpSize) {
      const int route = route_at(block.first + row);
      if (!is_route(route) || (row_experts != nullptr && row_experts[route] < 0)) continue;
      block.rows = row + 1;
      block.spare_route = route;
    }
    block.rows = __reduce_max_sync(kAllLanes, block.rows);
    block.spare_route = __reduce_max_sync(kAllLanes, block.spare_route);
    return block;
  }

  // Calls use(row, route) for the block's routes. The warps take them in turn.
  template <class Use>
  __device__ void for_each_route(const RowBlock& block, Use use) const {
#pragma unroll 1
    for (int row = static_cast<int>(threadIdx.x) / kWarpSize; row < block.rows; row += kTileWarps) {
      const int route = route_at(block.first + row);
      if (is_route(route)) use(row, route);
    }
  }
};

// From a call of moe.matmul.
inline ExpertRows expert_rows_of(const qc::Call& call) {
  const auto scalar = [&](const char* name) { return static_cast<int>(call.integer(name)); };
  if (call.integer("routes") > kMostCellRows) throw qc::Refusal("more than 524280 routes");
  ExpertRows rows{.routes = scalar("routes"), .segment_rows = scalar("block_size")};
  if (call.text("layout") == "routed") {
    // The used length is whole segments, so a short one at the end of the list is never in use.
    rows.segments = scalar("sorted_length") / rows.segment_rows;
    rows.sorted_routes = call.data<const int>("sorted_token_ids");
    rows.segment_experts = call.data<const int>("expert_ids");
    rows.used_positions = call.data<const int>("num_tokens_post_padded");
  } else if (call.text("layout") == "contiguous") {
    rows.segments = rows.routes / rows.segment_rows;
    rows.row_experts = call.data<const int>("m_indices");
  } else {
    rows.segments = scalar("experts");
    rows.segment_rows = scalar("capacity");
    rows.segment_lengths = call.data<const int>("masked_m");
  }
  if (rows.blocks() > kTallestGrid) throw qc::Refusal("more than 65535 blocks of routes");
  return rows;
}

}  // namespace kernels
