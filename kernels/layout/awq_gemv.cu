// AWQ's GEMV and GEMV-fast layouts, which run along K: packing and dequantization.
// A thread takes 32 rows of a few columns, which is 16 bytes of each column in either layout.
#include "kernels/layout/half_octet.cuh"
#include "kernels/layout/staging.cuh"

namespace kernels {
namespace {

constexpr int kChunkRows = 32;
using Chunk = Quad<uint32_t>;  // 32 codes of one column.

struct GemvOrder {
  // In chunks from the start of qweight.
  __device__ static int64_t position(int64_t chunk, int64_t column, int64_t chunks_per_column) {
    return column * chunks_per_column + chunk;
  }
  // The nibble of the chunk that holds one of its rows.
  __device__ static constexpr int nibble_of(int row) { return row; }
};

// Tiles of 64 rows by four columns; within a chunk, 16-bit element e holds rows e, e + 8, e + 16 and e + 24.
struct GemvFastOrder {
  static constexpr int kTileChunks = 2;

  __device__ static int64_t position(int64_t chunk, int64_t column, int64_t chunks_per_column) {
    const int64_t tile = column / kQuad * (chunks_per_column / kTileChunks) + chunk / kTileChunks;
    return (tile * kQuad + column % kQuad) * kTileChunks + chunk % kTileChunks;
  }
  __device__ static constexpr int nibble_of(int row) { return row % kOctet * kQuad + row / kOctet; }
};

template <class Order>
__global__ void pack_chunks(Cells cells, View<const uint8_t> codes, Chunk* __restrict__ qweight) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kQuad;
  Chunk chunks[kQuad]{};
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) {
    const Quad<uint8_t> quad = codes.load<kQuad>(Cells::row() * kChunkRows + row, column);
    const int at = Order::nibble_of(row);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) chunks[i][at / kOctet] |= uint32_t{quad[i]} << (kNibbleBits * (at % kOctet));
  }
#pragma unroll
  for (int i = 0; i < kQuad; ++i)
    store_whole(&qweight[Order::position(Cells::row(), column + i, cells.rows)], chunks[i]);
}

// What a thread of a dequantizer takes: one chunk of each of eight columns. A warp has eight chunks down by four such
// octets across, so that it reads runs of 128 bytes and writes runs of 64. A block's warps lie below one another.
struct OwnChunks {
  static constexpr int kOctetsAcross = 4;
  static constexpr int kBlockColumns = kOctetsAcross * kOctet;
  static constexpr int kBlockChunks = kBlockThreads / kOctetsAcross;

  static dim3 grid(View<half> weight) {
    return grid_of(ceil_div(weight.columns, kBlockColumns), ceil_div(weight.rows / kChunkRows, kBlockChunks));
  }

  __device__ static int64_t block_first_row() { return int64_t{blockIdx.y} * kBlockChunks * kChunkRows; }
  __device__ static int64_t block_first_column() { return int64_t{blockIdx.x} * kBlockColumns; }
  __device__ static int64_t first_row() {
    return block_first_row() + int64_t{thread_in_block() / kOctetsAcross} * kChunkRows;
  }
  __device__ static int column_in_block() { return thread_in_block() % kOctetsAcross * kOctet; }
  __device__ static int64_t column() { return block_first_column() + column_in_block(); }
  __device__ static bool exist(View<half> weight) { return first_row() < weight.rows && column() < weight.columns; }
};

// Stores decode(1024 + codes) for each row of this thread's chunks.
template <class Order, class Decode>
__device__ void expand_chunks(const Chunk* __restrict__ qweight, View<half> weight, Decode decode) {
  const int64_t chunk = OwnChunks::first_row() / kChunkRows;
  Chunk chunks[kOctet];
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    chunks[i] = qweight[Order::position(chunk, OwnChunks::column() + i, weight.rows / kChunkRows)];
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) {
    const int at = Order::nibble_of(row);
    const HalfOctet codes = biased_halves<kOctet>([&](int i) { return nibble(chunks[i][at / kOctet], at % kOctet); });
    store_halves(weight, OwnChunks::first_row() + row, OwnChunks::column(), decode(codes));
  }
}

// A thread takes eight groups of one column, and pads with zeros.
__global__ void pack_gemv_scales(Cells cells, View<const uint8_t> zeros, View<const half> scales, View<uint32_t> qzeros,
                                 View<half> packed_scales) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column();
  const int64_t first_group = Cells::row() * kOctet;
  uint32_t word = 0;
  for (int i = 0; i < kOctet && first_group + i < zeros.rows; ++i)
    word |= uint32_t{zeros(first_group + i, column)} << (kNibbleBits * i);
  qzeros(column, Cells::row()) = word;
  store_halves(packed_scales, column, first_group, gather_halves<kOctet>([&](int i) {
                 return first_group + i < scales.rows ? scales(first_group + i, column) : __ushort_as_half(0);
               }));
}

__global__ void pack_gemv_fast_scales(Cells cells, View<const uint8_t> zeros, View<const half> scales,
                                      View<half> offsets, View<half> packed_scales) {
  if (!cells.has_this_thread()) return;
  const int64_t group = Cells::row();
  const int64_t column = Cells::column();
  const bool padding = group >= scales.rows;
  const half scale = padding ? __ushort_as_half(0) : scales(group, column);
  packed_scales(group, column) = scale;
  offsets(group, column) = padding ? scale : __hneg(__hmul(scale, __uint2half_rn(zeros(group, column))));
}

// The scales and zero points also run along K, where a warp needs only a few bytes of each sector. So the block fetches
// them, in whole octets of groups.
__global__ void dequantize_gemv(const Chunk* __restrict__ qweight, View<const uint32_t> qzeros, View<const half> scales,
                                int64_t group_size, View<half> weight) {
  // A group has at least one chunk. Rows of an odd number of words keep a warp's columns in different banks.
  constexpr int kScaleStride = OwnChunks::kBlockChunks + 2;
  constexpr int kZeroStride = OwnChunks::kBlockChunks / kOctet + 1;
  __shared__ alignas(uint32_t) half staged_scales[OwnChunks::kBlockColumns * kScaleStride];
  __shared__ uint32_t staged_zeros[OwnChunks::kBlockColumns * kZeroStride];

  const int64_t first_column = OwnChunks::block_first_column();
  const int64_t columns = min(int64_t{OwnChunks::kBlockColumns}, weight.columns - first_column);
  const int64_t end_row =
      min(weight.rows, OwnChunks::block_first_row() + int64_t{OwnChunks::kBlockChunks} * kChunkRows);
  const int64_t first_word = small_quotient(OwnChunks::block_first_row(), group_size) / kOctet;
  const auto words = static_cast<int>(small_quotient(end_row - 1, group_size) / kOctet + 1 - first_word);
  const View<half> block_scales{staged_scales, columns, kScaleStride};
  const View<uint32_t> block_zeros{staged_zeros, columns, kZeroStride};
  stage_rectangle<uint32_t>(from_corner(scales, first_column, first_word * kOctet), words * kOctet, block_scales);
  stage_rectangle<uint32_t>(from_corner(qzeros, first_column, first_word), words, block_zeros);
  __syncthreads();

  if (!OwnChunks::exist(weight)) return;
  const int column = OwnChunks::column_in_block();
  const auto group = static_cast<int>(small_quotient(OwnChunks::first_row(), group_size) - first_word * kOctet);
  const OctetScaling scaling{
      biased_halves<kOctet>([&](int i) { return nibble(block_zeros(column + i, group / kOctet), group % kOctet); }),
      gather_halves<kOctet>([&](int i) { return block_scales(column + i, group); })};
  expand_chunks<GemvOrder>(qweight, weight, [&](const HalfOctet& codes) { return scaling.decode(codes); });
}

__global__ void dequantize_gemv_fast(const Chunk* __restrict__ qweight, View<const half> offsets,
                                     View<const half> scales, int64_t group_size, View<half> weight) {
  if (!OwnChunks::exist(weight)) return;
  const int64_t group = small_quotient(OwnChunks::first_row(), group_size);
  const HalfOctet scale = load_halves<kOctet>(scales, group, OwnChunks::column());
  const HalfOctet offset = load_halves<kOctet>(offsets, group, OwnChunks::column());
  expand_chunks<GemvFastOrder>(qweight, weight, [&](HalfOctet values) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) values[i] = __hfma2(__hsub2(values[i], biased_pair(0)), scale[i], offset[i]);
    return values;
  });
}

Cells chunk_cells(const qc::Call& call) { return {call.integer("k") / kChunkRows, call.integer("n") / kQuad}; }

void run_pack_gemv(const qc::Call& call) {
  const auto qzeros = view<uint32_t>(call, "qzeros");
  launch_cells(call, pack_chunks<GemvOrder>, chunk_cells(call), view<const uint8_t>(call, "codes"),
               call.data<Chunk>("qweight"));
  launch_cells(call, pack_gemv_scales, {qzeros.columns, qzeros.rows}, view<const uint8_t>(call, "zeros"),
               view<const half>(call, "scales"), qzeros, view<half>(call, "packed_scales"));
}

void run_pack_gemv_fast(const qc::Call& call) {
  const auto offsets = view<half>(call, "qzeros");
  launch_cells(call, pack_chunks<GemvFastOrder>, chunk_cells(call), view<const uint8_t>(call, "codes"),
               call.data<Chunk>("qweight"));
  launch_cells(call, pack_gemv_fast_scales, {offsets.rows, offsets.columns}, view<const uint8_t>(call, "zeros"),
               view<const half>(call, "scales"), offsets, view<half>(call, "packed_scales"));
}

// The two layouts differ in the type of their qzeros.
template <class Zero>
void launch_chunk_dequantizer(const qc::Call& call,
                              void (*kernel)(const Chunk*, View<const Zero>, View<const half>, int64_t, View<half>)) {
  const auto weight = view<half>(call, "weight");
  launch(call, kernel, OwnChunks::grid(weight), standard_block(), call.data<const Chunk>("qweight"),
         view<const Zero>(call, "qzeros"), view<const half>(call, "packed_scales"), call.integer("group_size"), weight);
}

void run_dequantize_gemv(const qc::Call& call) { launch_chunk_dequantizer(call, dequantize_gemv); }
void run_dequantize_gemv_fast(const qc::Call& call) { launch_chunk_dequantizer(call, dequantize_gemv_fast); }

constexpr const char* kWholeChunks = "group_size%32 n%8";

const qc::Registration kPackGemv(
    {.name = "awq.pack_gemv.cuda", .contract = "awq.pack_gemv", .accepts = kWholeChunks, .run = run_pack_gemv});
const qc::Registration kPackGemvFast({.name = "awq.pack_gemv_fast.cuda",
                                      .contract = "awq.pack_gemv_fast",
                                      .run = run_pack_gemv_fast});
const qc::Registration kDequantizeGemv({.name = "awq.dequantize_gemv.cuda",
                                        .contract = "awq.dequantize_gemv",
                                        .accepts = kWholeChunks,
                                        .run = run_dequantize_gemv});
const qc::Registration kDequantizeGemvFast({.name = "awq.dequantize_gemv_fast.cuda",
                                            .contract = "awq.dequantize_gemv_fast",
                                            .accepts = kWholeChunks,
                                            .run = run_dequantize_gemv_fast});

}  // namespace
}  // namespace kernels
