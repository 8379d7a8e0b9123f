// AWQ's GEMV and GEMV-fast layouts, which run along K: packing and dequantization.
// A thread takes 32 rows of a few columns, which is 16 bytes of each column in either layout.
#include "kernels/layout/half_octet.cuh"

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

// Calls emit(row, 1024 + codes) for each row of this thread's eight chunks.
template <class Order, class Emit>
__device__ void unpack_chunks(Cells cells, const Chunk* __restrict__ qweight, Emit emit) {
  Chunk chunks[kOctet];
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    chunks[i] = qweight[Order::position(Cells::row(), Cells::column() * kOctet + i, cells.rows)];
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) {
    const int at = Order::nibble_of(row);
    emit(Cells::row() * kChunkRows + row,
         biased_octet([&](int i) { return nibble(chunks[i][at / kOctet], at % kOctet); }));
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
  store_octet(packed_scales, column, first_group, gather_octet([&](int i) {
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

__global__ void dequantize_gemv(Cells cells, const Chunk* __restrict__ qweight, View<const uint32_t> qzeros,
                                View<const half> scales, int64_t group_size, View<half> weight) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kOctet;
  const int64_t group = small_quotient(Cells::row() * kChunkRows, group_size);
  const OctetScaling scaling{
      biased_octet([&](int i) { return nibble(qzeros(column + i, group / kOctet), static_cast<int>(group % kOctet)); }),
      gather_octet([&](int i) { return scales(column + i, group); })};
  unpack_chunks<GemvOrder>(cells, qweight, [&](int64_t row, const HalfOctet& codes) {
    store_octet(weight, row, column, scaling.decode(codes));
  });
}

__global__ void dequantize_gemv_fast(Cells cells, const Chunk* __restrict__ qweight, View<const half> offsets,
                                     View<const half> scales, int64_t group_size, View<half> weight) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kOctet;
  const int64_t group = small_quotient(Cells::row() * kChunkRows, group_size);
  const HalfOctet scale = load_octet(scales, group, column);
  const HalfOctet offset = load_octet(offsets, group, column);
  unpack_chunks<GemvFastOrder>(cells, qweight, [&](int64_t row, HalfOctet values) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) values[i] = __hfma2(__hsub2(values[i], biased_pair(0)), scale[i], offset[i]);
    store_octet(weight, row, column, values);
  });
}

Cells chunk_cells(const qc::Call& call, int columns_per_thread) {
  return {call.integer("k") / kChunkRows, call.integer("n") / columns_per_thread};
}

void run_pack_gemv(const qc::Call& call) {
  const auto qzeros = view<uint32_t>(call, "qzeros");
  launch_cells(call, pack_chunks<GemvOrder>, chunk_cells(call, kQuad), view<const uint8_t>(call, "codes"),
               call.data<Chunk>("qweight"));
  launch_cells(call, pack_gemv_scales, {qzeros.columns, qzeros.rows}, view<const uint8_t>(call, "zeros"),
               view<const half>(call, "scales"), qzeros, view<half>(call, "packed_scales"));
}

void run_pack_gemv_fast(const qc::Call& call) {
  const auto offsets = view<half>(call, "qzeros");
  launch_cells(call, pack_chunks<GemvFastOrder>, chunk_cells(call, kQuad), view<const uint8_t>(call, "codes"),
               call.data<Chunk>("qweight"));
  launch_cells(call, pack_gemv_fast_scales, {offsets.rows, offsets.columns}, view<const uint8_t>(call, "zeros"),
               view<const half>(call, "scales"), offsets, view<half>(call, "packed_scales"));
}

void run_dequantize_gemv(const qc::Call& call) {
  launch_cells(call, dequantize_gemv, chunk_cells(call, kOctet), call.data<const Chunk>("qweight"),
               view<const uint32_t>(call, "qzeros"), view<const half>(call, "packed_scales"),
               call.integer("group_size"), view<half>(call, "weight"));
}

void run_dequantize_gemv_fast(const qc::Call& call) {
  launch_cells(call, dequantize_gemv_fast, chunk_cells(call, kOctet), call.data<const Chunk>("qweight"),
               view<const half>(call, "qzeros"), view<const half>(call, "packed_scales"), call.integer("group_size"),
               view<half>(call, "weight"));
}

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
