// From finished fp32 sums to y. Its type need not be the tensor cores', so it is chosen at run time.
#pragma once

#include "kernels/matmul/slices.cuh"

namespace kernels {

enum class OutputType : uint8_t { kNone, kHalf, kBfloat, kFloat };

inline OutputType output_type(std::string_view name) {
  if (name == "f16") return OutputType::kHalf;
  if (name == "bf16") return OutputType::kBfloat;
  return name == "f32" ? OutputType::kFloat : OutputType::kNone;
}

struct ScaledOutput {
  void* y;           // [m, n]
  const void* bias;  // [n]
  OutputType type;
  OutputType bias_type;
  int columns;  // n

  explicit ScaledOutput(const qc::Call& call)
      : y(call.tensor("y").data),
        bias(call.has_tensor("bias") ? call.tensor("bias").data : nullptr),
        type(output_type(call.text("dtype"))),
        bias_type(output_type(call.text("bias_dtype"))),
        columns(static_cast<int>(call.integer("n"))) {}

  [[nodiscard]] __device__ Quad<float> load_bias(int first_column) const {
    Quad<float> values{};
    if (bias_type == OutputType::kNone) return values;
    const auto column = [&](int i) { return min(first_column + i, columns - 1); };
    if (bias_type == OutputType::kFloat) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) values[i] = static_cast<const float*>(bias)[column(i)];
    } else {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) values[i] = widened(static_cast<const uint16_t*>(bias)[column(i)]);
    }
    return values;
  }

  // Adds the bias, and rounds once.
  __device__ void store(int row, int first_column, Quad<float> sums, const Quad<float>& own_bias) const {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[i] += own_bias[i];
    const int64_t first = int64_t{row} * columns + first_column;
    if (columns % kQuad == 0) {
      if (type == OutputType::kFloat) return store_whole(static_cast<float*>(y) + first, sums);
      return store_whole(static_cast<uint16_t*>(y) + first,
                         Quad<uint16_t>{narrowed(sums[0]), narrowed(sums[1]), narrowed(sums[2]), narrowed(sums[3])});
    }
#pragma unroll 1
    for (int i = 0; i < min(kQuad, columns - first_column); ++i) {
      if (type == OutputType::kFloat) {
        static_cast<float*>(y)[first + i] = sums[0];
      } else {
        static_cast<uint16_t*>(y)[first + i] = narrowed(sums[0]);
      }
      sums = {sums[1], sums[2], sums[3], 0};  // Registers cannot be indexed.
    }
  }

 private:
  // Between fp32 and the 16-bit type of y.
  [[nodiscard]] __device__ float widened(uint16_t bits) const {
    const float as_half = __half2float(__ushort_as_half(bits));
    const float as_bfloat = __bfloat162float(__ushort_as_bfloat16(bits));
    return type == OutputType::kHalf ? as_half : as_bfloat;
  }
  [[nodiscard]] __device__ uint16_t narrowed(float value) const {
    const uint16_t as_half = Format<half>::bits(value);
    const uint16_t as_bfloat = Format<nv_bfloat16>::bits(value);
    return type == OutputType::kHalf ? as_half : as_bfloat;
  }
};

// The second launch of split-K. A cell is four columns of a row of y.
//   partial_sums   [slices, m, n / 4], already scaled
static __global__ void add_scaled_slices(Cells cells, const Quad<float>* __restrict__ partial_sums, int slices,
                                         ScaledOutput output) {
  wait_for_earlier_launch();
  if (!cells.has_this_thread()) return;
  const auto column = static_cast<int>(Cells::column() * kQuad);
  const Quad<float> bias = output.load_bias(column);
  output.store(static_cast<int>(Cells::row()), column, sum_of_slices(cells, partial_sums, slices), bias);
}

}  // namespace kernels
