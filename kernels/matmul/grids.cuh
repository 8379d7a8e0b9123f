// How the scales and zero points of 128 columns are stored: in about as few bytes as a checkpoint has for them, since a
// product with few rows takes as long as its bytes do.
//
// A kind of layer has the widths that its codes can have, and says whether its columns come in fours and whether it has
// one run. For its grids it has bytes(zeros), write() for eight columns, and a Reader for a lane's four.
#pragma once

#include <algorithm>

#include "kernels/matmul/tiles.cuh"

namespace kernels {

constexpr int kGridOctet = 2 * kQuad;
constexpr int kLargestGridBytes = kTileWidth * sizeof(float);

struct ColumnGrid {
  float scale = 0;
  int zero = 0;
};
using OctetGrids = ColumnGrid[kGridOctet];

// What a lane needs for its columns. The odd ones' are lifted like their codes.
struct LaneGrid {
  Quad<float> scales;
  Quad<uint32_t> zeros;  // Pairs.
};

// Fields of 8 or 4 bits, laid out so that a lane finds those of its columns in the four bytes of a word. Two quads of
// nibbles share a word.
class ByteFields {
 public:
  __host__ __device__ static constexpr int bytes(int bits) { return kTileWidth * bits / 8; }

  __device__ static void write(uint32_t* words, int octet, int bits, const OctetGrids& grids, int base) {
    uint32_t quads[2] = {};
#pragma unroll
    for (int i = 0; i < kGridOctet; ++i)
      quads[i / kQuad] |= ((grids[i].zero - base) & ((1U << bits) - 1)) << (i % kQuad * 8);
    if (bits == 4) words[octet] = quads[0] | (quads[1] << 4);
    if (bits == 8) store_whole(words + 2 * octet, uint2{quads[0], quads[1]});
  }

  // Without fields it reads the grid's first word, and keeps nothing of it.
  __device__ ByteFields(int first_byte, ZeroFields fields, int quad)
      : offset_(fields.bits == 0 ? 0 : first_byte + quad * fields.bits / 8 * kWordBytes),
        shift_(quad * fields.bits % 8),
        mask_(fields.byte_mask) {}

  [[nodiscard]] __device__ Quad<uint32_t> read(uint32_t grid) const {
    const uint32_t word = (load_shared<uint32_t>(grid + offset_) >> shift_) & mask_;
    return {word & UINT8_MAX, (word >> 8) & UINT8_MAX, (word >> 16) & UINT8_MAX, word >> 24};
  }

 private:
  int offset_;
  int shift_;
  uint32_t mask_;
};

// Makes a lane's grid of its columns' scales and zero fields.
template <class T, int kWidest>
class GridLifter {
 public:
  __device__ explicit GridLifter(const TileRun& run)
      : lift_(odd_lift<T>(run.bits)),
        drop_(1 / static_cast<float>(1 << lift_)),
        bias_(code_bias<T>(run.bits)),
        base_(run.zeros.base) {}

  __device__ LaneGrid operator()(const Quad<float>& scales, const Quad<uint32_t>& fields) const {
    constexpr uint32_t kInBothHalves = 0x00010001;
    LaneGrid grid;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int lift = i % 2 * lift_;
      grid.scales[i] = i % 2 == 0 ? scales[i] : scales[i] * drop_;
      // A zero point that fits the fraction is added to the bias's bits, as a code is.
      if constexpr (kWidest <= Format<T>::kFractionBits) {
        grid.zeros[i] =
            fields[i] * (kInBothHalves << lift) + (Format<T>::kBiasBits + ((base_ * kInBothHalves) << lift));
      } else {
        grid.zeros[i] = Format<T>::bits(static_cast<float>(bias_ + ((static_cast<int>(fields[i]) + base_) << lift))) *
                        kInBothHalves;
      }
    }
    return grid;
  }

 private:
  int lift_;
  float drop_;
  int bias_;
  int base_;
};

template <int... kWidths>
struct Widths {
  static constexpr unsigned kWidthSet = ((1U << kWidths) | ...);
  static constexpr int kNarrowest = std::min({kWidths...});
  static constexpr int kWidest = std::max({kWidths...});
};

// fp16 scales, then the zero fields.
template <int... kWidths>
struct HalfScales : Widths<kWidths...> {
  static constexpr bool kWholeQuads = true;
  static constexpr bool kOneRun = true;
  static constexpr bool kHasZeros = true;
  static constexpr int kScaleBytes = kTileWidth * sizeof(half);

  static constexpr int bytes(ZeroFields zeros) { return kScaleBytes + ByteFields::bytes(zeros.bits); }

  __device__ static void write(uint32_t* grid, int octet, ZeroFields zeros, const OctetGrids& grids) {
    Vector<uint16_t, kGridOctet> scales;
#pragma unroll
    for (int i = 0; i < kGridOctet; ++i) scales[i] = Format<half>::bits(grids[i].scale);
    store_whole(reinterpret_cast<uint4*>(grid) + octet, scales);
    ByteFields::write(grid + kScaleBytes / kWordBytes, octet, zeros.bits, grids, zeros.base);
  }

  template <class T>
  struct Reader {
    int quad;
    ByteFields zeros;
    GridLifter<T, Widths<kWidths...>::kWidest> lifted;

    __device__ Reader(const TileRun& run, int own_quad)
        : quad(own_quad), zeros(kScaleBytes, run.zeros, quad), lifted(run) {}

    __device__ LaneGrid operator()(uint32_t grid) const {
      const auto stored = load_shared<Quad<uint16_t>>(grid + quad * sizeof(Quad<uint16_t>));
      Quad<float> scales;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) scales[i] = __half2float(__ushort_as_half(stored[i]));
      return lifted(scales, zeros.read(grid));
    }
  };
};

// For int8 with bf16 activations. Codes are stored plus 128, which decoding takes off again.
struct FloatScales : Widths<8> {
  static constexpr bool kWholeQuads = false;
  static constexpr bool kOneRun = true;
  static constexpr bool kHasZeros = false;

  static constexpr int bytes(ZeroFields /*zeros*/) { return kLargestGridBytes; }

  __device__ static void write(uint32_t* grid, int octet, ZeroFields /*zeros*/, const OctetGrids& grids) {
#pragma unroll
    for (int i = 0; i < kGridOctet; ++i) grid[octet * kGridOctet + i] = __float_as_uint(grids[i].scale);
  }

  template <class T>
  struct Reader {
    static_assert(code_bias<T>(8) == -128);
    int quad;

    __device__ Reader(const TileRun& /*run*/, int own_quad) : quad(own_quad) {}
    __device__ LaneGrid operator()(uint32_t grid) const {
      return {load_shared<Quad<float>>(grid + quad * sizeof(Quad<float>))};
    }
  };
};

}  // namespace kernels
