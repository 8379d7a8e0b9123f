// Marlin's tile order: repacking from GPTQ and AWQ, and dequantization (docs/formats/gptq-awq.md, section 5).
// Tiles of 16 x 64 codes go through shared memory, so that both sides are coalesced.
#include "kernels/layout/half_octet.cuh"
#include "kernels/layout/marlin_scales.cuh"
#include "kernels/layout/sorted_rows.cuh"

namespace kernels {
namespace {

constexpr int kTileRows = 16;
constexpr int kTileColumns = 64;
constexpr int kOctetsPerRow = kTileColumns / kOctet;

// A tile is four blocks of 16 x 16, side by side. Each lane of a product has eight codes of each.
constexpr int kBlockColumns = 16;
constexpr int kBlocksPerTile = kTileColumns / kBlockColumns;

// Those codes are in four rows, 0 to 3, of two columns that are eight apart.
__device__ constexpr int fragment_row(int lane, int row) { return 2 * (lane % kQuad) + row % 2 + kOctet * (row / 2); }

// Their order in a word, or at 8 bits in two: the slot that holds 4 * column + row.
template <int kBits>
__device__ constexpr int fragment_slot(int code) {
  if (kBits == kNibbleBits) return interleaved_position(code);
  return code / kQuad * kQuad + code % 2 * 2 + code / 2 % 2;
}

struct Tile {
  // The padding puts the four rows that a warp reads at once in different banks.
  alignas(kOctet) uint8_t codes[kTileRows][kTileColumns + kOctet];

  // At 8 bits a warp works in both halves of those rows at once. Swapping the octets in the right half parts their
  // banks.
  __device__ uint8_t& code_at(int row, int column) {
    return codes[row][column ^ (column / (kTileColumns / 2) * kOctet)];
  }

  // Calls visit(code, word, shift) for each code of the tile's packed 16-byte vector number `quad`.
  template <int kBits, class Visit>
  __device__ void for_codes_in_quad(int quad, Visit visit) {
    constexpr int kBlocksPerQuad = kQuad * kWordBits / kBits / kOctet;
    const int lane = quad * kBlocksPerQuad / kBlocksPerTile;
    const int first_column = quad * kBlocksPerQuad % kBlocksPerTile * kBlockColumns + lane / kQuad;
#pragma unroll
    for (int i = 0; i < kBlocksPerQuad * kOctet; ++i) {
      const int block = i / kOctet;
      const int code = i % kOctet;
      const int column = first_column + block * kBlockColumns + code / kQuad * kOctet;
      const int bit = (block * kOctet + fragment_slot<kBits>(code)) * kBits;
      visit(code_at(fragment_row(lane, code % kQuad), column), bit / kWordBits, bit % kWordBits);
    }
  }

  __device__ Vector<uint8_t, kOctet>& octet(int row, int column) {
    return *reinterpret_cast<Vector<uint8_t, kOctet>*>(&code_at(row, column));
  }
};

// Blocks are columns of tiles.
__device__ int64_t tile_first_column() { return int64_t{blockIdx.x} * kTileColumns; }

// All of a lane's octets have the same columns.
__device__ int lane_octet_column() { return static_cast<int>(threadIdx.x) % kOctetsPerRow * kOctet; }

// Calls visit(row) for each of them. Half a warp takes two rows that are eight apart, whose banks differ.
template <class Visit>
__device__ void for_lane_rows(Visit visit) {
#pragma unroll
  for (int first = 0; first < kTileRows; first += kWarpSize / kOctetsPerRow) {
    const int turn = first + static_cast<int>(threadIdx.x) / kOctetsPerRow;
    visit(turn / 2 + turn % 2 * kOctet);
  }
}

// Packs GPTQ's sorted rows. A task is one block's codes for four lanes that have the same rows and neighbouring
// columns.
template <int kCodeBits>
struct FragmentPacker {
  static constexpr int kBits = kCodeBits;
  static constexpr int kNarrowestStrip = kBlockColumns;
  static constexpr int kTasksPerBlock = kWarpSize / kQuad;
  static constexpr int kBlockWords = kOctet * kBits / kWordBits;  // Of one lane.

  View<uint32_t> packed;  // [k / 16, n * bits / 2]

  __host__ __device__ static int tasks(int rows, int columns) {
    return rows / kTileRows * (columns / kBlockColumns) * kTasksPerBlock;
  }

  template <class Strip>
  __device__ void pack(const Strip& strip, int task) const {
    // Neighbouring tasks go along a row, a quad in the left half of each block at a time.
    constexpr int kQuadsPerHalf = kOctet / kQuad;
    const int tasks_across = strip.columns / kBlockColumns * kQuadsPerHalf;
    const int block = task % tasks_across / kQuadsPerHalf;
    const int first_column = task % kQuadsPerHalf * kQuad;
    const int first_lane = first_column * kQuad + task / tasks_across % kQuad;
    const int tile_row = task / tasks_across / kQuad;

    // Blocks that are two apart have the same banks, so they start with different halves.
    uint64_t fragments[kQuad]{};
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const int side = turn ^ (block / 2);
      const int column = block * kBlockColumns + side * kOctet + first_column;
      const int side_shift = side * fragment_slot<kBits>(kQuad) * kBits;
#pragma unroll
      for (int row = 0; row < kQuad; ++row) {
        const Quad<uint32_t> codes = strip.codes(tile_row * kTileRows + fragment_row(first_lane, row), column);
#pragma unroll
        for (int i = 0; i < kQuad; ++i)
          fragments[i] |= uint64_t{codes[i] << (fragment_slot<kBits>(row) * kBits)} << side_shift;
      }
    }

    using Fragment = std::conditional_t<kBlockWords == 1, uint32_t, uint64_t>;
    const int64_t block_in_row = strip.first_column / kBlockColumns + block;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int64_t lane_in_row = block_in_row / kBlocksPerTile * kWarpSize + first_lane + i * kQuad;
      const int64_t word = (lane_in_row * kBlocksPerTile + block_in_row % kBlocksPerTile) * kBlockWords;
      store_whole(&packed(tile_row, word), static_cast<Fragment>(fragments[i]));
    }
  }
};

// A warp takes one tile.
__global__ void repack_awq_tiles(View<const uint32_t> qweight, View<uint32_t> packed) {
  __shared__ Tile tiles[kBlockRows];
  if (Cells::row() >= packed.rows) return;
  Tile& tile = tiles[threadIdx.y];
  for_lane_rows([&](int row) {
    const uint32_t word = qweight(Cells::row() * kTileRows + row, (tile_first_column() + lane_octet_column()) / kOctet);
    Vector<uint8_t, kOctet> codes;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) codes[i] = nibble(word, interleaved_position(i));
    tile.octet(row, lane_octet_column()) = codes;
  });
  __syncwarp();

  Quad<uint32_t> words{};
  tile.for_codes_in_quad<kNibbleBits>(static_cast<int>(threadIdx.x),
                                      [&](uint32_t code, int word, int shift) { words[word] |= code << shift; });
  packed.store(Cells::row(), Cells::column() * kQuad, words);
}

__global__ void permute_scales(Cells cells, View<const half> scales, View<half> permuted) {
  if (!cells.has_this_thread()) return;
  permuted(Cells::row(), scale_position(Cells::column(), scales.rows > 1)) = scales(Cells::row(), Cells::column());
}

// The 8 x 8 transposition again: word w of a run takes nibble w of each of its eight words.
__global__ void permute_zeros(Cells cells, View<const uint32_t> qzeros, View<uint32_t> permuted) {
  if (Cells::row() >= cells.rows) return;
  const uint32_t own_word = cells.has_this_thread() ? qzeros(Cells::row(), Cells::column()) : 0;
  const int position = interleaved_position(static_cast<int>(Cells::column() % kOctet));
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    word |= nibble(__shfl_sync(kAllLanes, own_word, i, kOctet), position) << (kNibbleBits * i);
  if (cells.has_this_thread()) permuted(Cells::row(), Cells::column()) = interleave(word);
}

// One group's scales and zero points of a column of tiles. A lane's own are scattered, so the warp fetches them whole.
struct TileGroup {
  alignas(uint32_t) half scales[kTileColumns];
  uint32_t zeros[kOctetsPerRow];

  // `qzeros.data` is null in a symmetric layer. The warp must synchronise before it fetches another group.
  __device__ OctetScaling fetch(View<const half> all_scales, View<const uint32_t> qzeros, int64_t group, int bits) {
    const unsigned lane = threadIdx.x;
    const bool has_zeros = qzeros.data != nullptr;
    reinterpret_cast<uint32_t*>(scales)[lane] =
        reinterpret_cast<const uint32_t*>(&all_scales(group, tile_first_column()))[lane];
    if (has_zeros && lane < kOctetsPerRow) zeros[lane] = qzeros(group, tile_first_column() / kOctet + lane);
    __syncwarp();
    const View<const uint32_t> own_zeros{has_zeros ? zeros : nullptr, 1, kOctetsPerRow};
    const int column = lane_octet_column();
    return {biased_halves<kOctet>([&](int i) { return marlin_zero(own_zeros, 0, column + i, bits); }),
            gather_halves<kOctet>([&](int i) { return scales[scale_position(column + i, all_scales.rows > 1)]; })};
  }
};

// A warp takes so many tiles below one another, so that it fetches a large group's scales less often.
constexpr int kTilesPerWarp = 4;

// Without a bound, nvcc keeps every address in a register, and too few warps are left to hide the loads.
constexpr int kLeastResidentBlocks = 3;

template <int kBits>
__global__ void __launch_bounds__(kBlockThreads, kLeastResidentBlocks)
    dequantize_tiles(View<const uint32_t> packed, View<const half> scales, View<const uint32_t> qzeros,
                     int64_t group_size, View<half> weight) {
  constexpr int kTileQuads = kTileRows * kTileColumns * kBits / kWordBits / kQuad;
  __shared__ Tile tiles[kBlockRows];
  __shared__ TileGroup groups[kBlockRows];
  Tile& tile = tiles[threadIdx.y];
  OctetScaling scaling{};
  int64_t loaded_group = -1;
  const int64_t end_row = min(packed.rows, (Cells::row() + 1) * kTilesPerWarp);
  for (int64_t tile_row = Cells::row() * kTilesPerWarp; tile_row < end_row; ++tile_row) {
    // A tile lies in one group.
    const int64_t group = small_quotient(tile_row * kTileRows, group_size);
    if (group != loaded_group) scaling = groups[threadIdx.y].fetch(scales, qzeros, group, kBits);
    loaded_group = group;
#pragma unroll
    for (int first = 0; first < kTileQuads; first += kWarpSize) {
      const int quad = first + static_cast<int>(threadIdx.x);
      const Quad<uint32_t> words = packed.load<kQuad>(tile_row, (int64_t{blockIdx.x} * kTileQuads + quad) * kQuad);
      tile.for_codes_in_quad<kBits>(
          quad, [&](uint8_t& code, int word, int shift) { code = (words[word] >> shift) & code_mask(kBits); });
    }
    __syncwarp();

    for_lane_rows([&](int row) {
      const Vector<uint8_t, kOctet> codes = tile.octet(row, lane_octet_column());
      store_halves(weight, tile_row * kTileRows + row, tile_first_column() + lane_octet_column(),
                   scaling.decode(biased_halves<kOctet>([&](int i) { return uint32_t{codes[i]}; })));
    });
    __syncwarp();
  }
}

dim3 tile_grid(const qc::Call& call, int64_t tiles_per_warp) {
  return grid_of(call.integer("n") / kTileColumns,
                 ceil_div(call.integer("k") / kTileRows, kBlockRows * tiles_per_warp));
}

void launch_scale_permutation(const qc::Call& call, std::string_view from, std::string_view to) {
  const auto scales = view<const half>(call, from);
  launch_cells(call, permute_scales, {scales.rows, scales.columns}, scales, view<half>(call, to));
}

template <int kBits>
void launch_gptq_repack(const qc::Call& call) {
  const FragmentPacker<kBits> packer{view<uint32_t>(call, "marlin_qweight")};
  SortedRepack<FragmentPacker<kBits>>(call).run(call.data<const int>("perm"), packer);
}

qc::Plan plan_marlin_repack(const qc::Call& call) {
  if (call.integer("bits") == 4) return SortedRepack<FragmentPacker<4>>(call).plan();
  return SortedRepack<FragmentPacker<8>>(call).plan();
}

void run_marlin_repack(const qc::Call& call) {
  (call.integer("bits") == 4 ? launch_gptq_repack<4> : launch_gptq_repack<8>)(call);
  launch_scale_permutation(call, "scales", "marlin_scales");
  if (call.has_tensor("bias")) launch_scale_permutation(call, "bias", "marlin_bias");
}

void run_marlin_repack_awq(const qc::Call& call) {
  const auto qzeros = view<const uint32_t>(call, "qzeros");
  launch(call, repack_awq_tiles, tile_grid(call, 1), standard_block(), view<const uint32_t>(call, "qweight"),
         view<uint32_t>(call, "marlin_qweight"));
  launch_scale_permutation(call, "scales", "marlin_scales");
  launch_cells(call, permute_zeros, {qzeros.rows, qzeros.columns}, qzeros, view<uint32_t>(call, "marlin_qzeros"));
}

void run_marlin_dequantize(const qc::Call& call) {
  const auto qzeros = marlin_qzeros(call);
  const int64_t group_size = call.integer("group_size") < 0 ? call.integer("k") : call.integer("group_size");
  launch(call, call.integer("bits") == 4 ? dequantize_tiles<4> : dequantize_tiles<8>, tile_grid(call, kTilesPerWarp),
         standard_block(), view<const uint32_t>(call, "marlin_qweight"), view<const half>(call, "marlin_scales"),
         qzeros, group_size, view<half>(call, "weight"));
}

const qc::Registration kMarlinRepack(
    {.name = "marlin.repack.cuda", .contract = "marlin.repack", .plan = plan_marlin_repack, .run = run_marlin_repack});
const qc::Registration kMarlinRepackAwq({.name = "marlin.repack_awq.cuda",
                                         .contract = "marlin.repack_awq",
                                         .run = run_marlin_repack_awq});
const qc::Registration kMarlinDequantize({.name = "marlin.dequantize.cuda",
                                          .contract = "marlin.dequantize",
                                          .accepts = "group_size%16",
                                          .run = run_marlin_dequantize});

}  // namespace
}  // namespace kernels
