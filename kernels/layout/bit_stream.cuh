// Codes laid end to end in 32-bit words, lowest bit first: down the columns in GPTQ, exllama and EXL2.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels {

constexpr int kWordBits = 32;
constexpr int kNibbleBits = 4;
constexpr uint32_t kNibbleMask = 0xf;
// Eight nibbles fill a word, and eight fp16 values a 16-byte access, so threads work on octets.
constexpr int kOctet = 8;

__host__ __device__ constexpr uint32_t code_mask(int bits) { return (1U << bits) - 1; }
__device__ constexpr uint32_t nibble(uint32_t word, int i) { return (word >> (kNibbleBits * i)) & kNibbleMask; }

// In an interleaved word, value i sits in this nibble: the even values first, then the odd ones.
__device__ constexpr int interleaved_position(int i) { return i / 2 + i % 2 * (kOctet / 2); }
// And this value sits in nibble i.
__device__ constexpr int interleaved_value(int i) { return i % (kOctet / 2) * 2 + i / (kOctet / 2); }

// Exchanges the bits under `mask` with those `distance` above them.
__device__ constexpr uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t difference = (word ^ (word >> distance)) & mask;
  return word ^ difference ^ (difference << distance);
}

constexpr uint32_t kSecondNibbleOfEachHalf = 0x00f000f0;
constexpr uint32_t kSecondByte = 0x0000ff00;

__device__ constexpr uint32_t interleave(uint32_t word) {
  return swap_bits(swap_bits(word, kSecondNibbleOfEachHalf, kNibbleBits), kSecondByte, 2 * kNibbleBits);
}
__device__ constexpr uint32_t deinterleave(uint32_t word) {
  return swap_bits(swap_bits(word, kSecondByte, 2 * kNibbleBits), kSecondNibbleOfEachHalf, kNibbleBits);
}

// Calls visit(index, shift) for each code that has bits in `word`. A code that starts in the word before has a
// negative shift.
template <class Visit>
__device__ void for_codes_in_word(int64_t word, int bits, Visit visit) {
  int64_t index = small_quotient(word * kWordBits, bits);
  for (auto shift = static_cast<int>(index * bits - word * kWordBits); shift < kWordBits; shift += bits)
    visit(index++, shift);
}

__device__ inline uint32_t place_code(uint32_t code, int shift) { return shift >= 0 ? code << shift : code >> -shift; }

// Value `index` of a stream of `bits`-wide values whose word i is word(i).
template <class Word>
__device__ uint32_t stream_value(int index, int bits, Word word) {
  const int first_bit = index * bits;
  return __funnelshift_r(word(first_bit / kWordBits), word((first_bit + bits - 1) / kWordBits), first_bit % kWordBits) &
         code_mask(bits);
}

// Eight codes start on a byte boundary, and at every width they lie within two words.
struct OctetPosition {
  int64_t word;
  int shift;
  bool straddles;

  __device__ OctetPosition(int64_t octet, int bits)
      : word(octet * bits * kOctet / kWordBits),
        shift(static_cast<int>(octet * bits * kOctet % kWordBits)),
        straddles(shift + bits * kOctet > kWordBits) {}

  [[nodiscard]] __device__ uint64_t extract(uint32_t low, uint32_t high) const {
    return ((uint64_t{high} << kWordBits) | low) >> shift;
  }
};

}  // namespace kernels
