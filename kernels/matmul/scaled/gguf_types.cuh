// Where the blocks of GGUF's weight types keep their fields (docs/formats/gguf.md).
#pragma once

#include <bit>

#include "kernels/matmul/scaled/gguf_warp.cuh"

namespace kernels {

// Fields of 1, 2, 4 or 8 bits. The first `span` of them are the lowest bits of as many bytes, the next `span` the bits
// above those, and so on. When these bytes are full, the next `span` bytes follow.
class GgufPlane {
 public:
  constexpr GgufPlane() = default;  // All its fields are 0.
  constexpr GgufPlane(int first_byte, int bits, unsigned span)
      : first_byte_(first_byte), bits_(bits), span_shift_(std::countr_zero(span)) {}

  [[nodiscard]] __host__ __device__ constexpr int bits() const { return bits_; }

  [[nodiscard]] __device__ uint32_t field(const uint8_t* block, int i) const {
    const int bit = (i >> span_shift_) * bits_;  // Counted along the bytes that have this place in their spans.
    const int place = i & ((1 << span_shift_) - 1);
    const uint32_t byte = block[first_byte_ + ((bit >> 3) << span_shift_) + place];
    return (byte >> (bit & 7)) & ((1U << bits_) - 1);
  }

 private:
  int first_byte_ = 0;
  int bits_ = 0;
  int span_shift_ = 0;
};

// Fields whose high bits, if any, lie apart from the low ones.
struct GgufFields {
  GgufPlane low;
  GgufPlane high;

  [[nodiscard]] __host__ __device__ constexpr int bits() const { return low.bits() + high.bits(); }
  [[nodiscard]] __device__ uint32_t at(const uint8_t* block, int i) const {
    return low.field(block, i) | (high.field(block, i) << low.bits());
  }
};

constexpr int kNoField = -1;

struct GgufWeightType {
  const char* name;
  int block_bytes;
  GgufCodes code_kind;
  GgufScales scale_kind;
  GgufFields codes;
  int zero_point;
  // The rest is for superblocks. The types without them start with their scale, and then their offset.
  int d_at = kNoField;
  int dmin_at = kNoField;
  GgufFields factors{};  // Of d, for each group. Q4_K and Q5_K have a packing of their own.
  int factor_zero = 0;

  [[nodiscard]] __host__ __device__ bool has_superblocks() const { return d_at != kNoField; }

  [[nodiscard]] int group_channels() const {
    const bool is_short = scale_kind == GgufScales::kShortByte || scale_kind == GgufScales::kShortNibbles;
    return is_short ? kStepRows : kGgufBlockChannels;
  }

  // Of a group, in a tile's scales.
  [[nodiscard]] int field_bytes() const {
    if (scale_kind == GgufScales::kHalfWithOffset) return 4;
    return scale_kind == GgufScales::kHalf || scale_kind == GgufScales::kBytesWithOffset ? 2 : 1;
  }
};

inline GgufWeightType gguf_weight_type(std::string_view name) {
  using C = GgufCodes;
  using S = GgufScales;
  // Each plane is {first byte, bits, span}.
  // clang-format off
  static constexpr GgufWeightType kTypes[] = {
    // name   bytes  codes         scales               low plane     high plane   zero   d    dmin      factors
    {"q4_0",   18,  C::kFourBits,  S::kHalf,            {{2, 4, 16}},                  8},
    {"q4_1",   20,  C::kFourBits,  S::kHalfWithOffset,  {{4, 4, 16}},                  0},
    {"q5_0",   22,  C::kFiveBits,  S::kHalf,            {{6, 4, 16},  {2, 1, 1}},     16},
    {"q5_1",   24,  C::kFiveBits,  S::kHalfWithOffset,  {{8, 4, 16},  {4, 1, 1}},      0},
    {"q8_0",   34,  C::kEightBits, S::kHalf,            {{2, 8, 1}},                 128},
    {"iq4_nl", 18,  C::kNonLinear, S::kHalf,            {{2, 4, 16}},                  0},
    {"mxfp4",  17,  C::kFp4,       S::kExponent,        {{1, 4, 16}},                  0},
    {"q2_k",   84,  C::kTwoBits,   S::kShortNibbles,    {{16, 2, 32}},                 0,  80,  82,       {{0, 8, 1}}},
    {"q3_k",   110, C::kThreeBits, S::kShortByte,       {{32, 2, 32}, {0, 1, 32}},     4,  108, kNoField, {{96, 4, 8}, {104, 2, 4}}, 32},
    {"q4_k",   144, C::kFourBits,  S::kBytesWithOffset, {{16, 4, 32}},                 0,  0,   2},
    {"q5_k",   176, C::kFiveBits,  S::kBytesWithOffset, {{48, 4, 32}, {16, 1, 32}},    0,  0,   2},
    {"q6_k",   210, C::kSixBits,   S::kShortByte,       {{0, 4, 64},  {128, 2, 32}},  32,  208, kNoField, {{192, 8, 1}}},
    {"iq4_xs", 136, C::kNonLinear, S::kByte,            {{8, 4, 16}},                  0,  0,   kNoField, {{4, 4, 1}, {2, 2, 1}}, 32}};
  // clang-format on
  for (const GgufWeightType& type : kTypes) {
    if (name == type.name) return type;
  }
  throw qc::Refusal("no decoder for the weight type " + std::string(name));
}

// Q4_K and Q5_K keep eight factors of d and eight of dmin, each of 6 bits, in the 12 bytes after those two. This
// returns a group's two as bytes.
__device__ inline uint32_t six_bit_factors(const uint8_t* block, int group) {
  const uint8_t* packed = block + 2 * sizeof(half) + group % 4;
  const uint32_t first_four = packed[0] | (packed[4] << 8);
  constexpr uint32_t kSixBits = 0x3f3f;
  if (group < 4) return first_four & kSixBits;
  // The last four have their low bits in two nibbles, and their high bits above the first four.
  const uint32_t low_bits = (packed[8] % 16) | (packed[8] / 16 << 8);
  return low_bits | ((first_four & ~kSixBits) >> 2);
}

}  // namespace kernels
