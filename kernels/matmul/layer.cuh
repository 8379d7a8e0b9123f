// The host's view of a layer: its tile layout, and where `prepare` keeps it.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/common/exl2_runs.cuh"
#include "kernels/common/workspace.cuh"
#include "kernels/matmul/tiles.cuh"

namespace kernels {

// The values of a contract's act_order.
enum class RowOrder : uint8_t {
  kNatural,
  kPermuted,  // Every group has its full size, but for the last.
  kRagged,    // Groups of any size, as in a row shard of a layer with activation order.
};

// Groups are padded to whole steps, and share a grid over as many steps as divides them.
inline TileLayout lay_out_tiles(const qc::Call& call, const std::vector<Exl2Run>& runs, RowOrder order) {
  if (runs.size() > TileLayout::kMaxRuns) throw qc::Refusal("more than 8 runs of widths");
  TileLayout layout{.columns = static_cast<int>(call.integer("n")), .natural_rows = order == RowOrder::kNatural};
  for (const Exl2Run& run : runs) {
    const int64_t group_steps = ceil_div(run.group_size, kStepRows);
    int grid_steps = order == RowOrder::kRagged ? 1 : kTileSteps;
    while (run.groups() > 1 && group_steps % grid_steps != 0) grid_steps /= 2;
    const int64_t last_rows = run.rows - (run.groups() - 1) * run.group_size;
    int64_t rows = (run.groups() - 1) * group_steps * kStepRows + last_rows;
    if (order == RowOrder::kRagged) rows = run.rows + std::min(run.rows, call.integer("groups")) * (kStepRows - 1);
    layout.natural_rows = layout.natural_rows && rows == run.rows && runs.size() == 1;

    const int end_tile = layout.tiles + static_cast<int>(ceil_div(rows, kTileDepth));
    const TileRun tiles{run.bits,
                        grid_steps,
                        layout.tiles,
                        end_tile,
                        layout.column_chunks,
                        static_cast<int>(run.first_row),
                        static_cast<int>(run.rows),
                        static_cast<int>(run.group_size)};
    layout.runs[layout.run_count++] = tiles;
    layout.tiles = end_tile;
    layout.column_chunks = tiles.chunk_of(end_tile);
    layout.largest_tile_chunks = std::max(layout.largest_tile_chunks, tiles.tile_chunks());
  }
  return layout;
}

inline int rows_per_group(const qc::Call& call) {
  return static_cast<int>(call.integer(call.integer("group_size") < 0 ? "k" : "group_size"));
}

// For the formats with one width and one group size.
inline TileLayout uniform_tiles(const qc::Call& call, int64_t bits, RowOrder order) {
  return lay_out_tiles(call, {{static_cast<int>(bits), 0, 0, call.integer("k"), rows_per_group(call)}}, order);
}

// It depends on the layer and on the activations' type, and never on their number.
struct PreparedLayer {
  uint4* tiles;
  int* channels;  // The input channel of each padded row, or -1.
  size_t bytes;

  PreparedLayer(const qc::Call& call, const TileLayout& layout) {
    Workspace parts(call.prepared<char>());
    tiles = parts.take<uint4>(layout.tile_columns(), layout.column_chunks).data;
    channels = parts.take<int>(1, layout.padded_rows()).data;
    bytes = parts.plan().workspace_bytes;
  }
};

// Calls use(T()) with the activations' type.
template <class Use>
void with_activation_type(const qc::Call& call, Use use) {
  call.text("dtype") == "bf16" ? use(nv_bfloat16()) : use(half());
}

}  // namespace kernels
