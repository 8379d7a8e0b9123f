// The host's side of a product: its tiling, the tensor map of x, and the launch.
#pragma once

#include <array>
#include <string>

#include "kernels/hopper/block.cuh"

namespace kernels::wgmma {

constexpr const char* kArchitectures = "sm_90a";

// x as bytes, in boxes of one tile's depth.
inline CUtensorMap map_of_activations(const RouteActivations& x, int64_t rows, int box_rows) {
  // The plug-in would not load on a machine without a driver if it linked one.
  static const auto encode = [] {
    constexpr unsigned kFirstVersion = 12000;
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion, cudaEnableDefault));
    if (function == nullptr) throw std::runtime_error("the driver has no tensor maps");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const std::array<cuuint64_t, 2> sizes{x.channels * sizeof(uint16_t), static_cast<cuuint64_t>(rows)};
  const cuuint64_t stride = x.row_stride * sizeof(uint16_t);
  const std::array<cuuint32_t, 2> box{kRowBytes, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map{};
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, sizes.size(), const_cast<uint16_t*>(x.data), sizes.data(), &stride,
             box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS)
    throw std::runtime_error("the driver refuses the tensor map of x, with error " + std::to_string(result));
  return map;
}

// The operands of a dense product, in the form that the blocks take.
inline ExpertProduct dense_product(const TileLayout& layout, const uint4* tiles, const Activations& x) {
  return {.layout = layout,
          .tiles = tiles,
          .rows = {.routes = x.rows, .segments = 1, .segment_rows = x.rows},
          .x = {x.data, x.channels, x.row_stride, 1},
          .top_k = 1};
}

template <class B, class Finish>
void launch_blocks(const qc::Call& call, const ExpertProduct& product, const Finish& finish,
                   const TilingProblem& problem, const Tiling& tiling) {
  constexpr int kBandColumns = 16;
  const auto kernel = multiply_blocks<B, Finish>;
  // Always the same limit, so that threads of the host cannot lower it under each other. This also gives a new thread
  // the context that the driver needs for a tensor map.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes));
  Arguments arguments{.product = product, .tiling = tiling, .stage_bytes = problem.stage_bytes(B::kRows)};
  // An even number of tiles, so that no group of 128 is cut, and its scales read twice.
  arguments.product.slice_tiles = static_cast<int>(ceil_div(problem.tiles, 2 * int64_t{tiling.slices}) * 2);
  if (product.rows.sorted_routes == nullptr)
    arguments.x_map = map_of_activations(product.x, product.rows.routes, B::kRows / tiling.sharers);

  const int64_t row_blocks = product.rows.segments * ceil_div(product.rows.segment_rows, B::kRows);
  const int64_t band = row_blocks == 1 ? problem.tile_columns : std::min(problem.tile_columns, kBandColumns);

  launch_overlapping(call, kernel,
                     {.grid = grid_of(band, row_blocks, ceil_div(problem.tile_columns, band) * tiling.slices),
                      .block = B::kThreads,
                      .shared_bytes = problem.shared_bytes(tiling),
                      .cluster = grid_of(tiling.sharers, 1, tiling.slices)},
                     arguments, finish);
}

template <class Operand, bool kIsGrouped, int... kHeights, class Finish>
void multiply_with_heights(const qc::Call& call, const ExpertProduct& product, const Finish& finish) {
  using Lowest = Block<Operand, std::min({kHeights...}), kIsGrouped>;
  const std::string family = std::string(kIsGrouped ? "moe." : "") + Operand::kFamily;
  const TilingProblem problem{
      .family = family,
      .m = product.rows.segment_rows,
      .k = call.integer("k"),
      .n = call.integer("n"),
      .segments = std::min(product.rows.segments, product.rows.routes),
      .tiles = product.layout.tiles,
      .tile_columns = product.layout.tile_columns(),
      .heights = (kHeights + ...),
      .can_share = !kIsGrouped,
      .stage_bytes_per_row = (Lowest::kScales - Lowest::kCodeBytes) / Lowest::kRows,
      .other_stage_bytes = Lowest::kCodeBytes + product.layout.runs[0].tile_scale_chunks * kChunkBytes,
      .multiprocessors = multiprocessor_count()};
  const Tiling tiling = choose_tiling(problem);
  const auto launch_if_chosen = [&]<int kRows>() {
    if (tiling.rows == kRows) launch_blocks<Block<Operand, kRows, kIsGrouped>>(call, product, finish, problem, tiling);
  };
  (launch_if_chosen.template operator()<kHeights>(), ...);
}

template <class Operand, bool kIsGrouped, class Finish>
void multiply_product(const qc::Call& call, const ExpertProduct& product, const Finish& finish) {
  if constexpr (kIsGrouped) {
    multiply_with_heights<Operand, true, 16, 64, 128>(call, product, finish);
  } else if constexpr (Operand::kPromotes) {
    // Two sets of sums for 256 rows would take all registers.
    multiply_with_heights<Operand, false, 8, 16, 32, 64, 128>(call, product, finish);
  } else {
    multiply_with_heights<Operand, false, 8, 16, 32, 64, 128, 256>(call, product, finish);
  }
}

}  // namespace kernels::wgmma
