// Quantizes to GGUF's blocks, by the rules of ggml's portable code (docs/formats/gguf.md).
#include <array>

#include "kernels/cast/narrow_floats.cuh"

namespace kernels::cast {
namespace {

constexpr int kShortBlock = 32;
constexpr int kShortBlockLanes = kShortBlock / kQuad;
constexpr float kLargestQ8 = 127;
constexpr int kGgufSteps = 2;
using GgufPart = RowPart<kGgufSteps>;

enum class ShortKind : uint8_t { kBytes, kCentred, kFromLeast, kFloats };

// A block of 32 starts with its scale and any second field, and ends with its codes. Fifth bits lie before those.
struct ShortType {
  ShortKind kind;
  int bits;
  int bytes;
  bool has_second_field;
};

// Each lane has a candidate. Of those with the largest magnitude in a run of kLanes lanes, all get the first.
template <int kLanes>
__device__ float first_peak(float own) {
  const float largest = lanes_maximum<kLanes>(fabsf(own));
  const int first_lane = lane_of_thread() / kLanes * kLanes;
  const uint32_t holders = __ballot_sync(kAllLanes, fabsf(own) == largest) >> first_lane;
  return __shfl_sync(kAllLanes, own, first_lane + __ffs(static_cast<int>(holders)) - 1);
}

// +0 if all are zeros.
__device__ float first_peak_of(const Quad<float>& values) {
  float peak = 0;
#pragma unroll
  for (const float value : values.items) peak = fabsf(value) > fabsf(peak) ? value : peak;
  return peak;
}

template <int kLanes>
__device__ int lanes_total(int value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

__device__ uint32_t bytes_of(const Quad<int>& codes) {
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) word |= static_cast<uint32_t>(codes[i] & 0xff) << (8 * i);
  return word;
}

// Blocks are aligned as their size is: to 4 bytes, to 2, or not at all.
__device__ void store_word(uint8_t* to, uint32_t word, int block_bytes) {
  if (block_bytes % 4 == 0) {
    *reinterpret_cast<uint32_t*>(to) = word;
  } else if (block_bytes % 2 == 0) {
    reinterpret_cast<uint16_t*>(to)[0] = word;
    reinterpret_cast<uint16_t*>(to)[1] = word >> 16;
  } else {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) to[i] = word >> (8 * i);
  }
}

// A lane's share of a block of 32.
struct ShortBlock {
  Quad<int> codes;
  uint32_t scale;  // Its bits.
  float second_field;
};

__device__ ShortBlock round_to_floats(const Quad<float>& values) {
  constexpr int kLargestExponent = 2;  // Of 6.
  const int exponent =
      max(exponent_field(lanes_maximum<kShortBlockLanes>(largest_magnitude(values))) - kLargestExponent, 0);
  ShortBlock block{.scale = static_cast<uint32_t>(exponent)};
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const uint32_t magnitude = e2m1_type().magnitude_code(values[i] * e8m0_value(kLargestE8m0 - exponent), true);
    block.codes[i] = static_cast<int>(magnitude != 0 && values[i] < 0 ? magnitude | e2m1_type().sign_bit : magnitude);
  }
  return block;
}

__device__ ShortBlock round_to_integers(const Quad<float>& values, const ShortType& type) {
  const auto top = static_cast<float>((1 << type.bits) - 1);
  float origin = 0;
  float zero_point = 0;
  float scale = 0;
  if (type.kind == ShortKind::kBytes) {
    scale = lanes_maximum<kShortBlockLanes>(largest_magnitude(values)) / kLargestQ8;
  } else if (type.kind == ShortKind::kCentred) {
    zero_point = (top + 1) / 2;
    scale = first_peak<kShortBlockLanes>(first_peak_of(values)) / -zero_point;
  } else {
    origin = -lanes_maximum<kShortBlockLanes>(-lowest_of(values));
    scale = fabsf(lanes_maximum<kShortBlockLanes>(highest_of(values)) - origin) / top;
  }

  ShortBlock block{.scale = __half_as_ushort(__float2half_rn(scale)), .second_field = origin};
  const float multiplier = scale == 0 ? 0 : 1 / scale;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const float steps = values[i] == origin ? 0 : (values[i] - origin) * multiplier;
    const float code = type.kind == ShortKind::kBytes ? fminf(fmaxf(roundf(steps), -kLargestQ8), kLargestQ8)
                                                      : fminf(fmaxf(steps + (zero_point + 0.5F), 0), top);
    block.codes[i] = static_cast<int>(code);
  }
  if (type.kind == ShortKind::kBytes && type.has_second_field) {
    const int sum = lanes_total<kShortBlockLanes>(block.codes[0] + block.codes[1] + block.codes[2] + block.codes[3]);
    block.second_field = scale * static_cast<float>(sum);
  }
  return block;
}

// All lanes come here, for the shuffles. `to` is null for a block past the end of the row.
__device__ void store_short_block(const ShortBlock& block, const ShortType& type, uint8_t* to) {
  constexpr uint32_t kLowNibbles = 0x0f0f0f0f;
  constexpr int kHalfLanes = kShortBlockLanes / 2;
  const int lane = lane_of_thread() % kShortBlockLanes;
  uint32_t word = bytes_of(block.codes);
  int fifth_bits = 0;
  if (type.kind != ShortKind::kBytes) {
    // The second half of the block goes into the high nibbles.
    word &= kLowNibbles;
    word |= __shfl_xor_sync(kAllLanes, word, kHalfLanes) << 4;
  }
  if (type.bits == 5) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) fifth_bits |= (block.codes[i] >> 4) << (lane * kQuad + i);
    fifth_bits = lanes_total<kShortBlockLanes>(fifth_bits);
  }
  if (to == nullptr) return;

  const int code_lanes = type.kind == ShortKind::kBytes ? kShortBlockLanes : kHalfLanes;
  uint8_t* codes = to + type.bytes - code_lanes * kQuad;
  if (lane < code_lanes) store_word(codes + lane * kQuad, word, type.bytes);
  if (lane != 0) return;
  if (type.bits == 5) store_word(codes - sizeof(fifth_bits), fifth_bits, type.bytes);
  if (type.kind == ShortKind::kFloats) {
    *to = block.scale;
    return;
  }
  reinterpret_cast<uint16_t*>(to)[0] = block.scale;
  if (type.has_second_field) reinterpret_cast<half*>(to)[1] = __float2half_rn(block.second_field);
}

__global__ void __launch_bounds__(kBlockThreads)
    quantize_short_blocks(WideInput input, ShortType type, View<uint8_t> blocks) {
  const GgufPart part(input);
  if (part.row >= input.rows) return;
#pragma unroll
  for (int step = 0; step < kGgufSteps; ++step) {
    if (!part.has_step(input, step)) break;
    const Quad<float> values = input.widen(part.bits[step]);
    const ShortBlock block =
        type.kind == ShortKind::kFloats ? round_to_floats(values) : round_to_integers(values, type);
    const int first_byte = part.channel(step) / kShortBlock * type.bytes;
    store_short_block(block, type, part.has_quad(input, step) ? &blocks(part.row, first_byte) : nullptr);
  }
}

struct Q8KBlock {
  static constexpr int kCodesInSum = 16;

  float scale;
  uint32_t codes[GgufPart::kChannels / kQuad];
  int16_t sums[GgufPart::kChannels / kCodesInSum];
};

// A warp takes a block of 256.
__global__ void __launch_bounds__(kBlockThreads) quantize_q8_k_blocks(WideInput input, View<Q8KBlock> blocks) {
  constexpr int kSumLanes = Q8KBlock::kCodesInSum / kQuad;
  const GgufPart part(input);
  if (part.row >= input.rows) return;
  Quad<float> values[kGgufSteps];
  float peak = 0;
#pragma unroll
  for (int step = 0; step < kGgufSteps; ++step) {
    values[step] = input.widen(part.bits[step]);
    const float of_step = first_peak<kWarpSize>(first_peak_of(values[step]));
    if (fabsf(of_step) > fabsf(peak)) peak = of_step;
  }

  Q8KBlock& block = blocks(part.row, part.first_channel / GgufPart::kChannels);
  float multiplier = -kLargestQ8 / peak;
  if (isinf(multiplier)) multiplier = 0;
  if (lane_of_thread() == 0) block.scale = multiplier == 0 ? 0 : 1 / multiplier;
#pragma unroll
  for (int step = 0; step < kGgufSteps; ++step) {
    Quad<int> codes;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) codes[i] = __float2int_rn(multiplier * values[step][i]);
    const int quad = step * kWarpSize + lane_of_thread();
    block.codes[quad] = bytes_of(codes);
    const int sum = lanes_total<kSumLanes>(codes[0] + codes[1] + codes[2] + codes[3]);
    if (quad % kSumLanes == 0) block.sums[quad / kSumLanes] = static_cast<int16_t>(sum);
  }
}

void run_gguf_quantize(const qc::Call& call) {
  using Named = std::pair<std::string_view, ShortType>;
  constexpr std::array kTypes{
      Named{"q8_1", {ShortKind::kBytes, 8, 36, true}},     Named{"q8_0", {ShortKind::kBytes, 8, 34, false}},
      Named{"q4_0", {ShortKind::kCentred, 4, 18, false}},  Named{"q5_0", {ShortKind::kCentred, 5, 22, false}},
      Named{"q4_1", {ShortKind::kFromLeast, 4, 20, true}}, Named{"q5_1", {ShortKind::kFromLeast, 5, 24, true}},
      Named{"mxfp4", {ShortKind::kFloats, 4, 17, false}}};
  const WideInput input(call.tensor("activations"));
  const int64_t threads = GgufPart::threads_for(input.rows, input);
  const std::string_view name = call.text("block_type");
  if (name == "q8_k") {
    return launch_flat(call, quantize_q8_k_blocks, threads, input,
                       View<Q8KBlock>{call.data<Q8KBlock>("x"), input.rows, input.channels / GgufPart::kChannels});
  }
  for (const auto& [known, type] : kTypes) {
    if (known == name) return launch_flat(call, quantize_short_blocks, threads, input, type, view<uint8_t>(call, "x"));
  }
  throw std::invalid_argument("there is no quantizer for the block type " + std::string(name));
}

const qc::Registration kGgufQuantize({.name = "gguf.quantize.cuda",
                                      .contract = "gguf.quantize",
                                      .run = run_gguf_quantize});

}  // namespace
}  // namespace kernels::cast
