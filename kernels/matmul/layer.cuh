// The host's view of a layer: its tile layout, and where `prepare` keeps it.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/common/exl2_runs.cuh"
#include "kernels/common/workspace.cuh"
#include "kernels/matmul/scales.cuh"

namespace kernels {

// The values of a contract's act_order.
enum class RowOrder : uint8_t {
  kNatural,
  kPermuted,  // Every group has its full size, but for the last.
  kRagged,    // Groups of any size, as in a row shard of a layer with activation order.
};

// For ZeroFields: every zero point is the middle code.
constexpr ZeroFields kSymmetric{0, 0};

// How many steps share a scale row: a whole group's if that is whole tiles, and otherwise 2 or 1, whichever divides it.
inline int steps_per_scale_row(const Exl2Run& run, RowOrder order) {
  const auto group_steps = static_cast<int>(ceil_div(run.group_size, kStepRows));
  if (order == RowOrder::kRagged) return 1;
  if (run.groups() == 1) return static_cast<int>(ceil_div(run.rows, kTileDepth) * kTileSteps);
  if (group_steps % kTileSteps == 0) return group_steps;
  return group_steps % 2 == 0 ? 2 : 1;
}

// Groups are padded to whole steps.
template <class Kind>
TileLayout lay_out_tiles(const qc::Call& call, const std::vector<Exl2Run>& runs, RowOrder order, ZeroFields zeros) {
  constexpr int kLineChunks = 128 / kChunkBytes;
  if (runs.size() > TileLayout::kMaxRuns) throw qc::Refusal("more than 8 runs of widths");
  TileLayout layout{.columns = static_cast<int>(call.integer("n")), .natural_rows = order == RowOrder::kNatural};
  for (const Exl2Run& run : runs) {
    const int64_t group_steps = ceil_div(run.group_size, kStepRows);
    const int64_t last_rows = run.rows - (run.groups() - 1) * run.group_size;
    int64_t rows = (run.groups() - 1) * group_steps * kStepRows + last_rows;
    if (order == RowOrder::kRagged) rows = run.rows + std::min(run.rows, call.integer("groups")) * (kStepRows - 1);
    layout.natural_rows = layout.natural_rows && rows == run.rows && runs.size() == 1;

    const int end_tile = layout.tiles + static_cast<int>(ceil_div(rows, kTileDepth));
    const int scale_row_steps = steps_per_scale_row(run, order);
    const int scale_row_chunks = Kind::bytes(zeros) / kChunkBytes;
    const TileRun tiles{.bits = run.bits,
                        .scale_row_steps = scale_row_steps,
                        .scale_row_chunks = scale_row_chunks,
                        .tile_scale_chunks = std::max(1, kTileSteps / scale_row_steps) * scale_row_chunks,
                        .zeros = {zeros.bits, zeros.bits == 0 ? 1 << (run.bits - 1) : zeros.base},
                        .first_tile = layout.tiles,
                        .end_tile = end_tile,
                        .first_chunk = layout.column_chunks,
                        .first_row = static_cast<int>(run.first_row),
                        .rows = static_cast<int>(run.rows),
                        .group_size = static_cast<int>(run.group_size)};
    layout.runs[layout.run_count++] = tiles;
    layout.tiles = end_tile;
    const auto whole_lines = [](int chunks) { return (chunks + kLineChunks - 1) / kLineChunks * kLineChunks; };
    layout.column_chunks = whole_lines(tiles.first_scale_chunk() + tiles.scale_rows() * tiles.scale_row_chunks);
    layout.largest_tile_chunks =
        std::max(layout.largest_tile_chunks, whole_lines(tiles.tile_chunks() + tiles.tile_scale_chunks));
  }
  return layout;
}

inline int rows_per_group(const qc::Call& call) {
  return static_cast<int>(call.integer(call.integer("group_size") < 0 ? "k" : "group_size"));
}

// For the formats with one width and one group size.
template <class Kind>
TileLayout uniform_tiles(const qc::Call& call, int64_t bits, RowOrder order, ZeroFields zeros) {
  return lay_out_tiles<Kind>(call, {{static_cast<int>(bits), 0, 0, call.integer("k"), rows_per_group(call)}}, order,
                             zeros);
}

// It depends on the layer alone, and not on the activations.
struct PreparedLayer {
  uint4* tiles;   // [tile_columns(), column_chunks]
  int* channels;  // [padded_rows()]: the input channel of each row, or -1 for padding.
  size_t bytes;

  // With several experts, both parts have a leading axis for them.
  PreparedLayer(const qc::Call& call, const TileLayout& layout, int64_t experts = 1) {
    Workspace parts(call.prepared<char>());
    tiles = parts.take<uint4>(experts * layout.tile_columns(), layout.column_chunks).data;
    channels = parts.take<int>(experts, layout.padded_rows()).data;
    bytes = parts.plan().workspace_bytes;
  }
};

// Calls use(T()) with the activations' type.
template <class Use>
void with_activation_type(const qc::Call& call, Use use) {
  if (call.text("dtype") == "bf16") {
    use(nv_bfloat16());
  } else {
    use(half());
  }
}

}  // namespace kernels
