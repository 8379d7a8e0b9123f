#include "checkpoint/survey.hpp"

#include <cmath>
#include <cstring>

namespace quantcheck {
namespace {

constexpr Index kPageBytes = 4096;

// For all the floats in 64 bits at once: adding one to an exponent of all ones carries into the sign's place.
struct FloatMasks {
  std::uint64_t exponents = 0;
  std::uint64_t ones = 0;
  std::uint64_t signs = 0;
  std::uint64_t large = 0;  // Added to an exponent, it carries from 2^7 on.
};

FloatMasks masks_of(DType dtype) {
  constexpr std::uint64_t kEach16 = 0x0001000100010001;
  constexpr std::uint64_t kEach32 = 0x0000000100000001;
  constexpr std::uint64_t kEach8 = 0x0101010101010101;
  // e4m3's NaN has a fraction of all ones too.
  if (dtype == DType::kF8E4M3) return {0x7f * kEach8, 0x01 * kEach8, 0x80 * kEach8};
  if (dtype == DType::kF8E5M2) return {0x7c * kEach8, 0x04 * kEach8, 0x80 * kEach8};
  if (dtype == DType::kF16) return {0x7c00 * kEach16, 0x0400 * kEach16, 0x8000 * kEach16, 0x2800 * kEach16};
  if (dtype == DType::kBF16) return {0x7f80 * kEach16, 0x0080 * kEach16, 0x8000 * kEach16, 0x3d00 * kEach16};
  if (dtype == DType::kF32)
    return {0x7f800000 * kEach32, 0x00800000 * kEach32, 0x80000000 * kEach32, 0x3d000000 * kEach32};
  return {};
}

struct PageSummary {
  bool is_zero;
  bool is_finite;
  bool is_small;
};

PageSummary summarise_page(const std::byte* page, const FloatMasks& masks) {
  std::uint64_t word = 0;
  std::memcpy(&word, page, sizeof(word));
  if (masks.signs == 0 && word != 0) return {false, true, true};
  std::uint64_t any = 0;
  std::uint64_t carries = 0;
  std::uint64_t large = 0;
  for (std::size_t at = 0; at < kPageBytes; at += sizeof(word)) {
    std::memcpy(&word, page + at, sizeof(word));
    any |= word;
    carries |= (word & masks.exponents) + masks.ones;
    large |= (word & masks.exponents) + masks.large;
  }
  return {(any & ~masks.signs) == 0, (carries & masks.signs) == 0, (large & masks.signs) == 0};
}

Index first_not_finite_in(const std::byte* page, DType dtype) {
  Tensor values({dtype, {kPageBytes / dtype_size(dtype)}});
  std::memcpy(values.bytes().data(), page, kPageBytes);
  Index i = 0;
  while (std::isfinite(values.at(i))) ++i;
  return i;
}

// `bits` bytes hold eight fields.
void count_fields(std::span<const std::byte> piece, int bits, std::vector<Index>& counts) {
  for (std::size_t at = 0; at + bits <= piece.size(); at += bits) {
    std::uint64_t fields = 0;
    for (int i = 0; i < bits; ++i) fields |= static_cast<std::uint64_t>(piece[at + i]) << 8 * i;
    for (int i = 0; i < 8; ++i, fields >>= bits) ++counts[fields & top_code(bits)];
  }
}

// A symmetric layer repeats one word, and counting the same entry over and over is slow.
void count_whole_byte_fields(std::span<const std::byte> piece, int bits, std::vector<Index>& counts) {
  std::array<std::array<std::uint32_t, 256>, sizeof(std::uint32_t)> bytes{};
  for (std::size_t at = 0; at < piece.size(); ++at) ++bytes[at % bytes.size()][static_cast<std::size_t>(piece[at])];
  for (const auto& table : bytes) {
    for (std::size_t value = 0; value < table.size(); ++value) {
      for (int shift = 0; shift < 8; shift += bits) counts[value >> shift & top_code(bits)] += table[value];
    }
  }
}

}  // namespace

Survey survey_tensor(const ModelFiles& files, const std::string& name, int field_bits) {
  const DType dtype = files.spec(name).dtype;
  const FloatMasks masks = masks_of(dtype);
  Survey survey{.field_counts = std::vector<Index>(field_bits == 0 ? 0 : 1 << field_bits)};
  Index offset = 0;
  Index zero_run = 0;
  files.tensors().at(name).file->scan(name, [&](std::span<const std::byte> piece) {
    if (field_bits != 0)
      (8 % field_bits == 0 ? count_whole_byte_fields : count_fields)(piece, field_bits, survey.field_counts);
    std::vector<std::byte> padded;
    for (Index at = 0; at < std::ssize(piece); at += kPageBytes, offset += kPageBytes) {
      if (std::ssize(piece) - at < kPageBytes) {
        padded.assign(piece.begin() + at, piece.end());
        padded.resize(kPageBytes);
      }
      const std::byte* page = padded.empty() ? &piece[at] : padded.data();
      const PageSummary summary = summarise_page(page, masks);
      survey.all_zero = survey.all_zero && summary.is_zero;
      survey.has_large_value = survey.has_large_value || !summary.is_small;
      zero_run = summary.is_zero ? zero_run + kPageBytes : 0;
      survey.longest_zero_run = std::max(survey.longest_zero_run, zero_run);
      if (!summary.is_finite && !survey.first_not_finite)
        survey.first_not_finite = offset / dtype_size(dtype) + first_not_finite_in(page, dtype);
    }
  });
  return survey;
}

}  // namespace quantcheck
