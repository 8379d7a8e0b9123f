// The unquantized side of a cast, in fp16, bf16 or fp32. A lane holds four neighbouring values, so that a warp's access
// is one run of bytes in every type. The type is no template parameter: its branches are uniform, and memory is the
// limit.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels::cast {

// What a warp covers with a quad in each lane.
constexpr int kWarpChannels = kWarpSize * kQuad;

__device__ inline int lane_of_thread() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ inline int warp_of_thread() { return static_cast<int>(threadIdx.x / kWarpSize); }

__device__ inline float half_from_bits(uint32_t bits) { return __half2float(__ushort_as_half(bits)); }

// A quantizer's input: [rows, channels], with any row stride.
struct WideInput {
  const void* data;
  int64_t row_stride;
  int rows;
  int channels;
  int dtype;

  explicit WideInput(const qc_tensor& tensor)
      : data(tensor.data),
        row_stride(tensor.strides[0]),
        rows(static_cast<int>(tensor.shape[0])),
        channels(static_cast<int>(tensor.shape[1])),
        dtype(tensor.dtype) {}

  // The bits of a quad whose first channel exists. Channels past the end repeat the last, which changes no maximum.
  // Nothing here waits for the load, so several can be in flight.
  [[nodiscard]] __device__ uint4 fetch(int row, int channel) const {
    const int64_t first = row * row_stride + channel;
    const int last = min(kQuad, channels - channel) - 1;
    const bool is_whole = first % kQuad == 0 && last == kQuad - 1;
    if (dtype == QC_F32) {
      const uint32_t* words = static_cast<const uint32_t*>(data) + first;
      if (is_whole) return __ldg(reinterpret_cast<const uint4*>(words));
      return {words[0], words[min(1, last)], words[min(2, last)], words[last]};
    }
    const uint16_t* halves = static_cast<const uint16_t*>(data) + first;
    if (is_whole) {
      const uint2 pairs = __ldg(reinterpret_cast<const uint2*>(halves));
      return {pairs.x, pairs.y, 0, 0};
    }
    return {halves[0] | uint32_t{halves[min(1, last)]} << 16, halves[min(2, last)] | uint32_t{halves[last]} << 16, 0,
            0};
  }

  [[nodiscard]] __device__ Quad<float> widen(uint4 bits) const {
    if (dtype == QC_F16)
      return {
          {half_from_bits(bits.x), half_from_bits(bits.x >> 16), half_from_bits(bits.y), half_from_bits(bits.y >> 16)}};
    // A bf16 is the upper half of an fp32.
    constexpr uint32_t kUpperHalf = 0xffff0000;
    if (dtype == QC_BF16) bits = {bits.x << 16, bits.x & kUpperHalf, bits.y << 16, bits.y & kUpperHalf};
    return {{__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z), __uint_as_float(bits.w)}};
  }
};

// A warp's share of a row: kSteps times 128 channels, all fetched at once. What lies outside the matrix reads as 0.
template <int kSteps>
struct RowPart {
  static constexpr int kChannels = kSteps * kWarpChannels;

  int row;
  int first_channel;
  uint4 bits[kSteps];

  // For a one-dimensional launch of that many threads.
  static int64_t threads_for(int64_t rows, const WideInput& input) {
    return rows * ceil_div(input.channels, kChannels) * kWarpSize;
  }

  __device__ RowPart(const WideInput& input, unsigned warp) {
    const unsigned parts = (input.channels + kChannels - 1) / kChannels;
    row = static_cast<int>(warp / parts);
    first_channel = static_cast<int>(warp % parts) * kChannels;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      bits[step] = {};
      if (has_quad(input, step)) bits[step] = input.fetch(row, channel(step));
    }
  }
  __device__ explicit RowPart(const WideInput& input) : RowPart(input, blockIdx.x * kBlockRows + warp_of_thread()) {}

  // This lane's first.
  [[nodiscard]] __device__ int channel(int step) const {
    return first_channel + step * kWarpChannels + lane_of_thread() * kQuad;
  }
  // Whether any lane's channels exist, and whether this lane's quad does.
  [[nodiscard]] __device__ bool has_step(const WideInput& input, int step) const {
    return first_channel + step * kWarpChannels < input.channels;
  }
  [[nodiscard]] __device__ bool has_quad(const WideInput& input, int step) const {
    return row < input.rows && channel(step) < input.channels;
  }
};

__device__ inline float largest_magnitude(const Quad<float>& values) {
  return fmaxf(fmaxf(fabsf(values[0]), fabsf(values[1])), fmaxf(fabsf(values[2]), fabsf(values[3])));
}
__device__ inline float highest_of(const Quad<float>& values) {
  return fmaxf(fmaxf(values[0], values[1]), fmaxf(values[2], values[3]));
}
__device__ inline float lowest_of(const Quad<float>& values) {
  return fminf(fminf(values[0], values[1]), fminf(values[2], values[3]));
}

// Over each run of kLanes lanes. All of them get it.
template <int kLanes>
__device__ float lanes_maximum(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

// A dequantizer's output: dense [rows, channels].
struct WideOutput {
  void* data;
  int64_t rows;
  int64_t channels;
  int dtype;

  explicit WideOutput(const qc_tensor& tensor)
      : data(tensor.data), rows(tensor.shape[0]), channels(tensor.shape[1]), dtype(tensor.dtype) {}

  // Leaves out the channels past the end.
  __device__ void store(int64_t row, int64_t channel, const Quad<float>& values) const {
    if (dtype == QC_F32) return View<float>{static_cast<float*>(data), rows, channels}.store_quad(row, channel, values);
    Quad<uint16_t> narrow;
    if (dtype == QC_F16) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) narrow[i] = __half_as_ushort(__float2half_rn(values[i]));
    } else {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) narrow[i] = __bfloat16_as_ushort(__float2bfloat16_rn(values[i]));
    }
    View<uint16_t>{static_cast<uint16_t*>(data), rows, channels}.store_quad(row, channel, narrow);
  }
};

}  // namespace kernels::cast
