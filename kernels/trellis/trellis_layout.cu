// EXL3's rings of bits: packing states into them, and decoding them to the inner matrix.
#include "kernels/trellis/codebook.cuh"

namespace kernels {
namespace {

constexpr int kByteBits = 8;
constexpr int kMostStepBits = 8;
constexpr int kLaneStates = kTrellisValues / kWarpSize;

__host__ __device__ constexpr int ring_words(int bits) { return bits * kTrellisValues / kRingWordBits; }

// A warp takes a tile. The new bits of a lane's eight states are `bits` whole bytes, which it puts into the ring.
__global__ void pack_rings(const uint16_t* __restrict__ states, int bits, int64_t tiles, uint32_t* __restrict__ words) {
  __shared__ uint32_t rings[kBlockRows][ring_words(kMostStepBits)];
  const int64_t tile = int64_t{blockIdx.x} * kBlockRows + threadIdx.y;
  if (tile >= tiles) return;
  const auto lane = static_cast<int>(threadIdx.x);
  const auto own =
      View<const uint16_t>{states, tiles, kTrellisValues}.load<kLaneStates>(tile, int64_t{lane} * kLaneStates);
  uint64_t window = 0;
#pragma unroll
  for (int i = 0; i < kLaneStates; ++i) window = (window << bits) | (own[i] & ((1U << bits) - 1));

  // A word's first bit is its highest, so its bytes are in reverse order.
  constexpr int kReversed = sizeof(uint32_t) - 1;
  uint32_t* ring = rings[threadIdx.y];
  for (int byte = 0; byte < bits; ++byte)
    reinterpret_cast<uint8_t*>(ring)[(lane * bits + byte) ^ kReversed] = window >> ((bits - 1 - byte) * kByteBits);
  __syncwarp();
  for (int word = lane; word < ring_words(bits); word += kWarpSize) words[tile * ring_words(bits) + word] = ring[word];
}

// A block takes eight tiles side by side, a warp one of them, and a lane its four pairs of rows. Rings and values both
// go through shared memory, since lanes share words and their values are scattered.
template <class Codebook>
__global__ void reconstruct_tiles(const uint32_t* __restrict__ trellis, int bits, View<half> inner) {
  constexpr int kBlockColumns = kBlockRows * kTrellisSide;
  constexpr int kStoredAtOnce = sizeof(uint4) / sizeof(half);
  __shared__ uint32_t rings[kBlockRows][ring_words(kMostStepBits)];
  // The padding puts the four rows that a warp writes at once in different banks.
  __shared__ alignas(uint4) half values[kTrellisSide][kBlockColumns + kStoredAtOnce];

  const int64_t across = inner.columns / kTrellisSide;
  const int64_t tile_column = int64_t{blockIdx.x} * kBlockRows + threadIdx.y;
  const auto lane = static_cast<int>(threadIdx.x);
  if (tile_column < across) {
    const uint32_t* words = trellis + (blockIdx.y * across + tile_column) * ring_words(bits);
    uint32_t* ring = rings[threadIdx.y];
    for (int word = lane; word < ring_words(bits); word += kWarpSize) ring[word] = words[word];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const StatePair pair(lane * kQuad + i, bits);
      const half2 decoded = pair.decode<Codebook>(ring[pair.earlier_word], ring[pair.last_word], bits);
      const int row = lane % 4 * 2 + i % 2 * 8;
      const int column = static_cast<int>(threadIdx.y) * kTrellisSide + lane / 4 + i / 2 * 8;
      values[row][column] = decoded.x;
      values[row + 1][column] = decoded.y;
    }
  }
  __syncthreads();

  const int first_value = (static_cast<int>(threadIdx.y) * kWarpSize + lane) * kStoredAtOnce;
  const int row = first_value / kBlockColumns;
  const int column = first_value % kBlockColumns;
  const int64_t inner_column = int64_t{blockIdx.x} * kBlockColumns + column;
  if (inner_column >= inner.columns) return;
  const uint4 stored = *reinterpret_cast<const uint4*>(&values[row][column]);
  store_whole(&inner(int64_t{blockIdx.y} * kTrellisSide + row, inner_column), stored);
}

void run_trellis_pack(const qc::Call& call) {
  const int64_t tiles = call.integer("k") * call.integer("n") / kTrellisValues;
  launch(call, pack_rings, grid_of(ceil_div(tiles, kBlockRows)), standard_block(), call.data<const uint16_t>("states"),
         static_cast<int>(call.integer("bits")), tiles, call.data<uint32_t>("trellis"));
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
