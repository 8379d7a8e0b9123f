// A warp-specialised GEMM, C = A B^T: one warpgroup gives up registers and feeds a ring of three stages by TMA, and two
// take the registers and multiply. M and K are not multiples of the tile.
// The output is C as fp32 by rows, then a word that counts the waits that timed out.
#include "tensor_core.h"

constexpr int kRows = 136, kColumns = 128, kDepthBytes = 784;  // a stage is 128 bytes deep
constexpr int kStages = 3, kTiles = (kDepthBytes + 127) / 128, kBytesOfA = 128 * 128, kBytesOfB = 64 * 128;

struct Shared {
  uint8_t a[kStages][kBytesOfA], b[kStages][kBytesOfB];
  float c[128][64];
  uint64_t full[kStages], empty[kStages];
};

enum Kind : uint8_t { kHalves, kBrainHalves, kQuarters };

template <Kind kKind>
__device__ void wgmma(float (&d)[32], uint32_t a, uint32_t b, int accumulate) {
  // K-major with the 128-byte swizzle, and 1024 bytes between groups of 8 rows. The mask removes the block's rank.
  const auto descriptor = [](uint32_t address) { return 0x4000004000010000ull | (address & 0x3ffff) >> 4; };
#define F8(i)                                                                                           \
  "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), \
      "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define WGMMA(OPCODE, IMMEDIATES)                                                                         \
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %34, 0;\nwgmma.mma_async.sync.aligned." OPCODE           \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
               "%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, p, " IMMEDIATES ";\n}"                        \
               : F8(0), F8(8), F8(16), F8(24)                                                             \
               : "l"(descriptor(a)), "l"(descriptor(b)), "r"(accumulate))
  if constexpr (kKind == kHalves) WGMMA("m64n64k16.f32.f16.f16", "1, 1, 0, 0");
  if constexpr (kKind == kBrainHalves) WGMMA("m64n64k16.f32.bf16.bf16", "1, 1, 0, 0");
  if constexpr (kKind == kQuarters) WGMMA("m64n64k32.f32.e4m3.e4m3", "1, 1");
}

__device__ bool elected() {
  uint32_t result;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(result));
  return result;
}

// With kPair, two blocks share their columns: each fetches half of B's tile and sends it to both.
template <Kind kKind, bool kPair>
__global__ void __launch_bounds__(384, 1)
    gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
         const __grid_constant__ CUtensorMap c, uint32_t* timeouts) {
  Shared& shared = *reinterpret_cast<Shared*>(aligned_shared());
  const auto full = [&](int tile) { return shared_address(&shared.full[tile % kStages]); };
  const auto empty = [&](int tile) { return shared_address(&shared.empty[tile % kStages]); };
  const int group = threadIdx.x / 128, t = threadIdx.x % 128, row = 128 * blockIdx.x, column = 64 * blockIdx.y;
  if (threadIdx.x < kStages) barrier_init(full(threadIdx.x), 1), barrier_init(empty(threadIdx.x), kPair ? 16 : 8);
  kPair ? cluster_sync() : __syncthreads();

  int late = 0;
  if (group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (t < 32 && elected()) {
      for (int tile = 0; tile < kTiles; ++tile) {
        const int stage = tile % kStages, k = tile * (kKind == kQuarters ? 128 : 64);
        late += !barrier_wait(empty(tile), tile / kStages % 2 ^ 1);  // parity 1 passes at once on a new barrier
        if (late) break;
        arrive_expecting(full(tile), kBytesOfA + kBytesOfB);
#define LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        asm volatile(LOAD " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(shared.a[stage])), "l"(&a),
                     "r"(full(tile)), "r"(k), "r"(row)
                     : "memory");
        if constexpr (kPair)
          asm volatile(LOAD ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(
                           shared_address(shared.b[stage]) + cluster_rank() * kBytesOfB / 2),
                       "l"(&b), "r"(full(tile)), "r"(k), "r"(column + 32 * cluster_rank()), "h"(uint16_t{3})
                       : "memory");
        else
          asm volatile(LOAD " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(shared.b[stage])), "l"(&b),
                       "r"(full(tile)), "r"(k), "r"(column)
                       : "memory");
      }
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const int half = group - 1;
    float d[32] = {};
    for (int tile = 0; tile < kTiles; ++tile) {
      late += !barrier_wait(full(tile), tile / kStages % 2);
      __syncwarp();
      const uint32_t at_a = shared_address(shared.a[tile % kStages]) + half * kBytesOfA / 2;
      const uint32_t at_b = shared_address(shared.b[tile % kStages]);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int step = 0; step < 4; ++step) wgmma<kKind>(d, at_a + 32 * step, at_b + 32 * step, tile + step);
      asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (tile > 0 && t % 32 == 0) {  // the previous tile is done with, so each warp hands back its stage
        if constexpr (kPair)
          arrive_in_block(empty(tile - 1), 0), arrive_in_block(empty(tile - 1), 1);
        else
          asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty(tile - 1)) : "memory");
      }
    }
    __syncwarp();
    asm volatile("wgmma.wait_group.sync.aligned 0;" : F8(0), F8(8), F8(16), F8(24)::"memory");
#pragma unroll
    for (int i = 0; i < 32; ++i)
      shared.c[64 * half + t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
    fence_async();
    asm volatile("bar.sync %0, 128;" ::"r"(group) : "memory");
    if (t == 0)
      asm volatile(
          "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];\n"
          "cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::"l"(&c),
          "r"(shared_address(shared.c[64 * half])), "r"(column), "r"(row + 64 * half)
          : "memory");
  }
  if (late) atomicAdd(timeouts, late);
  if (kPair) cluster_sync();
}

CUtensorMap matrix_map(void* address, int element_bytes, cuuint64_t rows, cuuint64_t row_bytes, cuuint32_t box_rows) {
  const bool is_c = element_bytes == 4;
  const cuuint64_t size[] = {row_bytes / element_bytes, rows};
  const cuuint32_t box[] = {is_c ? 64u : 128u / element_bytes, box_rows}, steps[] = {1, 1};
  const auto type = is_c                 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                    : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                         : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  CUtensorMap map;
  CHECK(tensor_map_encoder()(&map, type, 2, address, size, &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                             is_c ? CU_TENSOR_MAP_SWIZZLE_NONE : CU_TENSOR_MAP_SWIZZLE_128B,
                             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

Bytes packed(const std::vector<Words>& matrix, int size) {
  Bytes bytes(matrix.size() * kDepthBytes);
  for (size_t i = 0; i < bytes.size(); i += size)
    put(bytes.data(), i, size, matrix[i / kDepthBytes][i % kDepthBytes / size]);
  return bytes;
}

template <Kind kKind, bool kPair>
Bytes product(Random& random, bool on_device) {
  const Format& f = kKind == kHalves ? kF16 : kKind == kBrainHalves ? kBf16 : kE4m3;
  const Types types{kF32, f, f};
  Operands o = make_operands(random, kUnit, types, kRows, kColumns, kDepthBytes / f.bytes);
  Words c(kRows * kColumns + 1);
  if (on_device) {
    uint32_t* output = upload(c);
    const CUtensorMap map_a = matrix_map(upload(packed(o.a, f.bytes)), f.bytes, kRows, kDepthBytes, 128);
    const CUtensorMap map_b = matrix_map(upload(packed(o.b, f.bytes)), f.bytes, kColumns, kDepthBytes, kPair ? 32 : 64);
    const CUtensorMap map_c = matrix_map(output, 4, kRows, 4 * kColumns, 64);
    const auto kernel = gemm<kKind, kPair>;
    const int shared = sizeof(Shared) + 1024;
    CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
    if (kPair)
      CHECK(launch_clusters(kernel, {2, 2}, 2, 384, shared, map_a, map_b, map_c, output + kRows * kColumns));
    else
      kernel<<<dim3(2, 2), 384, shared>>>(map_a, map_b, map_c, output + kRows * kColumns);
    return download(output, 4 * c.size());
  }
  const int step = 32 / f.bytes, padded = kTiles * 128 / f.bytes;
  for (Words& row : o.a) row.resize(padded);
  for (Words& column : o.b) column.resize(padded);
  for (int k = 0; k < padded; k += step) {
    for (int i = 0; i < kRows * kColumns; ++i) {
      const uint32_t *a = &o.a[i / kColumns][k], *b = &o.b[i % kColumns][k];
      c[i] = fused_dot(types, Words(a, a + step), Words(b, b + step), c[i]);
    }
  }
  return as_bytes(c);
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {
                       {"f16", product<kHalves, false>},
                       {"e4m3", product<kQuarters, false>},
                       {"bf16_multicast", product<kBrainHalves, true>},
                   });
}
