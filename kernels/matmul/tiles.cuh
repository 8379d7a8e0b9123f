// The layout that `prepare` repacks every format into, and how registers decode it.
//
// The weights are the tensor core's 16 x 16 operand and the activations its 16 x 8 one, so one row of activations
// wastes seven eighths of an instruction and not fifteen sixteenths. Rows are sorted by group, and each group is padded
// to whole steps of 16. A tile is 64 rows of 128 columns, stored as one run of bytes: the codes, then the grids.
// Lane 4g + t of warp w holds columns 32w + 4g to 32w + 4g + 3, and of each step rows 2t, 2t + 1, 2t + 8 and 2t + 9.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/matmul/tensor_ops.cuh"

namespace kernels {

constexpr int kStepRows = 16;
constexpr int kTileSteps = 4;
constexpr int kTileDepth = kStepRows * kTileSteps;
constexpr int kTileWarps = 4;
constexpr int kTileThreads = kTileWarps * kWarpSize;
constexpr int kWarpColumns = 32;
constexpr int kTileWidth = kTileWarps * kWarpColumns;
constexpr int kGridBytes = kTileWidth * sizeof(uint32_t);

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

// Words are stored in twos, all lanes' first two and then their next, so that warps read without bank conflicts.
__device__ constexpr int word_position(int word, int thread) {
  return (word / 2 * kTileThreads + thread) * 2 + word % 2;
}

// What decoding adds to each code, and so what the stored zero points have added to them.
template <class T>
__device__ constexpr int code_bias(int bits) {
  return bits <= Format<T>::kFractionBits ? Format<T>::kBias : -Format<T>::kBias;
}

template <class T, int kBits>
__device__ void decode_pairs(const uint32_t* tile, uint32_t (&pairs)[kLanePairs]) {
  constexpr Planes kPlanes(kBits);
  uint32_t words[Planes::words(kBits)];
#pragma unroll
  for (int i = 0; i < Planes::words(kBits); i += 2) {
    const uint2 two = *reinterpret_cast<const uint2*>(tile + word_position(i, static_cast<int>(threadIdx.x)));
    words[i] = two.x;
    words[i + 1] = two.y;
  }
#pragma unroll
  for (int p = 0; p < kLanePairs; ++p) {
    const uint32_t low = words[p * kPlanes.low / 16] >> (p * kPlanes.low % 16);
    if constexpr (kBits > Format<T>::kFractionBits) {
      // bf16 holds seven bits. The eighth, inverted, lands in the exponent and turns 128 into 256.
      constexpr uint32_t kSevenBits = Planes::pair_mask(Format<T>::kFractionBits);
      constexpr uint32_t kEighthBit = Planes::pair_mask(kBits) & ~kSevenBits;
      pairs[p] = Format<T>::subtract(mask_into(low, kSevenBits, Format<T>::kBiasBits),
                                     (~low & kEighthBit) | Format<T>::kBiasBits);
    } else {
      pairs[p] = mask_into(low, Planes::pair_mask(kPlanes.low), Format<T>::kBiasBits);
    }
    if constexpr (kPlanes.high != 0) {
      const uint32_t high = words[Planes::words(kPlanes.low) + p * kPlanes.high / 16];
      const int shift = p * kPlanes.high % 16 - kPlanes.low;
      pairs[p] = mask_into(shift >= 0 ? high >> shift : high << -shift, Planes::pair_mask(kPlanes.high) << kPlanes.low,
                           pairs[p]);
    }
  }
}

// A column's scale and zero point.
struct ColumnGrid {
  float scale = 0;
  int zero = 0;
};

// A kind of layer: the widths that it can have, whether its columns come in fours, and how a grid fits into one word.
template <int... kWidths>
struct HalfScales {
  static constexpr bool kWholeQuads = true;
  static constexpr unsigned kWidthSet = ((1U << kWidths) | ...);

  template <class T>
  __device__ static uint32_t pack(ColumnGrid grid, int bits) {
    return Format<half>::bits(grid.scale) |
           uint32_t{Format<T>::bits(static_cast<float>(grid.zero + code_bias<T>(bits)))} << 16;
  }
  __device__ static float scale(uint32_t word) { return __half2float(__ushort_as_half(word)); }
  template <class T>
  __device__ static uint32_t minus_zero(uint32_t pair, uint32_t word) {
    constexpr uint32_t kHighHalfTwice = 0x3232;
    return Format<T>::subtract(pair, __byte_perm(word, 0, kHighHalfTwice));
  }
};

// For int8 with bf16 activations. Codes are stored plus 128, which decoding takes off again.
struct FloatScales {
  static constexpr bool kWholeQuads = false;
  static constexpr unsigned kWidthSet = 1U << 8;

  template <class T>
  __device__ static uint32_t pack(ColumnGrid grid, int /*bits*/) {
    return __float_as_uint(grid.scale);
  }
  __device__ static float scale(uint32_t word) { return __uint_as_float(word); }
  template <class T>
  __device__ static uint32_t minus_zero(uint32_t pair, uint32_t /*word*/) {
    static_assert(code_bias<T>(8) == -128);
    return pair;
  }
};

// Tiles of one width and one group size. Only EXL2 has several runs.
struct TileRun {
  int bits;
  int grid_steps;  // 1, 2 or 4 steps share a grid.
  int first_tile;
  int end_tile;
  int first_chunk;  // In a column of tiles.
  // Of the layer's stored rows.
  int first_row;
  int rows;
  int group_size;

  [[nodiscard]] __host__ __device__ int code_bytes() const { return kTileDepth * kTileWidth / 8 * bits; }
  // 4 / grid_steps, without a division.
  [[nodiscard]] __host__ __device__ int grids() const { return kTileSteps >> (grid_steps >> 1); }
  [[nodiscard]] __host__ __device__ int tile_chunks() const {
    return (code_bytes() + grids() * kGridBytes) / kChunkBytes;
  }
  [[nodiscard]] __host__ __device__ int chunk_of(int tile) const {
    return first_chunk + (tile - first_tile) * tile_chunks();
  }
};

// Each column of tiles is contiguous, so a block reads one unbroken stream.
struct TileLayout {
  static constexpr int kMaxRuns = 8;

  TileRun runs[kMaxRuns];
  int run_count;
  int tiles;  // In a column.
  int column_chunks;
  int largest_tile_chunks;
  int columns;
  bool natural_rows;  // Padded row i is input channel i, or lies past the last.

  [[nodiscard]] __host__ __device__ int padded_rows() const { return tiles * kTileDepth; }
  [[nodiscard]] __host__ __device__ int tile_columns() const { return (columns + kTileWidth - 1) / kTileWidth; }
};

}  // namespace kernels
