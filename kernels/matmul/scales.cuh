// A scale row is the scales and zero points of one group, for the 128 columns of a tile. It is stored in about as few
// bytes as a checkpoint has for them, since a product with few rows takes as long as its bytes do.
//
// A Kind of layer tells the pipeline what its tiles and scale rows hold:
//
//   kWidthSet, kNarrowest, kWidest   the widths that its codes can have
//   kWholeQuads                      n is a multiple of 4
//   kOneRun                          all rows have one width and one group size
//   kHasZeros                        zero points are subtracted from the decoded codes
//   kHasTable                        codes index a table, and the Reader decodes them (table.cuh)
//   bytes(zeros)                     the size of a scale row
//   write(...)                       stores eight columns of a scale row, in `prepare`
//   Reader<T>                        loads a lane's four columns of one from shared memory, in `run`
#pragma once

#include <algorithm>

#include "kernels/matmul/tiles.cuh"

namespace kernels {

constexpr int kScaleOctet = 2 * kQuad;
constexpr int kLargestScaleRowBytes = kTileWidth * sizeof(float);

struct ScaleAndZero {
  float scale = 0;
  int zero = 0;
};
using OctetScales = ScaleAndZero[kScaleOctet];

// The scales and zero points of a lane's four columns. Those of odd columns make up for odd_lift.
struct LaneScales {
  Quad<float> scales;
  Quad<uint32_t> zeros;  // Each twice over, as a pair of T with the bias that decoded codes have.
};

// Fields of 8 or 4 bits, laid out so that a lane finds those of its columns in the four bytes of a word. Two quads of
// nibbles share a word.
class ByteFields {
 public:
  __host__ __device__ static constexpr int bytes(int bits) { return kTileWidth * bits / 8; }

  __device__ static void write(uint32_t* words, int octet, int bits, const OctetScales& columns, int base) {
    uint32_t quads[2] = {};
#pragma unroll
    for (int i = 0; i < kScaleOctet; ++i) {
      const uint32_t field = (columns[i].zero - base) & ((1U << bits) - 1);
      quads[i / kQuad] |= field << (i % kQuad * 8);
    }
    if (bits == 4) words[octet] = quads[0] | (quads[1] << 4);
    if (bits == 8) store_whole(words + 2 * octet, uint2{quads[0], quads[1]});
  }

  // Without fields it reads the scale row's first word, and keeps nothing of it. The quad's `skipped` columns are left
  // out.
  __device__ ByteFields(int first_byte, ZeroFields fields, int quad, int skipped = 0)
      : offset_(fields.bits == 0 ? 0 : first_byte + quad * fields.bits / 8 * kWordBytes),
        shift_(quad * fields.bits % 8 + skipped * 8),
        mask_(fields.byte_mask) {}

  [[nodiscard]] __device__ Quad<uint32_t> read(uint32_t scale_row) const {
    const uint32_t word = (load_shared<uint32_t>(scale_row + offset_) >> shift_) & mask_;
    return {word & UINT8_MAX, (word >> 8) & UINT8_MAX, (word >> 16) & UINT8_MAX, word >> 24};
  }

 private:
  int offset_;
  int shift_;
  uint32_t mask_;
};

// Turns stored scales and zero fields into LaneScales, to match what decode_pairs makes of the codes.
template <class T, int kWidest>
class ScaleLifter {
 public:
  __device__ explicit ScaleLifter(const TileRun& run)
      : lift_(odd_lift<T>(run.bits)),
        drop_(1 / static_cast<float>(1 << lift_)),
        bias_(code_bias<T>(run.bits)),
        base_(run.zeros.base) {}

  __device__ LaneScales operator()(const Quad<float>& scales, const Quad<uint32_t>& fields) const {
    constexpr uint32_t kInBothHalves = 0x00010001;
    LaneScales lane;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int lift = i % 2 * lift_;
      lane.scales[i] = i % 2 == 0 ? scales[i] : scales[i] * drop_;
      // A zero point that fits the fraction is added to the bias's bits, as a code is.
      if constexpr (kWidest <= Format<T>::kFractionBits) {
        const uint32_t lifted_fields = fields[i] * (kInBothHalves << lift);
        const uint32_t biased_bases = Format<T>::kBiasBits + ((base_ * kInBothHalves) << lift);
        lane.zeros[i] = lifted_fields + biased_bases;
      } else {
        const int zero = static_cast<int>(fields[i]) + base_;
        lane.zeros[i] = Format<T>::bits(static_cast<float>(bias_ + (zero << lift))) * kInBothHalves;
      }
    }
    return lane;
  }

 private:
  int lift_;
  float drop_;  // 2^-lift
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
  static constexpr bool kHasTable = false;
  static constexpr int kScaleBytes = kTileWidth * sizeof(half);

  static constexpr int bytes(ZeroFields zeros) { return kScaleBytes + ByteFields::bytes(zeros.bits); }

  __device__ static void write(uint32_t* scale_row, int octet, ZeroFields zeros, const OctetScales& columns) {
    Vector<uint16_t, kScaleOctet> scales;
#pragma unroll
    for (int i = 0; i < kScaleOctet; ++i) scales[i] = Format<half>::bits(columns[i].scale);
    store_whole(reinterpret_cast<uint4*>(scale_row) + octet, scales);
    ByteFields::write(scale_row + kScaleBytes / kWordBytes, octet, zeros.bits, columns, zeros.base);
  }

  template <class T>
  struct Reader {
    int quad;
    ByteFields zeros;
    ScaleLifter<T, Widths<kWidths...>::kWidest> lifted;

    __device__ Reader(const TileRun& run, int own_quad)
        : quad(own_quad), zeros(kScaleBytes, run.zeros, quad), lifted(run) {}

    __device__ LaneScales operator()(uint32_t scale_row) const {
      const auto stored = load_shared<Quad<uint16_t>>(scale_row + quad * sizeof(Quad<uint16_t>));
      Quad<float> scales;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) scales[i] = __half2float(__ushort_as_half(stored[i]));
      return lifted(scales, zeros.read(scale_row));
    }
  };
};

struct FloatScaleReader {
  int quad;

  __device__ FloatScaleReader(const TileRun& /*run*/, int own_quad) : quad(own_quad) {}
  __device__ LaneScales operator()(uint32_t scale_row) const {
    return {load_shared<Quad<float>>(scale_row + quad * sizeof(Quad<float>))};
  }
};

// fp32 scales, and no zero points.
template <int kBits>
struct FloatScales : Widths<kBits> {
  static constexpr bool kWholeQuads = false;
  static constexpr bool kOneRun = true;
  static constexpr bool kHasZeros = false;
  static constexpr bool kHasTable = false;

  static constexpr int bytes(ZeroFields /*zeros*/) { return kLargestScaleRowBytes; }

  __device__ static void write(uint32_t* scale_row, int octet, ZeroFields /*zeros*/, const OctetScales& columns) {
#pragma unroll
    for (int i = 0; i < kScaleOctet; ++i) scale_row[octet * kScaleOctet + i] = __float_as_uint(columns[i].scale);
  }

  template <class T>
  using Reader = FloatScaleReader;
};

// int8 codes are stored plus 128, which only bf16's decoding takes off again.
using SignedBytes = FloatScales<8>;
static_assert(code_bias<nv_bfloat16>(8) == INT8_MIN);

}  // namespace kernels
