// Between row-major scales and the 128 x 4 layout. The four columns of a tile's row are one word on both sides. A
// thread block takes eight tiles side by side through shared memory, so that both sides move whole sectors.
#include "kernels/cast/scale_layout.cuh"
#include "kernels/common/view.cuh"

namespace kernels::cast {
namespace {

constexpr int kTilesAtOnce = 8;
using ScaleWord = Quad<uint8_t>;

template <bool kSwizzles>
__global__ void __launch_bounds__(kBlockThreads)
    move_scale_tiles(View<uint8_t> plain, ScaleWord* swizzled, unsigned blocks_across) {
  // In the swizzled order. With four words of padding, four rows that are 32 apart and eight tiles are 32 banks.
  __shared__ ScaleWord words[kTilesAtOnce][kScaleTileRows + kRowsInLine];
  const auto tiles_across = static_cast<int>(ceil_div(plain.columns, kScaleTileColumns));
  const int64_t tile_row = blockIdx.x / blocks_across;
  const int first_tile = static_cast<int>(blockIdx.x % blocks_across) * kTilesAtOnce;
  const int tiles = min(kTilesAtOnce, tiles_across - first_tile);
  ScaleWord* own = swizzled + (tile_row * tiles_across + first_tile) * kScaleTileRows;

  const auto move_plain_side = [&] {
    for (int i = static_cast<int>(threadIdx.x); i < kTilesAtOnce * kScaleTileRows; i += kBlockThreads) {
      const int tile = i % kTilesAtOnce;
      const int word = i / kTilesAtOnce;
      const int64_t row = tile_row * kScaleTileRows + word % kRowsInLine * kScaleTileLines + word / kRowsInLine;
      const int column = (first_tile + tile) * kScaleTileColumns;
      if (tile >= tiles) continue;
      if constexpr (kSwizzles) {
        words[tile][word] = row < plain.rows ? plain.load_quad(row, column) : ScaleWord{};
      } else if (row < plain.rows) {
        plain.store_quad(row, column, words[tile][word]);
      }
    }
  };

  if constexpr (kSwizzles) {
    move_plain_side();
    __syncthreads();
  }
  for (int i = static_cast<int>(threadIdx.x); i < tiles * kScaleTileRows; i += kBlockThreads) {
    ScaleWord& staged = words[i / kScaleTileRows][i % kScaleTileRows];
    if constexpr (kSwizzles) {
      store_whole(own + i, staged);
    } else {
      staged = own[i];
    }
  }
  if constexpr (!kSwizzles) {
    __syncthreads();
    move_plain_side();
  }
}

template <bool kSwizzles>
void run_scale_move(const qc::Call& call) {
  const View<uint8_t> plain = view<uint8_t>(call, "scales");
  const int64_t blocks_across = ceil_div(plain.columns, kTilesAtOnce * kScaleTileColumns);
  launch(call, move_scale_tiles<kSwizzles>, grid_of(ceil_div(plain.rows, kScaleTileRows) * blocks_across),
         kBlockThreads, plain, call.data<ScaleWord>("swizzled"), static_cast<unsigned>(blocks_across));
}

const qc::Registration kSwizzle({.name = "scales.swizzle.cuda",
                                 .contract = "scales.swizzle",
                                 .run = run_scale_move<true>});
const qc::Registration kUnswizzle({.name = "scales.unswizzle.cuda",
                                   .contract = "scales.unswizzle",
                                   .run = run_scale_move<false>});

}  // namespace
}  // namespace kernels::cast
