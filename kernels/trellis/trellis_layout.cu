// EXL3's rings of bits: packing states into them, and decoding them to the inner matrix.
#include "kernels/trellis/codebook.cuh"

namespace kernels {
namespace {

// A thread writes one word, whose first bit is its highest. The states at its ends may reach beyond it.
__global__ void pack_rings(const uint16_t* __restrict__ states, int bits, int64_t count, uint32_t* __restrict__ words) {
  if (flat_thread() >= count) return;
  const int ring_words = bits * kTrellisValues / kRingWordBits;
  const uint16_t* tile = states + flat_thread() / ring_words * kTrellisValues;
  const int end_bit = static_cast<int>(flat_thread() % ring_words + 1) * kRingWordBits;
  uint64_t window = 0;
  int t = (end_bit - kRingWordBits) / bits;
  for (; t * bits < end_bit; ++t) window = (window << bits) | (tile[t] & ((1U << bits) - 1));
  words[flat_thread()] = static_cast<uint32_t>(window >> (t * bits - end_bit));
}

// A warp takes a tile, and a lane its four pairs of rows.
template <class Codebook>
__global__ void reconstruct_tiles(const uint32_t* __restrict__ trellis, int bits, View<half> inner) {
  const int64_t across = inner.columns / kTrellisSide;
  const int64_t tile_column = int64_t{blockIdx.x} * kBlockRows + threadIdx.y;
  if (tile_column >= across) return;
  const uint32_t* words = trellis + (blockIdx.y * across + tile_column) * (bits * kTrellisValues / kRingWordBits);
  const auto lane = static_cast<int>(threadIdx.x);
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const StatePair pair(lane * kQuad + i, bits);
    const half2 values = pair.decode<Codebook>(words[pair.earlier_word], words[pair.last_word], bits);
    const int64_t row = int64_t{blockIdx.y} * kTrellisSide + lane % 4 * 2 + i % 2 * 8;
    const int64_t column = tile_column * kTrellisSide + lane / 4 + i / 2 * 8;
    inner(row, column) = values.x;
    inner(row + 1, column) = values.y;
  }
}

void run_trellis_pack(const qc::Call& call) {
  const int64_t count = call.integer("k") * call.integer("n") * call.integer("bits") / kRingWordBits;
  launch_flat(call, pack_rings, count, call.data<const uint16_t>("states"), static_cast<int>(call.integer("bits")),
              count, call.data<uint32_t>("trellis"));
}

void run_reconstruct(const qc::Call& call) {
  const auto inner = view<half>(call, "inner");
  with_codebook(call, [&]<class Codebook>(Codebook) {
    launch(call, reconstruct_tiles<Codebook>,
           grid_of(ceil_div(inner.columns / kTrellisSide, kBlockRows), inner.rows / kTrellisSide), standard_block(),
           call.data<const uint32_t>("trellis"), static_cast<int>(call.integer("bits")), inner);
  });
}

const qc::Registration kTrellisPack({.name = "exl3.pack.cuda", .contract = "exl3.pack", .run = run_trellis_pack});
const qc::Registration kReconstruct({.name = "exl3.reconstruct.cuda",
                                     .contract = "exl3.reconstruct",
                                     .run = run_reconstruct});

}  // namespace
}  // namespace kernels
