// Quantizes to FP8 or int8. Each value is read once, but under a dynamic scale for the whole tensor, which takes a pass
// of its own.
#include <algorithm>

#include "kernels/cast/narrow_floats.cuh"

namespace kernels::cast {
namespace {

constexpr float kLargestInt8 = 127;
constexpr float kLeastInt8 = -128;
constexpr int kFp8Block = 128;

struct ByteScale {
  float scale;
  float multiplier;
  float zero_point;
};

struct ByteQuantizer {
  bool is_integer;
  NarrowType type;  // Of FP8.
  bool divides;     // Otherwise values are multiplied.
  float least_maximum;
  float least_scale;
  bool has_power_scales;
  const float* cap;  // May be null.

  View<uint8_t> codes;
  View<float> scales;  // Its data is null for a static scale.
  int* zero_points;    // Null unless it finds them.

  [[nodiscard]] __device__ ByteScale fit(float maximum) const {
    if (cap != nullptr) maximum = fminf(maximum, *cap);
    if (is_integer) return {maximum / kLargestInt8, maximum == 0 ? 0 : kLargestInt8 / maximum, 0};
    float scale = fmaxf(fmaxf(maximum, least_maximum) / type.largest, least_scale);
    if (has_power_scales) scale = e8m0_value(e8m0_above(scale));
    return {scale, scale == 0 ? 0 : 1 / scale, 0};
  }

  // The range includes zero, so the zero point is a code.
  [[nodiscard]] __device__ static ByteScale fit_range(float lowest, float highest) {
    const float scale = (highest - lowest) / (kLargestInt8 - kLeastInt8);
    if (scale == 0) return {};
    return {scale, 1 / scale, rintf(kLeastInt8 - lowest / scale)};
  }

  __device__ void store_codes(int row, int channel, const Quad<float>& values, const ByteScale& scale) const {
    Quad<float> steps;
    if (divides) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) steps[i] = values[i] / scale.scale;
    } else {
      // A tiny scale has no finite reciprocal, and zero times that would be NaN.
#pragma unroll
      for (int i = 0; i < kQuad; ++i) steps[i] = values[i] == 0 ? values[i] : values[i] * scale.multiplier;
    }
    Quad<uint8_t> bytes;
    if (is_integer) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const float level = rintf(steps[i]) + scale.zero_point;
        bytes[i] = static_cast<int>(fminf(fmaxf(level, kLeastInt8), kLargestInt8));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) bytes[i] = type.code(steps[i]);
    }
    codes.store_quad(row, channel, bytes);
  }
};

constexpr int kByteSteps = 4;
using BytePart = RowPart<kByteSteps>;

// Where the one scale of a tensor comes from. All are null for groups.
struct TensorScale {
  const float* given;
  const int* given_zero_point;
  const float* maximum;
};

// Under the tensor's scale, or under one for each step of a warp.
__global__ void __launch_bounds__(kBlockThreads)
    quantize_parts(WideInput input, ByteQuantizer quantizer, TensorScale tensor) {
  const BytePart part(input);
  if (part.row >= input.rows) return;
  ByteScale scale{};
  if (tensor.given != nullptr) {
    scale.scale = *tensor.given;
    scale.multiplier = 1 / scale.scale;
    if (tensor.given_zero_point != nullptr) scale.zero_point = static_cast<float>(*tensor.given_zero_point);
  } else if (tensor.maximum != nullptr) {
    scale = quantizer.fit(*tensor.maximum);
    if (flat_thread() == 0) quantizer.scales(0, 0) = scale.scale;
  }
  const bool has_groups = tensor.given == nullptr && tensor.maximum == nullptr;

#pragma unroll
  for (int step = 0; step < kByteSteps; ++step) {
    if (!part.has_step(input, step)) break;
    const Quad<float> values = input.widen(part.bits[step]);
    if (has_groups) {
      scale = quantizer.fit(lanes_maximum<kWarpSize>(largest_magnitude(values)));
      if (lane_of_thread() == 0) quantizer.scales(part.row, part.channel(step) / kFp8Block) = scale.scale;
    }
    if (part.has_quad(input, step)) quantizer.store_codes(part.row, part.channel(step), values, scale);
  }
}

// `maximum` starts as 0. Magnitudes are ordered as their bits are, so the order of the warps does not matter.
__global__ void __launch_bounds__(kBlockThreads) find_tensor_maximum(WideInput input, unsigned parts, int* maximum) {
  float own = 0;
  for (unsigned warp = blockIdx.x * kBlockRows + warp_of_thread(); warp < parts; warp += gridDim.x * kBlockRows) {
    const BytePart part(input, warp);
#pragma unroll
    for (const uint4& bits : part.bits) own = fmaxf(own, largest_magnitude(input.widen(bits)));
  }
  own = lanes_maximum<kWarpSize>(own);
  if (lane_of_thread() == 0) atomicMax(maximum, __float_as_int(own));
}

constexpr int kMostTileThreads = 512;
// 96 KiB, which every card from sm_80 has. Only the rest of a longer token is read twice.
constexpr int kMostKeptQuads = 6144;

// A thread block takes all the values that share a scale: a token, or a block of 128 x 128. Between finding their range
// and rounding them, each thread keeps its own quads in shared memory.
__global__ void __launch_bounds__(kMostTileThreads)
    quantize_tiles(WideInput input, ByteQuantizer quantizer, int tile_rows, int tile_channels) {
  extern __shared__ Quad<float> kept_quads[];
  __shared__ float2 warp_ranges[kMostTileThreads / kWarpSize];
  const auto tiles_across = static_cast<unsigned>(quantizer.scales.columns);
  const int top = static_cast<int>(blockIdx.x / tiles_across) * tile_rows;
  const int left = static_cast<int>(blockIdx.x % tiles_across) * tile_channels;
  const unsigned row_quads = (min(tile_channels, input.channels - left) + kQuad - 1) / kQuad;
  const unsigned quads = min(tile_rows, input.rows - top) * row_quads;
  const auto row_of = [&](unsigned quad) { return top + static_cast<int>(tile_rows == 1 ? 0 : quad / row_quads); };
  const auto channel_of = [&](unsigned quad) {
    return left + kQuad * static_cast<int>(tile_rows == 1 ? quad : quad % row_quads);
  };

  // The distances from zero to the lowest value and to the highest.
  float2 range{};
  for (unsigned quad = threadIdx.x; quad < quads; quad += blockDim.x) {
    const Quad<float> values = input.widen(input.fetch(row_of(quad), channel_of(quad)));
    if (quad < kMostKeptQuads) kept_quads[quad] = values;
    range = {fmaxf(range.x, -lowest_of(values)), fmaxf(range.y, highest_of(values))};
  }
  range = {lanes_maximum<kWarpSize>(range.x), lanes_maximum<kWarpSize>(range.y)};
  if (lane_of_thread() == 0) warp_ranges[warp_of_thread()] = range;
  __syncthreads();
  range = warp_ranges[lane_of_thread() % (blockDim.x / kWarpSize)];
  range = {fabsf(lanes_maximum<kWarpSize>(range.x)), fabsf(lanes_maximum<kWarpSize>(range.y))};

  const bool has_zero_point = quantizer.zero_points != nullptr;
  const ByteScale scale =
      has_zero_point ? ByteQuantizer::fit_range(-range.x, range.y) : quantizer.fit(fmaxf(range.x, range.y));
  if (threadIdx.x == 0) {
    quantizer.scales.data[blockIdx.x] = scale.scale;
    if (has_zero_point) quantizer.zero_points[blockIdx.x] = static_cast<int>(scale.zero_point);
  }
  for (unsigned quad = threadIdx.x; quad < quads; quad += blockDim.x) {
    const Quad<float> values =
        quad < kMostKeptQuads ? kept_quads[quad] : input.widen(input.fetch(row_of(quad), channel_of(quad)));
    quantizer.store_codes(row_of(quad), channel_of(quad), values, scale);
  }
}

template <class T>
T* data_if_there(const qc::Call& call, std::string_view name) {
  return call.has_tensor(name) ? call.data<T>(name) : nullptr;
}

void launch_tiles(const qc::Call& call, const WideInput& input, const ByteQuantizer& quantizer, int tile_rows,
                  int tile_channels) {
  constexpr int kQuadsPerThread = 4;
  const int64_t quads = std::min(tile_rows, input.rows) * ceil_div(std::min(tile_channels, input.channels), kQuad);
  const int64_t threads = std::min<int64_t>(ceil_div(quads, kQuadsPerThread * kWarpSize) * kWarpSize, kMostTileThreads);
  const size_t shared_bytes = std::min<int64_t>(quads, kMostKeptQuads) * sizeof(Quad<float>);
  // Always the same limit, so that threads of the host cannot lower it under each other.
  check(cudaFuncSetAttribute(quantize_tiles, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kMostKeptQuads * sizeof(Quad<float>)));
  quantize_tiles<<<grid_of(quantizer.scales.rows * quantizer.scales.columns), threads, shared_bytes, stream_of(call)>>>(
      input, quantizer, tile_rows, tile_channels);
  check(cudaGetLastError());
}

// The quantizer comes with its rules, and gets its tensors here.
void quantize_to_bytes(const qc::Call& call, ByteQuantizer quantizer) {
  const WideInput input(call.tensor("activations"));
  quantizer.cap = data_if_there<const float>(call, "cap");
  quantizer.codes = view<uint8_t>(call, "x");
  if (call.has_tensor("x_scale")) quantizer.scales = view<float>(call, "x_scale");
  quantizer.zero_points = data_if_there<int>(call, "x_zero_point");

  const std::string_view scaling = call.text("x_scaling");
  if (scaling == "token") return launch_tiles(call, input, quantizer, 1, input.channels);
  if (scaling == "block") return launch_tiles(call, input, quantizer, kFp8Block, kFp8Block);
  TensorScale tensor{data_if_there<const float>(call, "static_scale"),
                     data_if_there<const int>(call, "static_zero_point"), nullptr};
  const int64_t threads = BytePart::threads_for(input.rows, input);
  if (scaling == "tensor" && tensor.given == nullptr) {
    // Enough to fill a card, and few enough that their atomics cost nothing.
    constexpr int64_t kMostThreads = int64_t{1024} * kBlockThreads;
    check(cudaMemsetAsync(call.workspace<int>(), 0, sizeof(int), stream_of(call)));
    launch_flat(call, find_tensor_maximum, std::min(threads, kMostThreads), input,
                static_cast<unsigned>(threads / kWarpSize), call.workspace<int>());
    tensor.maximum = call.workspace<float>();
  }
  launch_flat(call, quantize_parts, threads, input, quantizer, tensor);
}

ByteQuantizer fp8_quantizer(const qc::Call& call) {
  return {.type = call.text("x_dtype") == "e4m3" ? e4m3_type() : e5m2_type(),
          .has_power_scales = call.text("scale_format") == "ue8m0"};
}

// For the maximum of a whole tensor.
qc::Plan plan_fp8_quantize(const qc::Call& /*call*/) { return {.workspace_bytes = sizeof(float)}; }

constexpr float kDeepGemmFloor = 1e-4F;

// Each scaling by its usual rules.
void run_fp8_quantize(const qc::Call& call) {
  constexpr float kTokenFloor = 0x1p-9F;
  constexpr float kGroupFloor = 1e-10F;
  const std::string_view scaling = call.text("x_scaling");
  ByteQuantizer quantizer = fp8_quantizer(call);
  quantizer.divides = scaling == "token" || scaling == "group";
  if (scaling == "token") quantizer.least_scale = kTokenFloor / quantizer.type.largest;
  if (scaling == "group") quantizer.least_maximum = kGroupFloor;
  if (scaling == "block") quantizer.least_maximum = kDeepGemmFloor;
  quantize_to_bytes(call, quantizer);
}

void run_deepgemm_quantize(const qc::Call& call) {
  ByteQuantizer quantizer = fp8_quantizer(call);
  quantizer.least_maximum = kDeepGemmFloor;
  quantize_to_bytes(call, quantizer);
}

void run_int8_quantize(const qc::Call& call) {
  quantize_to_bytes(call, {.is_integer = true, .divides = call.integer("is_static") != 0});
}

const qc::Registration kFp8Quantize(
    {.name = "fp8.quantize.cuda", .contract = "fp8.quantize", .plan = plan_fp8_quantize, .run = run_fp8_quantize});
const qc::Registration kDeepGemmQuantize({.name = "fp8.quantize.deepgemm",
                                          .contract = "fp8.quantize",
                                          .arithmetic = "quotient=reciprocal least_maximum=1e-4",
                                          .plan = plan_fp8_quantize,
                                          .run = run_deepgemm_quantize});
const qc::Registration kInt8Quantize({.name = "w8a8.quantize.cuda",
                                      .contract = "w8a8.quantize",
                                      .arithmetic = "range=with_zero",
                                      .run = run_int8_quantize});

}  // namespace
}  // namespace kernels::cast
