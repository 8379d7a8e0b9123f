// GGUF's weights: scale * value + offset, in groups of 16 or 32 channels. The 13 types combine a few kinds of codes
// with a few kinds of scales. One kernel chooses among them for each tile, with branches that all its threads take
// alike; a kernel for each type would take several times as long to compile.
#pragma once

#include "kernels/matmul/scaled/fragments.cuh"
#include "kernels/matmul/table.cuh"

namespace kernels {

constexpr int kGgufBlockChannels = 32;  // Also those of Q8_1.
constexpr int kSuperblockChannels = 256;
constexpr int kSuperblockTiles = kSuperblockChannels / kTileDepth;

// The number of an integer kind is its width. Its value is the code less a zero point.
enum class GgufCodes : uint8_t {
  kFp4,
  kNonLinear,
  kTwoBits,
  kThreeBits,
  kFourBits,
  kFiveBits,
  kSixBits,
  kEightBits = 8
};

// What a tile's scales hold for each group of a column. d and dmin belong to the superblock, and are kept apart.
enum class GgufScales : uint8_t {
  kHalf,             // The scale in fp16, for 32 channels.
  kHalfWithOffset,   // The scale and the offset in fp16.
  kExponent,         // A byte e: the scale is 2^(e - 128).
  kByte,             // A signed byte a: the scale is a d.
  kBytesWithOffset,  // Two bytes a and b: the scale is a d, and the offset is -b dmin.
  kShortByte,        // As kByte, for 16 channels.
  kShortNibbles,     // As kBytesWithOffset, in the nibbles of a byte, for 16 channels.
};

struct GgufArguments {
  GgufCodes codes;
  GgufScales scales;
  int zero_point;
  // fp16 [superblocks, n padded to whole tiles]. Without data if the type has none.
  View<const uint16_t> d;
  View<const uint16_t> dmin;
};

// The d and dmin of this thread's column. They are loaded a superblock ahead, so that nothing waits for them.
class SuperblockScales {
 public:
  __device__ SuperblockScales(const GgufArguments& layer, const BlockPlace& place)
      : layer_(&layer), due_(place.first_tile), end_tile_(place.end_tile) {
    if (layer.d.data != nullptr) load_due();
  }

  __device__ void advance_to(int tile) {
    if (layer_->d.data == nullptr || tile != due_) return;
    d_ = cast::half_from_bits(next_d_);
    dmin_ = cast::half_from_bits(next_dmin_);
    due_ = (tile / kSuperblockTiles + 1) * kSuperblockTiles;
    if (due_ < end_tile_) load_due();
  }

  [[nodiscard]] __device__ float scale(int factor) const { return d_ * static_cast<float>(factor); }
  [[nodiscard]] __device__ float offset(int factor) const { return -dmin_ * static_cast<float>(factor); }

 private:
  __device__ void load_due() {
    const unsigned column = blockIdx.x * kTileWidth + threadIdx.x;
    next_d_ = layer_->d(due_ / kSuperblockTiles, column);
    if (layer_->dmin.data != nullptr) next_dmin_ = layer_->dmin(due_ / kSuperblockTiles, column);
  }

  const GgufArguments* layer_;
  int due_;  // The first tile that the loaded scales are for.
  int end_tile_;
  uint16_t next_d_ = 0;
  uint16_t next_dmin_ = 0;
  float d_ = 0;
  float dmin_ = 0;
};

// Turns a tile's codes into their values. Each kind first gives a multiple of the value plus a constant, and one exact
// multiply-add then takes both off.
template <class T>
class GgufValues {
 public:
  __device__ explicit GgufValues(const GgufArguments& layer) : kind_(layer.codes) {
    const auto bits = static_cast<int>(kind_);
    const bool is_integer = kind_ >= GgufCodes::kTwoBits;
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int lift = is_integer ? odd * odd_lift<T>(bits) : 0;
      const int excess = is_integer ? (code_bias<T>(bits) >> lift) + layer.zero_point : 0;
      // GGUF's MXFP4 has twice e2m1's values, and half its scales.
      constexpr int kDoubledFp4 = bias_of_exponent(kExponentBitsOf<T>) - bias_of_exponent(kFp4ExponentBits) + 1;
      factors_[odd] = power_pair<T>(kind_ == GgufCodes::kFp4 ? kDoubledFp4 : -lift);
      addends_[odd] = in_both_halves(Format<T>::bits(static_cast<float>(-excess)));
    }
  }

  __device__ void decode_tile(uint32_t tile, uint32_t (&pairs)[kLanePairs]) const {
    constexpr CodeTable kNonLinearValues{{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
    switch (kind_) {
      case GgufCodes::kFp4:
        NarrowPairs<T, 4>(kFp4ExponentBits).place_tile(tile, pairs);
        break;
      case GgufCodes::kNonLinear:
        RegisterTable<T>(kNonLinearValues).decode(tile, pairs);
        break;
      case GgufCodes::kTwoBits:
        decode_pairs<T, 2>(tile, pairs);
        break;
      case GgufCodes::kThreeBits:
        decode_pairs<T, 3>(tile, pairs);
        break;
      case GgufCodes::kFourBits:
        decode_pairs<T, 4>(tile, pairs);
        break;
      case GgufCodes::kFiveBits:
        decode_pairs<T, 5>(tile, pairs);
        break;
      case GgufCodes::kSixBits:
        decode_pairs<T, 6>(tile, pairs);
        break;
      default:
        decode_pairs<T, 8>(tile, pairs);
    }
#pragma unroll
    for (int p = 0; p < kLanePairs; ++p) pairs[p] = multiply_add_pairs<T>(pairs[p], factors_[p % 2], addends_[p % 2]);
  }

 private:
  GgufCodes kind_;
  uint32_t factors_[2]{};  // For even and odd pairs.
  uint32_t addends_[2]{};
};

// With kQuantized, x holds the codes of Q8_1 as T, and its group scales are their d.
template <class T, bool kQuantized, int kRows>
class GgufWarp : public ScaledWarp<kRows, 2, 3, 4, 5, 6, 8> {
 public:
  using Layer = GgufArguments;
  static constexpr int kGroupChannels = kQuantized ? kGgufBlockChannels : 0;

  __device__ GgufWarp(const Layer& layer, const BlockPlace& place)
      : kind_(layer.scales), rows_(place.rows), superblock_(layer, place), values_(layer) {}

  __device__ void multiply(const StagedTile& tile) {
    superblock_.advance_to(tile.index);
    decode_scales(tile);
    __syncwarp();
    uint32_t pairs[kLanePairs];
    values_.decode_tile(tile.codes, pairs);
    if (kind_ >= GgufScales::kShortByte) {
      multiply_groups<T, GgufWarp, 4>(tile, rows_, pairs, sums_);
      if (kind_ == GgufScales::kShortNibbles) add_group_offsets<T, GgufWarp, 4>(tile, rows_, sums_);
    } else {
      multiply_groups<T, GgufWarp, 2>(tile, rows_, pairs, sums_);
      if (kind_ == GgufScales::kHalfWithOffset || kind_ == GgufScales::kBytesWithOffset)
        add_group_offsets<T, GgufWarp, 2>(tile, rows_, sums_);
    }
  }

  __device__ const FragmentSums<kRows>& finish() const { return sums_; }

 private:
  // Calls decode(group, field) for each of this column's fields.
  template <class Field, int kGroups, class Decode>
  __device__ static void for_each_field(const StagedTile& tile, Decode decode) {
    const auto fields = load_own_scales<Vector<Field, kGroups>>(tile);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) decode(group, fields[group]);
  }

  __device__ static void put_with_offset(int group, float scale, float offset) {
    GroupExchange::put(group, scale);
    GroupExchange::put(kFirstOffsetSlot + group, offset);
  }

  __device__ void decode_scales(const StagedTile& tile) const {
    const auto put_multiple = [&](int group, int factor) { GroupExchange::put(group, superblock_.scale(factor)); };
    const auto put_multiples = [&](int group, int scale_factor, int offset_factor) {
      put_with_offset(group, superblock_.scale(scale_factor), superblock_.offset(offset_factor));
    };
    switch (kind_) {
      case GgufScales::kHalf:
        return for_each_field<uint16_t, 2>(
            tile, [](int group, uint32_t d) { GroupExchange::put(group, cast::half_from_bits(d)); });
      case GgufScales::kHalfWithOffset:
        return for_each_field<uint32_t, 2>(tile, [](int group, uint32_t pair) {
          put_with_offset(group, cast::half_from_bits(pair), cast::half_from_bits(pair >> kValueBits));
        });
      case GgufScales::kExponent:
        // Here 255 is a number like the others.
        return for_each_field<uint8_t, 2>(tile, [](int group, uint32_t exponent) {
          GroupExchange::put(group, exponent == 0 ? 0x1p-128F : cast::e8m0_value(exponent - 1));
        });
      case GgufScales::kByte:
        return for_each_field<int8_t, 2>(tile, put_multiple);
      case GgufScales::kBytesWithOffset:
        return for_each_field<uint16_t, 2>(
            tile, [&](int group, int bytes) { put_multiples(group, bytes & UINT8_MAX, bytes >> 8); });
      case GgufScales::kShortByte:
        return for_each_field<int8_t, 4>(tile, put_multiple);
      default:
        return for_each_field<uint8_t, 4>(tile,
                                          [&](int group, int byte) { put_multiples(group, byte % 16, byte / 16); });
    }
  }

  GgufScales kind_;
  int rows_;
  SuperblockScales superblock_;
  GgufValues<T> values_;
  FragmentSums<kRows> sums_{};
};

}  // namespace kernels
