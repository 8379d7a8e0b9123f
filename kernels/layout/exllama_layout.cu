// exllama's load-time steps on 4-bit GPTQ tensors, and the dequantization of their result.
#include "kernels/layout/zero_points.cuh"

namespace kernels {
namespace {

// A stable counting sort with one warp for each group: count the rows of earlier groups, then append its own in order.
__global__ void order_rows_by_group(const int* __restrict__ g_idx, int rows, int* __restrict__ perm) {
  const auto group = static_cast<int>(blockIdx.x);
  const auto lane = static_cast<int>(threadIdx.x);
  int earlier = 0;
  for (int row = lane; row < rows; row += kWarpSize) earlier += g_idx[row] < group ? 1 : 0;
  int next = __reduce_add_sync(kAllLanes, earlier);
  for (int first = 0; first < rows; first += kWarpSize) {
    const bool member = first + lane < rows && g_idx[first + lane] == group;
    const unsigned members = __ballot_sync(kAllLanes, member ? 1 : 0);
    if (member) perm[next + __popc(members & code_mask(lane))] = first + lane;
    next += __popc(members);
  }
}

// A thread builds one word for each of four columns.
__global__ void gather_nibble_rows(Cells cells, View<const uint32_t> qweight, const int* __restrict__ perm,
                                   View<uint32_t> sorted) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kQuad;
  Quad<uint32_t> words{};
#pragma unroll
  for (int row = 0; row < kOctet; ++row) {
    const int source = perm[Cells::row() * kOctet + row];
    const Quad<uint32_t> from = qweight.load<kQuad>(source / kOctet, column);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) words[i] |= nibble(from[i], source % kOctet) << (kNibbleBits * row);
  }
  sorted.store(Cells::row(), column, words);
}

__global__ void shuffle_words(Quad<uint32_t>* __restrict__ quads, int64_t count) {
  if (flat_thread() >= count) return;
  Quad<uint32_t> words = quads[flat_thread()];
#pragma unroll
  for (int i = 0; i < kQuad; ++i) words[i] = interleave(words[i]);
  quads[flat_thread()] = words;
}

// A thread expands eight rows of eight columns. v2 undoes both the shuffle and the sort.
template <bool kVersion2>
__global__ void dequantize_exllama(Cells cells, View<const uint32_t> qweight, View<const uint32_t> qzeros,
                                   View<const half> scales, const int* __restrict__ perm, int64_t group_size,
                                   ZeroDecoder decoder, View<half> weight) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kOctet;
  const int64_t first_row = Cells::row() * kOctet;
  const int64_t group = small_quotient(first_row, group_size);
  const CodeTile tile = load_tile(qweight, Cells::row(), column, kNibbleBits);
  const OctetScaling scaling{decoder.biased_zeros(qzeros, group, Cells::column()), load_octet(scales, group, column)};
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    const HalfOctet codes = biased_row(tile, kVersion2 ? interleaved_position(i) : i);
    store_octet(weight, kVersion2 ? perm[first_row + i] : first_row + i, column, scaling.decode(codes));
  }
}

void run_exllama_sort(const qc::Call& call) {
  const auto qweight = view<const uint32_t>(call, "qweight");
  int* perm = call.data<int>("perm");
  launch(call, order_rows_by_group, grid_of(call.integer("groups")), kWarpSize, call.data<const int>("g_idx"),
         static_cast<int>(call.integer("k")), perm);
  launch_cells(call, gather_nibble_rows, {qweight.rows, qweight.columns / kQuad}, qweight, perm,
               view<uint32_t>(call, "sorted_qweight"));
}

void run_exllama_shuffle(const qc::Call& call) {
  const auto qweight = view<uint32_t>(call, "qweight");
  const int64_t count = qweight.rows * qweight.columns / kQuad;
  launch_flat(call, shuffle_words, count, call.data<Quad<uint32_t>>("qweight"), count);
}

void run_exllama_dequantize(const qc::Call& call) {
  const auto qweight = view<const uint32_t>(call, "qweight");
  launch_cells(call, call.integer("version") == 2 ? dequantize_exllama<true> : dequantize_exllama<false>,
               {qweight.rows, qweight.columns / kOctet}, qweight, view<const uint32_t>(call, "qzeros"),
               view<const half>(call, "scales"), call.data<const int>("perm"), call.integer("group_size"),
               ZeroDecoder(zero_reader(call), kNibbleBits), view<half>(call, "weight"));
}

const qc::Registration kExllamaSort({.name = "exllama.sort.cuda", .contract = "exllama.sort", .run = run_exllama_sort});
const qc::Registration kExllamaShuffle({.name = "exllama.shuffle.cuda",
                                        .contract = "exllama.shuffle",
                                        .run = run_exllama_shuffle});
const qc::Registration kExllamaDequantize({.name = "exllama.dequantize.cuda",
                                           .contract = "exllama.dequantize",
                                           .accepts = "group_size%8",
                                           .run = run_exllama_dequantize});

}  // namespace
}  // namespace kernels
