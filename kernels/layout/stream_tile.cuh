// Reading codes that are packed down the columns, so that each word is fetched once and in whole sectors.
#pragma once

#include "kernels/layout/half_octet.cuh"

namespace kernels {

// A warp's 32 rows, of which a lane has two or four columns. At every width, 32 rows fill whole words.
// Lane i also stands for row i: it fetches what the warp must know about that row, and shares it.
template <int kLaneColumns>
class StreamTile {
 public:
  static constexpr int kRows = kWarpSize;
  static constexpr int kColumns = kWarpSize * kLaneColumns;

  // One tile for each warp of a launch_cells. `columns` is a multiple of kLaneColumns.
  static Cells cells(int64_t rows, int64_t columns) { return {ceil_div(rows, kRows), columns / kLaneColumns}; }

  //   words   [ceil(rows * bits / 32), columns], with `rows` rounded up to a multiple of 8
  __device__ StreamTile(View<const uint32_t> words, int bits, int64_t rows, int64_t first_row)
      : words_(words),
        bits_(bits),
        pair_mask_(code_mask(bits) | (code_mask(bits) << kHalfBits)),
        column_(static_cast<int>(lane_column(words.columns))),
        first_row_(static_cast<int>(first_row)),
        end_row_(static_cast<int>(min(rows, first_row + kRows))) {}

  // Lanes past the matrix repeat its last columns or its last row, so that they can take part in shuffles.
  __device__ static int64_t lane_column(int64_t columns) {
    return min(Cells::column() * kLaneColumns, columns - kLaneColumns);
  }
  [[nodiscard]] __device__ int64_t column() const { return column_; }
  [[nodiscard]] __device__ bool has_columns() const { return column_ == Cells::column() * kLaneColumns; }
  [[nodiscard]] __device__ int lane_row() const {
    return min(first_row_ + static_cast<int>(threadIdx.x), end_row_ - 1);
  }

  // The value of the lane that stands for `row`.
  [[nodiscard]] __device__ int of_row(int row, int own_value) const {
    return __shfl_sync(kAllLanes, own_value, row - first_row_);
  }

  // Calls visit(row, 1024 + the codes of this lane's columns) in all lanes, for whole octets of rows.
  template <class Visit>
  __device__ void for_each_row(Visit visit) const {
    // An octet may start in the word in which the one before it ended.
    Words latest{};
    int64_t latest_word = -1;
#pragma unroll 1
    for (int first = first_row_; first < end_row_; first += kOctet) {
      const OctetPosition at(first / kOctet, bits_);
      const Words low = at.word == latest_word ? latest : load(at.word);
      const Words high = at.straddles ? load(at.word + 1) : Words{};
      latest = at.straddles ? high : low;
      latest_word = at.straddles ? at.word + 1 : at.word;
#pragma unroll
      for (int row = 0; row < kOctet; ++row) {
        Halves<kLaneColumns> codes;
#pragma unroll
        for (int i = 0; i < kLaneColumns; i += 2)
          codes[i / 2] = biased_row(at.extract(low[i], high[i]), at.extract(low[i + 1], high[i + 1]), row);
        visit(first + row, codes);
      }
    }
  }

 private:
  using Words = Vector<uint32_t, kLaneColumns>;

  [[nodiscard]] __device__ Words load(int64_t word) const { return words_.template load<kLaneColumns>(word, column()); }

  // Of two columns' octets. Half a word holds two codes at every width, so one permutation serves two rows.
  [[nodiscard]] __device__ half2 biased_row(uint64_t left, uint64_t right, int row) const {
    constexpr uint32_t kLowHalves = 0x5410;
    const int even_row_shift = row / 2 * 2 * bits_;
    const uint32_t two_rows = __byte_perm(left >> even_row_shift, right >> even_row_shift, kLowHalves);
    return biased_pair((two_rows >> (row % 2 * bits_)) & pair_mask_);
  }

  View<const uint32_t> words_;
  int bits_;
  uint32_t pair_mask_;
  int column_;
  int first_row_;
  int end_row_;
};
using QuadTile = StreamTile<kQuad>;

}  // namespace kernels
