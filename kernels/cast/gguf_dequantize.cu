// Expands GGUF's blocks. They have odd sizes and scattered fields, so a thread block first copies those of 4096 values
// to shared memory in whole sectors. In every type, four neighbouring values have their bits in four neighbouring
// bytes.
#include <array>

#include "kernels/cast/narrow_floats.cuh"

namespace kernels::cast {
namespace {

enum class BlockKind : uint8_t {
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ8_0,
  kIq4Nl,
  kMxfp4,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Xs
};

struct GgufType {
  BlockKind kind;
  int size_shift;  // A block has 2 to this power values.
  int bytes;
};

constexpr int kStagedValues = 4096;
constexpr int kMostStagedBytes = kStagedValues / 32 * 34;  // Q8_0's.
constexpr uint32_t kEachByte = 0x01010101;

// A block in shared memory. The offsets below are those of the table in docs/formats/gguf.md.
struct StagedBlock {
  const uint8_t* bytes;

  [[nodiscard]] __device__ int field(int byte, int first_bit, int bits) const {
    return (bytes[byte] >> first_bit) & ((1 << bits) - 1);
  }
  // Of the types whose blocks have an even size.
  [[nodiscard]] __device__ uint32_t pair(int byte) const { return *reinterpret_cast<const uint16_t*>(bytes + byte); }
  [[nodiscard]] __device__ float half_at(int byte) const { return half_from_bits(pair(byte)); }
  // The same field of four neighbouring bytes, each at the bottom of its byte.
  [[nodiscard]] __device__ uint32_t fields(int byte, int first_bit, int bits) const {
    return ((pair(byte) | pair(byte + 2) << 16) >> first_bit) & (((1U << bits) - 1) * kEachByte);
  }

  // From value i of 32, whose first half is in the low nibbles.
  [[nodiscard]] __device__ uint32_t nibbles(int first_byte, int i) const {
    return fields(first_byte + i % 16, i / 16 * 4, 4);
  }
  // From value i of 256, with two bits for each in 64 bytes.
  [[nodiscard]] __device__ uint32_t crumbs(int first_byte, int i) const {
    return fields(first_byte + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
  }
  // Four consecutive bits of a word, as the fifth bits of four bytes. The product puts bit j at 8 j + 4.
  [[nodiscard]] __device__ uint32_t fifth_bits(int first_byte, int i) const {
    constexpr uint32_t kSpread = 0x02040810;
    return (field(first_byte + i / 8, i % 8, 4) * kSpread) & (kEachByte << 4);
  }
  // Q4_K's and Q5_K's: 0 for a group's scale, and 1 for its minimum.
  [[nodiscard]] __device__ float six_bit_factor(int group, int which) const {
    constexpr int kFirst = 4;
    if (group < 4) return static_cast<float>(field(kFirst + group + 4 * which, 0, 6));
    return static_cast<float>(field(kFirst + group + 4, 4 * which, 4) +
                              16 * field(kFirst + group - 4 + 4 * which, 6, 2));
  }
};

// A value is scale * (code - zero point) + offset. The offset -0 changes nothing, not even the sign of a zero.
struct FourCodes {
  uint32_t codes;  // Signed bytes.
  float scale;
  int zero_point = 0;
  float offset = -0.0F;
};

constexpr uint32_t four_bytes(int first, int second, int third, int fourth) {
  return (first & 0xffU) | (second & 0xffU) << 8 | (third & 0xffU) << 16 | (fourth & 0xffU) << 24;
}
constexpr uint4 kNonLinearTable{four_bytes(-127, -104, -83, -65), four_bytes(-49, -35, -22, -10),
                                four_bytes(1, 13, 25, 38), four_bytes(53, 69, 89, 113)};
constexpr uint4 kDoubledFp4Table{four_bytes(0, 1, 2, 3), four_bytes(4, 6, 8, 12), four_bytes(0, -1, -2, -3),
                                 four_bytes(-4, -6, -8, -12)};

// Replaces each byte by that entry of a table of 16 bytes.
__device__ uint32_t look_up_bytes(uint32_t indices, const uint4& table) {
  // A byte permutation takes its four selectors as nibbles, of which it uses three bits.
  const uint32_t selectors = __byte_perm(indices | indices >> 4, 0, 0x4420);
  const uint32_t low = __byte_perm(table.x, table.y, selectors & 0x7777);
  const uint32_t high = __byte_perm(table.z, table.w, selectors & 0x7777);
  const uint32_t is_high = ((indices >> 3) & kEachByte) * 0xff;
  return (low & ~is_high) | (high & is_high);
}

__device__ FourCodes read_short_block(BlockKind kind, const StagedBlock& block, int i, const uint4& table) {
  switch (kind) {
    case BlockKind::kQ4_0:
      return {block.nibbles(2, i), block.half_at(0), 8};
    case BlockKind::kQ4_1:
      return {block.nibbles(4, i), block.half_at(0), 0, block.half_at(2)};
    case BlockKind::kQ5_0:
      return {block.nibbles(6, i) | block.fifth_bits(2, i), block.half_at(0), 16};
    case BlockKind::kQ5_1:
      return {block.nibbles(8, i) | block.fifth_bits(4, i), block.half_at(0), 0, block.half_at(2)};
    case BlockKind::kQ8_0:
      return {block.fields(2 + i, 0, 8), block.half_at(0)};
    case BlockKind::kIq4Nl:
      return {look_up_bytes(block.nibbles(2, i), table), block.half_at(0)};
    default:
      break;
  }
  // MXFP4's blocks of 17 bytes are not aligned at all. Its table is doubled, and ggml takes 255 for a number.
  uint32_t nibbles = 0;
#pragma unroll
  for (int j = 0; j < kQuad; ++j) nibbles |= block.field(1 + i % 16 + j, i / 16 * 4, 4) << (8 * j);
  const uint32_t exponent = block.bytes[0];
  return {look_up_bytes(nibbles, table), exponent == 0 ? e8m0_value(0) / 2 : e8m0_value(exponent - 1)};
}

__device__ FourCodes read_long_block(BlockKind kind, const StagedBlock& block, int i, const uint4& table) {
  const auto times = [](float scale, int factor) { return scale * static_cast<float>(factor); };
  const int short_group = i / 16;
  const int group = i / 32;
  if (kind == BlockKind::kQ2K) {
    return {block.crumbs(16, i), times(block.half_at(80), block.field(short_group, 0, 4)), 0,
            -times(block.half_at(82), block.field(short_group, 4, 4))};
  }
  if (kind == BlockKind::kQ3K) {
    const int low = block.field(96 + short_group % 8, short_group / 8 * 4, 4);
    const int high = block.field(104 + short_group % 4, short_group / 4 * 2, 2);
    return {block.crumbs(32, i) | block.fields(i % 32, group, 1) << 2, times(block.half_at(108), low + 16 * high - 32),
            4};
  }
  if (kind == BlockKind::kQ6K) {
    const uint32_t low = block.fields(i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4);
    return {low | block.crumbs(128, i) << 4,
            times(block.half_at(208), static_cast<int8_t>(block.bytes[192 + short_group])), 32};
  }
  if (kind == BlockKind::kIq4Xs) {
    const int low = block.field(4 + group / 2, group % 2 * 4, 4);
    const int high = block.field(2 + group / 4, group % 4 * 2, 2);
    return {look_up_bytes(block.nibbles(8 + 16 * group, i % 32), table), times(block.half_at(0), low + 16 * high - 32)};
  }
  const bool has_fifth_bits = kind == BlockKind::kQ5K;
  uint32_t codes = block.fields((has_fifth_bits ? 48 : 16) + i / 64 * 32 + i % 32, group % 2 * 4, 4);
  if (has_fifth_bits) codes |= block.fields(16 + i % 32, group, 1) << 4;
  return {codes, block.half_at(0) * block.six_bit_factor(group, 0), 0,
          -(block.half_at(2) * block.six_bit_factor(group, 1))};
}

// Rows are dense on both sides, so the tensor is one long row.
__global__ void __launch_bounds__(kBlockThreads)
    expand_gguf_blocks(const uint8_t* __restrict__ blocks, GgufType type, uint4 table, WideOutput output) {
  __shared__ uint4 staged[kMostStagedBytes / sizeof(uint4)];
  auto* staged_bytes = reinterpret_cast<uint8_t*>(staged);
  const int64_t first_value = int64_t{blockIdx.x} * kStagedValues;
  const int values = static_cast<int>(min(output.channels - first_value, int64_t{kStagedValues}));
  const uint8_t* source = blocks + (first_value >> type.size_shift) * type.bytes;
  const unsigned bytes = (values >> type.size_shift) * type.bytes;
  const unsigned whole_chunks = bytes / sizeof(uint4);
  for (unsigned chunk = threadIdx.x; chunk < whole_chunks; chunk += kBlockThreads)
    staged[chunk] = reinterpret_cast<const uint4*>(source)[chunk];
  const unsigned last_byte = whole_chunks * sizeof(uint4) + threadIdx.x;
  if (last_byte < bytes) staged_bytes[last_byte] = source[last_byte];
  __syncthreads();

#pragma unroll 1
  for (int value = static_cast<int>(threadIdx.x) * kQuad; value < values; value += kBlockThreads * kQuad) {
    const StagedBlock block{staged_bytes + (value >> type.size_shift) * type.bytes};
    const int i = value & ((1 << type.size_shift) - 1);
    const FourCodes four = type.kind < BlockKind::kQ2K ? read_short_block(type.kind, block, i, table)
                                                       : read_long_block(type.kind, block, i, table);
    Quad<float> results;
#pragma unroll
    for (int j = 0; j < kQuad; ++j) {
      const int level = static_cast<int8_t>(four.codes >> (8 * j)) - four.zero_point;
      results[j] = four.scale * static_cast<float>(level) + four.offset;
    }
    output.store(0, first_value + value, results);
  }
}

GgufType gguf_type_named(std::string_view name) {
  using Named = std::pair<std::string_view, GgufType>;
  constexpr std::array kTypes{Named{"q4_0", {BlockKind::kQ4_0, 5, 18}},    Named{"q4_1", {BlockKind::kQ4_1, 5, 20}},
                              Named{"q5_0", {BlockKind::kQ5_0, 5, 22}},    Named{"q5_1", {BlockKind::kQ5_1, 5, 24}},
                              Named{"q8_0", {BlockKind::kQ8_0, 5, 34}},    Named{"iq4_nl", {BlockKind::kIq4Nl, 5, 18}},
                              Named{"mxfp4", {BlockKind::kMxfp4, 5, 17}},  Named{"q2_k", {BlockKind::kQ2K, 8, 84}},
                              Named{"q3_k", {BlockKind::kQ3K, 8, 110}},    Named{"q4_k", {BlockKind::kQ4K, 8, 144}},
                              Named{"q5_k", {BlockKind::kQ5K, 8, 176}},    Named{"q6_k", {BlockKind::kQ6K, 8, 210}},
                              Named{"iq4_xs", {BlockKind::kIq4Xs, 8, 136}}};
  for (const auto& [known, type] : kTypes) {
    if (known == name) return type;
  }
  throw std::invalid_argument("there is no dequantizer for the block type " + std::string(name));
}

void run_gguf_dequantize(const qc::Call& call) {
  const GgufType type = gguf_type_named(call.text("weight_type"));
  WideOutput output(call.tensor("dequantized"));
  output.channels *= output.rows;
  output.rows = 1;
  launch(call, expand_gguf_blocks, grid_of(ceil_div(output.channels, kStagedValues)), kBlockThreads,
         call.data<const uint8_t>("weight"), type, type.kind == BlockKind::kMxfp4 ? kDoubledFp4Table : kNonLinearTable,
         output);
}

const qc::Registration kGgufDequantize({.name = "gguf.dequantize.cuda",
                                        .contract = "gguf.dequantize",
                                        .run = run_gguf_dequantize});

}  // namespace
}  // namespace kernels::cast
