// From finished fp32 sums to y: the bias, SwiGLU, and the one rounding.
#pragma once

#include "kernels/matmul/tensor_ops.cuh"

namespace kernels {

// Each gate column is put beside its up column, so that one lane has both.
__device__ inline int stored_column(int column, int columns, bool gated) {
  return gated ? column / 2 + column % 2 * (columns / 2) : column;
}

template <class T>
struct ProductOutput {
  uint16_t* y = nullptr;  // [m, n], or with SwiGLU [m, n / 2]
  int columns = 0;        // n
  bool gated = false;
  const T* narrow_bias = nullptr;  // [n]. At most one of the two is given.
  const float* wide_bias = nullptr;

  ProductOutput() = default;  // For a product that leaves all its sums in slices.
  explicit ProductOutput(const qc::Call& call)
      : y(call.data<uint16_t>("y")),
        columns(static_cast<int>(call.integer("n"))),
        gated(call.integer("swiglu") != 0),
        narrow_bias(call.text("bias_dtype") == call.text("dtype") ? call.data<const T>("bias") : nullptr),
        wide_bias(call.text("bias_dtype") == "f32" ? call.data<const float>("bias") : nullptr) {}

  // In tile order, where gate and up columns alternate.
  [[nodiscard]] __device__ Quad<float> load_bias(int first_column) const {
    Quad<float> bias{};
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int stored = stored_column(min(first_column + i, columns - 1), columns, gated);
      if (narrow_bias != nullptr) {
        bias[i] = static_cast<float>(narrow_bias[stored]);
      } else if (wide_bias != nullptr) {
        bias[i] = wide_bias[stored];
      }
    }
    return bias;
  }

  template <bool kWholeQuads>
  __device__ void store(int row, int first_column, Quad<float> sums, const Quad<float>& bias) const {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[i] += bias[i];
    if (gated) {
      const Vector<float, 2> values{silu(sums[0]) * sums[1], silu(sums[2]) * sums[3]};
      store_values<kWholeQuads>(row, first_column / 2, columns / 2, values);
    } else {
      store_values<kWholeQuads>(row, first_column, columns, sums);
    }
  }

 private:
  __device__ static float silu(float value) { return value / (1 + __expf(-value)); }

  template <bool kWholeQuads, int kCount>
  __device__ void store_values(int row, int column, int width, const Vector<float, kCount>& values) const {
    Vector<uint16_t, kCount> rounded;
#pragma unroll
    for (int i = 0; i < kCount; ++i) rounded[i] = Format<T>::bits(values[i]);
    uint16_t* target = y + int64_t{row} * width + column;
    if (kWholeQuads || width % kCount == 0) {
      *reinterpret_cast<Vector<uint16_t, kCount>*>(target) = rounded;
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i == 0 || column + i < width) target[i] = rounded[i];
      }
    }
  }
};

}  // namespace kernels
