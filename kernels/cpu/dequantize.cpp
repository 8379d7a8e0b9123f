// Plain codes to fp16 weights with a row for each output.
#include <array>

#include "kernels/cpu/codes.hpp"
#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

constexpr int kBandRows = 32;  // Rows of codes whose weights fill a cache line of each row of the result.

// Interleaving the upper four rows with the lower four, three times over, transposes eight by eight values.
void transpose_eight(Rows<const Half> from, Rows<Half> to) {
  constexpr int kHalf = kHalvesAtOnce / 2;
  __m128i rows[kHalvesAtOnce];
  for (int i = 0; i < kHalvesAtOnce; ++i) rows[i] = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from[i]));
  for (int round = 0; round < 3; ++round) {
    __m128i mixed[kHalvesAtOnce];
    for (int i = 0; i < kHalf; ++i) {
      mixed[2 * i] = _mm_unpacklo_epi16(rows[i], rows[kHalf + i]);
      mixed[2 * i + 1] = _mm_unpackhi_epi16(rows[i], rows[kHalf + i]);
    }
    for (int i = 0; i < kHalvesAtOnce; ++i) rows[i] = mixed[i];
  }
  for (int i = 0; i < kHalvesAtOnce; ++i) _mm_storeu_si128(reinterpret_cast<__m128i*>(to[i]), rows[i]);
}

void transpose_band(Rows<const Half> band, int64_t rows, int64_t columns, Rows<Half> to) {
  const int64_t whole_rows = rows / kHalvesAtOnce * kHalvesAtOnce;
  const int64_t whole_columns = columns / kHalvesAtOnce * kHalvesAtOnce;
  for (int64_t n = 0; n < whole_columns; n += kHalvesAtOnce) {
    for (int64_t k = 0; k < whole_rows; k += kHalvesAtOnce)
      transpose_eight({band[k] + n, band.stride}, {to[n] + k, to.stride});
  }
  for (int64_t k = 0; k < rows; ++k) {
    for (int64_t n = k < whole_rows ? whole_columns : 0; n < columns; ++n) to[n][k] = band[k][n];
  }
}

void dequantize_codes(const qc::Call& call) {
  const auto codes = rows_of<const uint8_t>(call, "codes");
  const auto zeros = rows_of<const float>(call, "zeros");
  const auto scales = rows_of<const float>(call, "scales");
  const int* g_idx = call.data<const int>("g_idx");
  const auto weight = rows_of<Half>(call, "weight");
  const bool has_offsets = call.integer("has_offsets") != 0;
  const int64_t depth = call.integer("k");

  const auto expand_row = [&](int64_t k, int64_t begin, int64_t count, Half* to) {
    alignas(kVectorBytes) std::array<float, kTaskColumns> values;
    const uint8_t* code = codes[k] + begin;
    const float* zero = zeros[g_idx[k]] + begin;
    const float* scale = scales[g_idx[k]] + begin;
    if (has_offsets) {
      for (int64_t n = 0; n < count; ++n) values[n] = std::fma(static_cast<float>(code[n]), scale[n], zero[n]);
    } else {
      for (int64_t n = 0; n < count; ++n) values[n] = scale[n] * (static_cast<float>(code[n]) - zero[n]);
    }
    narrow(values.data(), count, to);
  };
  for_each_piece(call.integer("n"), kTaskColumns, [&](int64_t begin, int64_t end) {
    alignas(kVectorBytes) Half band[kBandRows][kTaskColumns];
    for (int64_t first = 0; first < depth; first += kBandRows) {
      const int64_t rows = std::min<int64_t>(kBandRows, depth - first);
      for (int64_t k = 0; k < rows; ++k) expand_row(first + k, begin, end - begin, band[k]);
      transpose_band({band[0], kTaskColumns}, rows, end - begin, {weight[begin] + first, weight.stride});
    }
  });
}

const qc::Registration kCodesDequantize(host_kernel("codes.dequantize.cpu", "codes.dequantize", dequantize_codes));

}  // namespace
}  // namespace kernels::cpu
