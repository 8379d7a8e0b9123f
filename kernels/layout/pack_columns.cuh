#pragma once

#include "kernels/layout/bit_stream.cuh"

namespace kernels {

// A thread writes one word for each of four columns. Columns past those of `codes` get the code `fill`, and
// rows past them 0.
static __global__ void pack_columns(Cells cells, View<const uint8_t> codes, int bits, uint8_t fill,
                                    View<uint32_t> words) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kQuad;
  Quad<uint32_t> packed{};
  for_codes_in_word(Cells::row(), bits, [&](int64_t row, int shift) {
    if (row >= codes.rows) return;
    const Quad<uint8_t> quad = codes.load_quad(row, column, fill);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) packed[i] |= place_code(quad[i], shift);
  });
  words.store(Cells::row(), column, packed);
}

}  // namespace kernels
