// EXL3's weights in blocks of 128 x 128, which is the reach of its rotations (docs/formats/exl3.md, section 3).
#pragma once

#include "kernels/cpu/codebooks.hpp"
#include "kernels/cpu/codes.hpp"
#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {

constexpr int kRotatedValues = 128;
constexpr float kRotationScale = 0.088388347648F;  // One over the root of that.

using TrellisBlock = float[kRotatedValues][kRotatedValues];

inline void round_to_halves(float* run) {
  std::array<Half, kRotatedValues> halves;
  narrow(run, kRotatedValues, halves.data());
  widen(halves.data(), kRotatedValues, run);
}

class TrellisDecoder {
 public:
  TrellisDecoder(const qc::Call& call, int64_t columns)
      : codebook_(codebook_values(call)),
        trellis_(call.data<const uint32_t>("trellis")),
        bits_(static_cast<int>(call.integer("bits"))),
        tiles_across_(columns / kTrellisSide) {}

  void decode(int64_t first_row, int64_t first_column, TrellisBlock& block) const {
    for (int k = 0; k < kRotatedValues; k += kTrellisSide) {
      for (int n = 0; n < kRotatedValues; n += kTrellisSide) {
        const int64_t tile = (first_row + k) / kTrellisSide * tiles_across_ + (first_column + n) / kTrellisSide;
        decode_ring(trellis_ + tile * bits_ * kTrellisValues / kWordBits, &block[k][n]);
      }
    }
  }

 private:
  // Two states span at most 24 bits, and so two words.
  void decode_ring(const uint32_t* words, float* tile) const {
    const int count = bits_ * kTrellisValues / kWordBits;
    for (int t = 0; t < kTrellisValues; t += 2) {
      const int last_bit = (t + 2) * bits_ - 1;
      const int word = last_bit / kWordBits;
      const int earlier_word = (word == 0 ? count : word) - 1;  // The ring closes.
      const uint64_t both_words = (uint64_t{words[earlier_word]} << kWordBits) | words[word];
      const uint64_t window = both_words >> (kWordBits - 1 - last_bit % kWordBits);
      // A ring has the order of a tensor core's fragments: eight values for each lane.
      const int row = t / 8 % 4 * 2 + t / 2 % 2 * 8;
      const int column = t / 32 + t / 4 % 2 * 8;
      float* place = tile + row * kRotatedValues + column;
      place[0] = codebook_[static_cast<uint16_t>(window >> bits_)];
      place[kRotatedValues] = codebook_[static_cast<uint16_t>(window)];
    }
  }

  const float* codebook_;
  const uint32_t* trellis_;
  int bits_;
  int64_t tiles_across_;
};

}  // namespace kernels::cpu
