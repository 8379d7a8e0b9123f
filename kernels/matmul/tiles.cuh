// The layout that `prepare` repacks every format into, and how registers decode it.
//
// The weights are the tensor core's 16 x 16 operand and the activations its 16 x 8 one, so one row of activations
// wastes seven eighths of an instruction and not fifteen sixteenths. Rows are sorted by group, and each group is padded
// to whole steps of 16. A tile is the codes of 64 rows of 128 columns; their grids (grids.cuh) are stored apart.
// Lane 4g + t of warp w holds columns 32w + 4g to 32w + 4g + 3, and of each step rows 2t, 2t + 1, 2t + 8 and 2t + 9.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/matmul/tensor_ops.cuh"

namespace kernels {

constexpr int kWordBytes = sizeof(uint32_t);
constexpr int kStepRows = 16;
constexpr int kTileSteps = 4;
constexpr int kTileDepth = kStepRows * kTileSteps;
constexpr int kTileWarps = 4;
constexpr int kTileThreads = kTileWarps * kWarpSize;
constexpr int kWarpColumns = 32;
constexpr int kTileWidth = kTileWarps * kWarpColumns;
constexpr int kChunksPerBit = kTileDepth * kTileWidth / 8 / kChunkBytes;  // Of a tile.

// A lane's 64 codes are 32 pairs, in the order in which the instructions take them.
constexpr int kFragments = 2;  // In a step; each has two of the lane's columns.
constexpr int kLanePairs = kTileSteps * kFragments * kQuad;

struct PairPlace {
  int row;     // Of its first code, in the tile.
  int column;  // Among the lane's four.

  __device__ constexpr PairPlace(int pair, int lane)
      : row(pair / (kFragments * kQuad) * kStepRows + pair % kQuad / 2 * 8 + lane % 4 * 2),
        column(pair / kQuad % kFragments * 2 + pair % 2) {}
};

// A code is split into a low and a high plane, each a power of two wide, so that no field crosses a word. A pair's
// codes are 16 bits apart: one shift and one mask put both into 16-bit floats.
struct Planes {
  int low;
  int high;

  __host__ __device__ constexpr explicit Planes(int bits) : low(bits == 8 ? 8 : bits / 4 * 2 + 2), high(bits - low) {}
  __host__ __device__ static constexpr int words(int width) { return kLanePairs * width / 16; }
  __device__ static constexpr uint32_t pair_mask(int width) { return ((1U << width) - 1) * 0x00010001; }
};

// Words are stored in fours, or at odd widths in twos: all lanes' first and then their next, so that warps read without
// bank conflicts.
__device__ constexpr int words_together(int bits) { return bits % 2 == 0 ? 4 : 2; }
__device__ constexpr int word_position(int word, int thread, int bits) {
  return (word / words_together(bits) * kTileThreads + thread) * words_together(bits) + word % words_together(bits);
}

// Where the format has room for it, an odd pair is masked where it lies, beside the even one, which saves a shift. Its
// codes come out 2^lift times too large. Odd pairs belong to odd columns, whose grids make up for that.
template <class T>
__device__ constexpr int odd_lift(int bits) {
  return bits + Planes(bits).low <= Format<T>::kFractionBits ? Planes(bits).low : 0;
}

// What decoding adds to each code, and so what must be added to its zero point.
template <class T>
__device__ constexpr int code_bias(int bits) {
  return bits <= Format<T>::kFractionBits ? Format<T>::kBias : -Format<T>::kBias;
}

template <class T, int kBits>
__device__ void decode_pairs(uint32_t tile, uint32_t (&pairs)[kLanePairs]) {
  constexpr Planes kPlanes(kBits);
  using Together = Vector<uint32_t, words_together(kBits)>;
  uint32_t words[Planes::words(kBits)];
#pragma unroll
  for (int first = 0; first < Planes::words(kBits); first += words_together(kBits)) {
    const auto loaded =
        load_shared<Together>(tile + word_position(first, static_cast<int>(threadIdx.x), kBits) * kWordBytes);
#pragma unroll
    for (int i = 0; i < words_together(kBits); ++i) words[first + i] = loaded[i];
  }
#pragma unroll
  for (int p = 0; p < kLanePairs; ++p) {
    const int lift = p % 2 * odd_lift<T>(kBits);
    const uint32_t low = words[p * kPlanes.low / 16] >> (p * kPlanes.low % 16 - lift);
    if constexpr (kBits > Format<T>::kFractionBits) {
      // bf16 holds seven bits. The eighth, inverted, lands in the exponent and turns 128 into 256.
      constexpr uint32_t kSevenBits = Planes::pair_mask(Format<T>::kFractionBits);
      constexpr uint32_t kEighthBit = Planes::pair_mask(kBits) & ~kSevenBits;
      pairs[p] = Format<T>::subtract(mask_into(low, kSevenBits, Format<T>::kBiasBits),
                                     (~low & kEighthBit) | Format<T>::kBiasBits);
    } else {
      pairs[p] = mask_into(low, Planes::pair_mask(kPlanes.low) << lift, Format<T>::kBiasBits);
    }
    if constexpr (kPlanes.high != 0) {
      const uint32_t high = words[Planes::words(kPlanes.low) + p * kPlanes.high / 16];
      const int shift = p * kPlanes.high % 16 - kPlanes.low - lift;
      pairs[p] = mask_into(shift >= 0 ? high >> shift : high << -shift,
                           Planes::pair_mask(kPlanes.high) << (kPlanes.low + lift), pairs[p]);
    }
  }
}

// A zero point is `base` plus a stored field of `bits`: 4, 8, or 0 if all are the same.
struct ZeroFields {
  int bits;
  int base;
  uint32_t byte_mask = ((1U << bits) - 1) * 0x01010101;  // A field's bits in each byte of a word.
};

// Tiles of one width and one group size. Only EXL2 has several runs.
struct TileRun {
  int bits;
  int grid_steps;  // The steps that share a grid: 1, 2, or whole tiles.
  int grid_chunks;
  int tile_grid_chunks;  // Of a tile that brings grids.
  ZeroFields zeros;
  int first_tile;
  int end_tile;
  int first_chunk;  // In a column of tiles. The run's grids follow its codes.
  // Of the layer's stored rows.
  int first_row;
  int rows;
  int group_size;

  [[nodiscard]] __host__ __device__ int tiles() const { return end_tile - first_tile; }
  [[nodiscard]] __host__ __device__ int tile_chunks() const { return kChunksPerBit * bits; }
  [[nodiscard]] __host__ __device__ int first_grid_chunk() const { return first_chunk + tiles() * tile_chunks(); }
  [[nodiscard]] __host__ __device__ int tiles_per_grid() const { return (grid_steps + kTileSteps - 1) / kTileSteps; }
  [[nodiscard]] __host__ __device__ int grids() const { return (tiles() * kTileSteps + grid_steps - 1) / grid_steps; }
};

// Each column of tiles is contiguous, so a block reads unbroken streams.
struct TileLayout {
  static constexpr int kMaxRuns = 8;

  TileRun runs[kMaxRuns];
  int run_count;
  int tiles;  // In a column.
  int column_chunks;
  int largest_tile_chunks;  // With its grids.
  int columns;
  bool natural_rows;  // Padded row i is input channel i, or lies past the last.

  [[nodiscard]] __host__ __device__ int padded_rows() const { return tiles * kTileDepth; }
  [[nodiscard]] __host__ __device__ int tile_columns() const { return (columns + kTileWidth - 1) / kTileWidth; }
};

}  // namespace kernels
