// GPTQ's conventions for storing and reading zero points (docs/formats/gptq-awq.md, sections 2.1 and 2.2).
#pragma once

#include <initializer_list>
#include <string>

#include "kernels/layout/half_octet.cuh"

namespace kernels {

enum class ZeroWriter : uint8_t { kV2, kField, kBorrow, kSmear, kLegacy3Bit };
enum class ZeroReader : uint8_t { kV2, kPlain, kWrap, kCarry, kWrap16 };

template <class Convention>
Convention parse_convention(std::string_view name, std::initializer_list<std::string_view> names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names.begin()[i] == name) return static_cast<Convention>(i);
  }
  throw qc::Refusal("unknown zero-point convention '" + std::string(name) + "'");
}

inline ZeroWriter zero_writer(const qc::Call& call) {
  return parse_convention<ZeroWriter>(call.text("zero_writer"), {"v2", "field", "borrow", "smear", "legacy_3bit"});
}

inline ZeroReader zero_reader(const qc::Call& call) {
  return parse_convention<ZeroReader>(call.text("zero_reader"), {"v2", "plain", "wrap", "carry", "wrap_16"});
}

__host__ __device__ inline uint32_t one_in_every_field(int bits) { return ~0U / code_mask(bits); }

// Word `word` of a row whose zero points are zero(0), zero(1) and so on.
template <class Zero>
__device__ uint32_t write_zero_word(int64_t word, int bits, ZeroWriter writer, Zero zero) {
  uint32_t plain = 0;
  uint32_t fields = 0;
  uint32_t smear = 0;
  for_codes_in_word(word, bits, [&](int64_t column, int shift) {
    const uint32_t value = zero(column);
    plain |= place_code(value, shift);
    fields |= place_code((value - 1) & code_mask(bits), shift);
    if (value == 0 && shift >= 0) smear |= ~0U << shift;
  });
  // The three words of a triple have this pattern at three shifts.
  constexpr uint64_t kLegacyPattern = 0x24924924924;
  const uint32_t legacy = writer == ZeroWriter::kLegacy3Bit ? kLegacyPattern >> (word % 3) : 0;
  const uint32_t subtracted = plain - (writer == ZeroWriter::kBorrow ? one_in_every_field(bits) : legacy);
  if (writer == ZeroWriter::kSmear) fields |= smear;
  return writer == ZeroWriter::kField || writer == ZeroWriter::kSmear ? fields : subtracted;
}

// Every reader adds something to the word, then something to the field, and keeps some of its bits.
struct ZeroDecoder {
  int bits;
  uint32_t word_addend;
  uint32_t field_addend;
  uint32_t kept_bits;

  ZeroDecoder(ZeroReader reader, int width)
      : bits(width),
        word_addend(reader == ZeroReader::kCarry ? one_in_every_field(width) : 0),
        field_addend(reader == ZeroReader::kV2 || reader == ZeroReader::kCarry ? 0 : 1),
        kept_bits(reader == ZeroReader::kPlain ? ~0U : code_mask(reader == ZeroReader::kWrap16 ? kNibbleBits : width)) {
  }

  // Of kCount columns, from a multiple of that on, in a row whose word i is word(i). All lanes call that twice.
  template <int kCount, class Word>
  [[nodiscard]] __device__ Halves<kCount> biased_zeros(int column, Word word) const {
    const OctetPosition at(column / kOctet, bits);
    const uint32_t low = word(at.word) + word_addend;
    const uint32_t next = word(at.word + 1) + word_addend;
    const auto fields = static_cast<uint32_t>(at.extract(low, at.straddles ? next : 0) >> (column % kOctet * bits));
    return biased_halves<kCount>(
        [&](int i) { return (((fields >> (i * bits)) & code_mask(bits)) + field_addend) & kept_bits; });
  }
};

}  // namespace kernels
