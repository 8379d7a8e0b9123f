// The layout that `prepare` repacks every format into, and how registers decode it.
//
// W is [k, n]: a row is an input channel, and a column an output. Rows are sorted by group, and each group is padded to
// whole steps of 16 rows, the depth of one mma. So no mma mixes two scales. A tile is the codes of 4 steps of 128
// columns, and each warp of a block takes a quarter of it:
//
//            0          32         64         96        128
//            +----------+----------+----------+----------+
//   step 0   |          |          |          |          |  16 rows
//   step 1   |  warp 0  |  warp 1  |  warp 2  |  warp 3  |
//   step 2   |          |          |          |          |
//   step 3   |          |          |          |          |
//            +----------+----------+----------+----------+
//
// mma.m16n8k16 fixes which lane holds which element of its operands (PTX manual, "Matrix Fragments for mma.m16n8k16").
// Within one step of one warp, the lanes hold:
//
//                      columns 0-3   4-7   8-11  ...  28-31
//   rows 0, 1,  8,  9          0      4      8          28
//   rows 2, 3, 10, 11          1      5      9          29
//   rows 4, 5, 12, 13          2      6     10          30
//   rows 6, 7, 14, 15          3      7     11          31
//
// A lane's four columns are adjacent, so it reads their scales and writes their results in one access each. Its 64
// codes of a tile are stored in the order in which the mmas take them, so no code ever moves between lanes.
//
// The weights are the tensor core's 16 x 16 operand and the activations its 16 x 8 one, so one row of activations
// wastes seven eighths of an instruction and not fifteen sixteenths.
//
// In memory, each column of tiles is contiguous. A run is a range of rows with one code width and one group size:
//
//   | run 0: tile 0, tile 1, ... | its scale rows (scales.cuh) | run 1: tiles | its scale rows | ...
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
// A tile's codes take this many 16-byte chunks for each bit of their width.
constexpr int kChunksPerBit = kTileDepth * kTileWidth / 8 / kChunkBytes;

// A lane's 64 codes are 32 pairs: those of one fragment in all steps, and then those of the other.
constexpr int kFragments = 2;  // The 16 x 16 operands in a warp's step. Each has two of a lane's columns.
constexpr int kFragmentPairs = kTileSteps * kQuad;
constexpr int kLanePairs = kFragments * kFragmentPairs;

// The first of the four pairs that one instruction takes.
__device__ constexpr int first_pair(int step, int fragment) { return fragment * kFragmentPairs + step * kQuad; }

// Where one of a lane's pairs lies. A pair is two adjacent rows of one column, and fills one register of a fragment.
struct PairPlace {
  int row;     // The tile's row that has its first code.
  int column;  // Which of the lane's four columns.

  __device__ constexpr PairPlace(int pair, int lane)
      : row(pair % kFragmentPairs / kQuad * kStepRows + pair % kQuad / 2 * 8 + lane % 4 * 2),
        column(pair / kFragmentPairs * 2 + pair % 2) {}
};

// A code is split into a low and a high plane, each a power of two wide, so that no field crosses a word. A pair's
// codes are 16 bits apart: one shift and one mask put both into 16-bit floats. At 4 bits, a word holds pairs
// a to d as:
//
//   bit 31               16 15                0
//       | d1 | c1 | b1 | a1 | d0 | c0 | b0 | a0 |
struct Planes {
  int low;
  int high;

  __host__ __device__ constexpr explicit Planes(int bits)
      : low(bits >= 8 ? bits : bits / 4 * 2 + 2), high(bits - low) {}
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
// codes come out 2^lift times too large. Odd pairs belong to odd columns, whose scales make up for that.
template <class T>
__device__ constexpr int odd_lift(int bits) {
  return bits + Planes(bits).low <= Format<T>::kFractionBits ? Planes(bits).low : 0;
}

// What decoding adds to each code, and so what must be added to its zero point.
template <class T>
__device__ constexpr int code_bias(int bits) {
  return bits <= Format<T>::kFractionBits ? Format<T>::kBias : -Format<T>::kBias;
}

// Reads this lane's words from the tile at a shared address. Where codes have one plane, each fragment's are half of a
// tile, so half as many words are those of the fragment at that address.
template <int kBits, int kWords>
__device__ void load_lane_words(uint32_t tile, uint32_t (&words)[kWords], int thread = static_cast<int>(threadIdx.x)) {
  using Together = Vector<uint32_t, words_together(kBits)>;
#pragma unroll
  for (int first = 0; first < kWords; first += words_together(kBits)) {
    const auto loaded = load_shared<Together>(tile + word_position(first, thread, kBits) * kWordBytes);
#pragma unroll
    for (int i = 0; i < words_together(kBits); ++i) words[first + i] = loaded[i];
  }
}

// Decodes this lane's codes of the tile or fragment at a shared address, as pairs of T that are code_bias too large.
// Conversion instructions are slow, so a code is instead masked into the fraction of a constant whose last place is 1.
template <class T, int kBits, int kPairs>
__device__ void decode_pairs(uint32_t tile, uint32_t (&pairs)[kPairs], int thread = static_cast<int>(threadIdx.x)) {
  constexpr Planes kPlanes(kBits);
  uint32_t words[kPairs * kBits / 16];
  load_lane_words<kBits>(tile, words, thread);
#pragma unroll
  for (int p = 0; p < kPairs; ++p) {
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
  int bits;               // The width of a code.
  int scale_row_steps;    // How many steps share a scale row: 1, 2, or those of whole tiles.
  int scale_row_chunks;   // The size of one scale row.
  int tile_scale_chunks;  // The size of all scale rows that are loaded with one tile.
  ZeroFields zeros;
  int first_tile;
  int end_tile;
  int first_chunk;  // Where its codes start in a column of tiles. Its scale rows follow them.
                    // The rest describe the layer's stored rows, before padding.
  int first_row;
  int rows;
  int group_size;

  [[nodiscard]] __host__ __device__ int tiles() const { return end_tile - first_tile; }
  [[nodiscard]] __host__ __device__ int tile_chunks() const { return kChunksPerBit * bits; }
  [[nodiscard]] __host__ __device__ int first_scale_chunk() const { return first_chunk + tiles() * tile_chunks(); }
  [[nodiscard]] __host__ __device__ int tiles_per_scale_row() const {
    return (scale_row_steps + kTileSteps - 1) / kTileSteps;
  }
  [[nodiscard]] __host__ __device__ int scale_rows() const {
    return (tiles() * kTileSteps + scale_row_steps - 1) / scale_row_steps;
  }
};

// Each column of tiles is contiguous, so a block reads unbroken streams.
struct TileLayout {
  static constexpr int kMaxRuns = 8;

  TileRun runs[kMaxRuns];
  int run_count;
  int tiles;                // Down one column of tiles, through all runs.
  int column_chunks;        // The size of one column of tiles, with its scale rows.
  int largest_tile_chunks;  // The most that a stage must hold of codes and scale rows.
  int columns;              // n
  bool natural_rows;        // Padded row i is input channel i, or lies past the last.

  [[nodiscard]] __host__ __device__ int padded_rows() const { return tiles * kTileDepth; }
  [[nodiscard]] __host__ __device__ int tile_columns() const { return (columns + kTileWidth - 1) / kTileWidth; }
};

}  // namespace kernels
