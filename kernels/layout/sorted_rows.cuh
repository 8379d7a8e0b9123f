// Repacking GPTQ's codes in another row order. The rows of one word go to different places, so a thread block keeps
// all rows of a strip of columns in shared memory, and picks from there. It takes 64 columns, in as few strips as fit.
//
// The new layout is up to a Packer, which has:
//
//   kBits                        of a code
//   kNarrowestStrip              the columns that it needs at once, 8 or more
//   tasks(rows, columns)         how many pieces of work a strip is
//   pack(strip, task)            does one
#pragma once

#include "kernels/layout/bit_stream.cuh"
#include "kernels/layout/staging.cuh"

namespace kernels {

// A block reads the row order once for so many columns. It is then an eighth of their 4-bit codes.
constexpr int kSortedColumns = 64;

template <int kBits, class RowNumber>
struct SortedStrip {
  View<const uint32_t> words;  // From the strip's first column on.
  const RowNumber* perm;       // [k]: the stored row of each sorted one.
  int first_column;
  int columns;

  // Four codes of a sorted row. `column` counts from the strip's first.
  [[nodiscard]] __device__ Quad<uint32_t> codes(int row, int column) const {
    constexpr unsigned kCodesPerWord = kWordBits / kBits;
    const unsigned source = perm[row];
    Quad<uint32_t> quad = words.load<kQuad>(source / kCodesPerWord, column);
#pragma unroll
    for (uint32_t& code : quad.items) code = (code >> (source % kCodesPerWord * kBits)) & code_mask(kBits);
    return quad;
  }
};

// A strip of more than 65536 rows would fit no shared memory.
using StagedRowNumber = uint16_t;

template <class Packer>
__global__ void __launch_bounds__(kLargestBlockThreads)
    repack_staged_strips(View<const uint32_t> qweight, const int* __restrict__ perm, int rows, int strip_columns,
                         Packer packer) {
  extern __shared__ uint4 staged_strip[];
  const View<uint32_t> words{reinterpret_cast<uint32_t*>(staged_strip), qweight.rows, strip_columns};
  auto* order = reinterpret_cast<StagedRowNumber*>(&words(words.rows, 0));
  for (int row = thread_in_block(); row < rows; row += threads_in_block()) order[row] = perm[row];

  const int first_column = static_cast<int>(blockIdx.x) * kSortedColumns;
  const int end_column = min(first_column + kSortedColumns, static_cast<int>(qweight.columns));
  for (int column = first_column; column < end_column; column += strip_columns) {
    const SortedStrip<Packer::kBits, StagedRowNumber> strip{
        {words.data, words.rows, words.columns}, order, column, min(strip_columns, end_column - column)};
    stage_rectangle<uint4>(from_corner(qweight, 0, column), strip.columns, words);
    __syncthreads();
    for (int task = thread_in_block(); task < Packer::tasks(rows, strip.columns); task += threads_in_block())
      packer.pack(strip, task);
    __syncthreads();
  }
}

// For layers so tall that no strip fits. A thread does one task, and each word is fetched once for each of its codes.
template <class Packer>
__global__ void repack_unstaged_strips(View<const uint32_t> qweight, const int* __restrict__ perm, int rows,
                                       Packer packer) {
  const int column = static_cast<int>(blockIdx.x) * kSortedColumns;
  const SortedStrip<Packer::kBits, int> strip{from_corner(qweight, 0, column), perm, column,
                                              min(kSortedColumns, static_cast<int>(qweight.columns) - column)};
  const int task = static_cast<int>(blockIdx.y) * kBlockThreads + thread_in_block();
  if (task < Packer::tasks(rows, strip.columns)) packer.pack(strip, task);
}

// Reads the call's qweight.
template <class Packer>
void repack_in_order(const qc::Call& call, const int* perm, Packer packer) {
  const auto qweight = view<const uint32_t>(call, "qweight");
  const auto rows = static_cast<int>(call.integer("k"));
  const int64_t blocks_across = ceil_div(qweight.columns, kSortedColumns);
  for (int columns = kSortedColumns; columns >= Packer::kNarrowestStrip; columns /= 2) {
    const auto bytes = static_cast<int64_t>(qweight.rows * columns * sizeof(uint32_t) + rows * sizeof(StagedRowNumber));
    if (bytes > most_shared_bytes()) continue;
    return launch_staged(call, repack_staged_strips<Packer>, grid_of(blocks_across),
                         dim3(kWarpSize, kLargestBlockThreads / kWarpSize), bytes, qweight, perm, rows, columns,
                         packer);
  }
  const int64_t blocks_down = ceil_div(Packer::tasks(rows, kSortedColumns), kBlockThreads);
  launch(call, repack_unstaged_strips<Packer>, grid_of(blocks_across, blocks_down), standard_block(), qweight, perm,
         rows, packer);
}

}  // namespace kernels
