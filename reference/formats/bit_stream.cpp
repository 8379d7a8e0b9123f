#include "reference/formats/bit_stream.hpp"

namespace quantcheck {
namespace {

void require_code_width(int bits) { require(bits >= 1 && bits <= 8, "codes have 1 to 8 bits, not {}", bits); }

std::uint32_t nibble(std::uint32_t word, int position) {
  return word >> (kNibbleBits * position) & top_code(kNibbleBits);
}

}  // namespace

Words pack_rows(const Codes& codes, int bits) {
  require_code_width(bits);
  require_codes(codes, bits, "codes");
  require(codes.cols() * bits % kWordBits == 0, "{} values of {} bits do not fill whole 32-bit words", codes.cols(),
          bits);
  Words words = Words::Zero(codes.rows(), codes.cols() * bits / kWordBits);
  for (Index row = 0; row < codes.rows(); ++row) {
    for (Index column = 0; column < codes.cols(); ++column) {
      const Index t = column * bits;
      const std::uint64_t shifted = static_cast<std::uint64_t>(codes(row, column)) << t % kWordBits;
      words(row, t / kWordBits) |= static_cast<std::uint32_t>(shifted);
      words(row, (t + bits - 1) / kWordBits) |= static_cast<std::uint32_t>(shifted >> kWordBits);
    }
  }
  return words;
}

Codes unpack_rows(const Words& words, int bits) {
  require_code_width(bits);
  require(words.cols() * kWordBits % bits == 0, "{} words do not hold a whole number of {}-bit values", words.cols(),
          bits);
  return tabulate<int>(words.rows(), words.cols() * kWordBits / bits, [&](Index row, Index column) {
    const Index t = column * bits;
    const std::uint64_t pair =
        std::uint64_t{words(row, (t + bits - 1) / kWordBits)} << kWordBits | words(row, t / kWordBits);
    return pair >> t % kWordBits & top_code(bits);
  });
}

Words pack_columns(const Codes& codes, int bits) {
  require_code_width(bits);
  require_codes(codes, bits, "codes");  // Before transposing, so that the error gives the caller's position.
  return pack_rows(codes.transpose(), bits).transpose();
}

Codes unpack_columns(const Words& words, int bits) { return unpack_rows(words.transpose(), bits).transpose(); }

Words interleave_nibbles(const Words& words) {
  return words.unaryExpr([](std::uint32_t word) {
    std::uint32_t result = 0;
    for (int i = 0; i < kNibblesPerWord; ++i) result |= nibble(word, kInterleave[i]) << (kNibbleBits * i);
    return result;
  });
}

Words deinterleave_nibbles(const Words& words) {
  return words.unaryExpr([](std::uint32_t word) {
    std::uint32_t result = 0;
    for (int i = 0; i < kNibblesPerWord; ++i) result |= nibble(word, i) << (kNibbleBits * kInterleave[i]);
    return result;
  });
}

}  // namespace quantcheck
