// Marlin's tile order: repacking from GPTQ and AWQ, and dequantization (docs/formats/gptq-awq.md, section 5).
// A warp moves one tile of 16 x 64 codes through shared memory, so that both sides are coalesced.
#include "kernels/layout/half_octet.cuh"
#include "kernels/layout/marlin_scales.cuh"

namespace kernels {
namespace {

constexpr int kTileRows = 16;
constexpr int kTileColumns = 64;
constexpr int kCodesPerLane = kTileRows * kTileColumns / kWarpSize;
constexpr int kOctetsPerRow = kTileColumns / kOctet;

// A lane's 32 codes are one 16-byte vector at 4 bits, and two at 8.
template <int kBits>
constexpr int kQuadsPerLane = kCodesPerLane * kBits / kWordBits / kQuad;

struct Tile {
  // The padding puts the four rows that a warp reads at once in different banks.
  alignas(kOctet) uint8_t codes[kTileRows][kTileColumns + kOctet];

  // The code that tensor-core fragments want at position i of this lane.
  template <int kBits>
  __device__ uint8_t& lane_code(int i) {
    const int slot = i % kOctet;
    const int e = kBits == 4 ? slot % 4 * 2 + slot / 4 : slot / 4 * 4 + slot % 2 * 2 + slot / 2 % 2;
    const auto lane = static_cast<int>(threadIdx.x);
    return codes[2 * (lane % 4) + e % 2 + 8 * (e / 2 % 2)][16 * (i / kOctet) + 8 * (e / 4) + lane / 4];
  }

  __device__ Vector<uint8_t, kOctet>& octet(int row, int column) {
    return *reinterpret_cast<Vector<uint8_t, kOctet>*>(&codes[row][column]);
  }
};

// Blocks are columns of tiles, and their warps consecutive tile rows.
__device__ int64_t tile_first_row() { return Cells::row() * kTileRows; }
__device__ int64_t tile_first_column() { return int64_t{blockIdx.x} * kTileColumns; }

template <int kBits>
__device__ int64_t lane_first_word() {
  return Cells::column() * kQuadsPerLane<kBits> * kQuad;
}

// Calls visit(row, column) for this lane's share of the tile's octets.
template <class Visit>
__device__ void for_lane_octets(Visit visit) {
#pragma unroll
  for (int first = 0; first < kTileRows * kOctetsPerRow; first += kWarpSize) {
    const int octet = first + static_cast<int>(threadIdx.x);
    visit(octet / kOctetsPerRow, octet % kOctetsPerRow * kOctet);
  }
}

template <int kBits>
struct GptqSource {
  View<const uint32_t> qweight;
  const int* perm;

  __device__ Vector<uint8_t, kOctet> operator()(int64_t row, int64_t column) const {
    constexpr int kCodesPerWord = kWordBits / kBits;
    const int source = perm[row];
    Vector<uint8_t, kOctet> codes;
#pragma unroll
    for (int first = 0; first < kOctet; first += kQuad) {
      const Quad<uint32_t> words = qweight.load<kQuad>(source / kCodesPerWord, column + first);
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        codes[first + i] = (words[i] >> (source % kCodesPerWord * kBits)) & code_mask(kBits);
    }
    return codes;
  }
};

struct AwqSource {
  View<const uint32_t> qweight;

  __device__ Vector<uint8_t, kOctet> operator()(int64_t row, int64_t column) const {
    const uint32_t word = qweight(row, column / kOctet);
    Vector<uint8_t, kOctet> codes;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) codes[i] = nibble(word, interleaved_position(i));
    return codes;
  }
};

template <int kBits, class Source>
__global__ void repack_tiles(Source source, View<uint32_t> packed) {
  __shared__ Tile tiles[kBlockRows];
  if (Cells::row() >= packed.rows) return;
  Tile& tile = tiles[threadIdx.y];
  for_lane_octets([&](int row, int column) {
    tile.octet(row, column) = source(tile_first_row() + row, tile_first_column() + column);
  });
  __syncwarp();

  Quad<uint32_t> words[kQuadsPerLane<kBits>]{};
#pragma unroll
  for (int i = 0; i < kCodesPerLane; ++i) {
    const int word = i * kBits / kWordBits;
    words[word / kQuad][word % kQuad] |= uint32_t{tile.lane_code<kBits>(i)} << (i * kBits % kWordBits);
  }
#pragma unroll
  for (int i = 0; i < kQuadsPerLane<kBits>; ++i)
    packed.store(Cells::row(), lane_first_word<kBits>() + i * kQuad, words[i]);
}

__global__ void permute_scales(Cells cells, View<const half> scales, View<half> permuted) {
  if (!cells.has_this_thread()) return;
  permuted(Cells::row(), scale_position(Cells::column(), scales.rows > 1)) = scales(Cells::row(), Cells::column());
}

// The 8 x 8 transposition again: word w of a run takes nibble w of each of its eight words.
__global__ void permute_zeros(Cells cells, View<const uint32_t> qzeros, View<uint32_t> permuted) {
  if (!cells.has_this_thread()) return;
  const int64_t first_word = Cells::column() / kOctet * kOctet;
  const int position = interleaved_position(static_cast<int>(Cells::column() % kOctet));
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) word |= nibble(qzeros(Cells::row(), first_word + i), position) << (kNibbleBits * i);
  permuted(Cells::row(), Cells::column()) = interleave(word);
}

// `qzeros.data` is null in a symmetric layer.
template <int kBits>
__global__ void dequantize_tiles(View<const uint32_t> packed, View<const half> scales, View<const uint32_t> qzeros,
                                 int64_t group_size, View<half> weight) {
  __shared__ Tile tiles[kBlockRows];
  if (Cells::row() >= packed.rows) return;
  Tile& tile = tiles[threadIdx.y];
  Quad<uint32_t> words[kQuadsPerLane<kBits>];
#pragma unroll
  for (int i = 0; i < kQuadsPerLane<kBits>; ++i)
    words[i] = packed.load<kQuad>(Cells::row(), lane_first_word<kBits>() + i * kQuad);
#pragma unroll
  for (int i = 0; i < kCodesPerLane; ++i) {
    const int word = i * kBits / kWordBits;
    tile.lane_code<kBits>(i) = (words[word / kQuad][word % kQuad] >> (i * kBits % kWordBits)) & code_mask(kBits);
  }
  __syncwarp();

  // A tile lies in one group, and all of a lane's octets have the same columns.
  const int64_t group = small_quotient(tile_first_row(), group_size);
  const int64_t first_column = tile_first_column() + int64_t{threadIdx.x} % kOctetsPerRow * kOctet;
  const OctetScaling scaling{
      biased_octet([&](int i) { return marlin_zero(qzeros, group, first_column + i, kBits); }),
      gather_octet([&](int i) { return scales(group, scale_position(first_column + i, scales.rows > 1)); })};
  for_lane_octets([&](int row, int column) {
    const Vector<uint8_t, kOctet> codes = tile.octet(row, column);
    store_octet(weight, tile_first_row() + row, first_column,
                scaling.decode(biased_octet([&](int i) { return uint32_t{codes[i]}; })));
  });
}

dim3 tile_grid(const qc::Call& call) {
  return grid_of(call.integer("n") / kTileColumns, ceil_div(call.integer("k") / kTileRows, kBlockRows));
}

void launch_scale_permutation(const qc::Call& call, std::string_view from, std::string_view to) {
  const auto scales = view<const half>(call, from);
  launch_cells(call, permute_scales, {scales.rows, scales.columns}, scales, view<half>(call, to));
}

template <int kBits>
void launch_gptq_repack(const qc::Call& call) {
  launch(call, repack_tiles<kBits, GptqSource<kBits>>, tile_grid(call), standard_block(),
         GptqSource<kBits>{view<const uint32_t>(call, "qweight"), call.data<const int>("perm")},
         view<uint32_t>(call, "marlin_qweight"));
}

void run_marlin_repack(const qc::Call& call) {
  (call.integer("bits") == 4 ? launch_gptq_repack<4> : launch_gptq_repack<8>)(call);
  launch_scale_permutation(call, "scales", "marlin_scales");
  if (call.has_tensor("bias")) launch_scale_permutation(call, "bias", "marlin_bias");
}

void run_marlin_repack_awq(const qc::Call& call) {
  const auto qzeros = view<const uint32_t>(call, "qzeros");
  launch(call, repack_tiles<kNibbleBits, AwqSource>, tile_grid(call), standard_block(),
         AwqSource{view<const uint32_t>(call, "qweight")}, view<uint32_t>(call, "marlin_qweight"));
  launch_scale_permutation(call, "scales", "marlin_scales");
  launch_cells(call, permute_zeros, {qzeros.rows, qzeros.columns}, qzeros, view<uint32_t>(call, "marlin_qzeros"));
}

void run_marlin_dequantize(const qc::Call& call) {
  const auto qzeros = marlin_qzeros(call);
  const int64_t group_size = call.integer("group_size") < 0 ? call.integer("k") : call.integer("group_size");
  launch(call, call.integer("bits") == 4 ? dequantize_tiles<4> : dequantize_tiles<8>, tile_grid(call), standard_block(),
         view<const uint32_t>(call, "marlin_qweight"), view<const half>(call, "marlin_scales"), qzeros, group_size,
         view<half>(call, "weight"));
}

const qc::Registration kMarlinRepack({.name = "marlin.repack.cuda",
                                      .contract = "marlin.repack",
                                      .run = run_marlin_repack});
const qc::Registration kMarlinRepackAwq({.name = "marlin.repack_awq.cuda",
                                         .contract = "marlin.repack_awq",
                                         .run = run_marlin_repack_awq});
const qc::Registration kMarlinDequantize({.name = "marlin.dequantize.cuda",
                                          .contract = "marlin.dequantize",
                                          .accepts = "group_size%16",
                                          .run = run_marlin_dequantize});

}  // namespace
}  // namespace kernels
