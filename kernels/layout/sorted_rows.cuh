// Repacking GPTQ's codes in another row order. The rows of one word go to different places, so a thread block keeps
// all rows of a strip of columns in shared memory, and picks from there. It takes 64 columns, in as few strips as fit.
//
// Where no strip fits, the codes go through the workspace, in which each row has words of its own.
//
// The new layout is up to a Packer, which has:
//
//   kBits                        of a code
//   kNarrowestStrip              the columns that it needs at once, 8 or more
//   tasks(rows, columns)         how many pieces of work a strip is; they go down its rows in order
//   pack(strip, task)            does one
#pragma once

#include "kernels/common/workspace.cuh"
#include "kernels/layout/bit_stream.cuh"
#include "kernels/layout/staging.cuh"

namespace kernels {

// A block reads the row order once for so many columns. It is then an eighth of their 4-bit codes.
constexpr int kSortedColumns = 64;

// A strip of more than 65536 rows would fit no shared memory.
using StagedRowNumber = uint16_t;

template <int kBits>
struct StagedStrip {
  View<const uint32_t> words;   // From the strip's first column on.
  const StagedRowNumber* perm;  // [k]: the stored row of each sorted one.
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
    const StagedStrip<Packer::kBits> strip{
        {words.data, words.rows, words.columns}, order, column, min(strip_columns, end_column - column)};
    stage_rectangle<uint4>(from_corner(qweight, 0, column), strip.columns, words);
    __syncthreads();
    for (int task = thread_in_block(); task < Packer::tasks(rows, strip.columns); task += threads_in_block())
      packer.pack(strip, task);
    __syncthreads();
  }
}

// Four neighbouring codes of one row.
template <int kBits>
using RowQuad = std::conditional_t<kBits == kNibbleBits, uint16_t, uint32_t>;

// A thread takes one word of each of four columns.
template <int kBits>
__global__ void separate_rows(Cells cells, View<const uint32_t> qweight, View<RowQuad<kBits>> quads) {
  constexpr int kCodesPerWord = kWordBits / kBits;
  if (!cells.has_this_thread()) return;
  const Quad<uint32_t> words = qweight.load<kQuad>(Cells::row(), Cells::column() * kQuad);
#pragma unroll
  for (int row = 0; row < kCodesPerWord; ++row) {
    uint32_t quad = 0;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) quad |= ((words[i] >> (row * kBits)) & code_mask(kBits)) << (i * kBits);
    quads(Cells::row() * kCodesPerWord + row, Cells::column()) = quad;
  }
}

// As a StagedStrip, for the sorted rows from `first_row` on.
template <int kBits>
struct SeparatedStrip {
  View<const RowQuad<kBits>> quads;  // [k, n / 4]
  const int* perm;                   // From the first row on.
  int first_row;
  int first_column;
  int columns;

  [[nodiscard]] __device__ Quad<uint32_t> codes(int row, int column) const {
    const uint32_t whole = quads(perm[row - first_row], (first_column + column) / kQuad);
    Quad<uint32_t> quad;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) quad[i] = (whole >> (i * kBits)) & code_mask(kBits);
    return quad;
  }
};

// A block takes as many rows as it has threads.
template <class Packer>
__global__ void repack_separated_rows(View<const RowQuad<Packer::kBits>> quads, const int* __restrict__ perm,
                                      Packer packer) {
  __shared__ int order[kBlockThreads];
  const int first_row = static_cast<int>(blockIdx.y) * kBlockThreads;
  const int end_row = min(first_row + kBlockThreads, static_cast<int>(quads.rows));
  if (first_row + thread_in_block() < end_row) order[thread_in_block()] = perm[first_row + thread_in_block()];
  __syncthreads();

  const int first_column = static_cast<int>(blockIdx.x) * kSortedColumns;
  const int columns = min(kSortedColumns, static_cast<int>(quads.columns) * kQuad - first_column);
  const SeparatedStrip<Packer::kBits> strip{quads, order, first_row, first_column, columns};
  const int end_task = Packer::tasks(end_row, columns);
  for (int task = Packer::tasks(first_row, columns) + thread_in_block(); task < end_task; task += kBlockThreads)
    packer.pack(strip, task);
}

// Repacks the call's qweight.
template <class Packer>
class SortedRepack {
 public:
  explicit SortedRepack(const qc::Call& call)
      : call_(&call),
        qweight_(view<const uint32_t>(call, "qweight")),
        rows_(static_cast<int>(call.integer("k"))),
        strip_columns_(widest_strip()),
        workspace_(call),
        quads_(workspace_.take<RowQuad<Packer::kBits>>(strip_columns_ == 0 ? rows_ : 0, qweight_.columns / kQuad)) {}

  [[nodiscard]] qc::Plan plan() const { return workspace_.plan(); }

  void run(const int* perm, Packer packer) const {
    const int64_t blocks_across = ceil_div(qweight_.columns, kSortedColumns);
    if (strip_columns_ != 0) {
      return launch_staged(*call_, repack_staged_strips<Packer>, grid_of(blocks_across), largest_block(),
                           strip_bytes(strip_columns_), qweight_, perm, rows_, strip_columns_, packer);
    }
    launch_cells(*call_, separate_rows<Packer::kBits>, {qweight_.rows, quads_.columns}, qweight_, quads_);
    launch(*call_, repack_separated_rows<Packer>, grid_of(blocks_across, ceil_div(rows_, kBlockThreads)),
           standard_block(), quads_.read_only(), perm, packer);
  }

 private:
  [[nodiscard]] int64_t strip_bytes(int columns) const {
    return qweight_.rows * columns * int64_t{sizeof(uint32_t)} + rows_ * int64_t{sizeof(StagedRowNumber)};
  }

  // 0 if none fits.
  [[nodiscard]] int widest_strip() const {
    for (int columns = kSortedColumns; columns >= Packer::kNarrowestStrip; columns /= 2) {
      if (strip_bytes(columns) <= most_shared_bytes()) return columns;
    }
    return 0;
  }

  const qc::Call* call_;
  View<const uint32_t> qweight_;
  int rows_;
  int strip_columns_;
  Workspace workspace_;
  View<RowQuad<Packer::kBits>> quads_;  // Without rows if strips are staged.
};

}  // namespace kernels
