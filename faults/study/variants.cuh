// Plain kernels for 4-bit gptq.matmul, one for each way to arrange the arithmetic, and each able to carry a fault.
// They are the subjects of studies/compare_judges.cpp, and are not written for speed.
#pragma once

#include "kernels/matmul/gptq_decoder.cuh"

namespace kernels::study {

enum class Method : uint8_t {
  kForward,
  kReverse,
  kTree,
  kOffset,
  kFactored,
  kBiased,
  kAtomics,
  kHalfGroups,
  kTensor,
  kHalfTensor,
  kPipeline
};
enum class Fault : uint8_t {
  kNone,
  kCode,
  kScale,
  kTail,
  kZero,
  kNibbles,
  kNarrowSum,
  kUndeclaredAtomics,
  kTruncation,
  kFoldedBias
};

// Has the faults that lie in the reading of the weights. Most touch one weight, or one group of one column.
struct FaultyDecoder {
  using Kind = HalfScales<kNibbleBits>;

  GptqDecoder right;
  Fault fault;
  int rows;
  int victim_row;
  int victim_column;

  FaultyDecoder(const qc::Call& call, Fault planted)
      : right(call),
        fault(planted),
        rows(static_cast<int>(call.integer("k"))),
        victim_row(rows * 5 / 8 / 2 * 2),
        victim_column(static_cast<int>(call.integer("n") / 3)) {}

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    if (fault == Fault::kTail && row >= rows - kOctet) return right.scale_and_zero(row, column).zero;
    if (column != victim_column) return right.code(row, column);
    if (fault == Fault::kNibbles && row / 2 == victim_row / 2) return right.code(row ^ 1, column);
    return right.code(row, column) ^ (fault == Fault::kCode && row == victim_row ? 1 : 0);
  }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    ScaleAndZero result = right.scale_and_zero(row, column);
    if (column != victim_column || right.g_idx[row] != right.g_idx[victim_row]) return result;
    if (fault == Fault::kScale) result.scale = right.scale_and_zero(row, column + 1).scale;
    if (fault == Fault::kZero) result.zero ^= 1;
    return result;
  }
  __device__ static int channel(int row) { return row; }
};

template <class T>
struct StudyProduct {
  FaultyDecoder decoder;
  Method method;
  int group_size;
  View<const T> x;
  View<T> y;

  __device__ static float narrow(float value) { return static_cast<float>(static_cast<T>(value)); }
  [[nodiscard]] __device__ float activation(int m, int k) const { return m < x.rows ? static_cast<float>(x(m, k)) : 0; }

  [[nodiscard]] __device__ float rounded_weight(int k, int n) const {
    const ScaleAndZero scaling = decoder.scale_and_zero(k, n);
    const auto code = static_cast<float>(decoder.code(k, n));
    const auto zero = static_cast<float>(scaling.zero);
    const float scale = narrow(scaling.scale);
    if (method != Method::kOffset) return narrow(scale * (code - zero));
    const float bias = decoder.fault == Fault::kFoldedBias ? Format<T>::kBias : 0;
    return narrow(fmaf(bias + code, scale, -narrow((bias + zero) * scale)));
  }

  [[nodiscard]] __device__ float add(float sum, float term) const {
    return decoder.fault == Fault::kNarrowSum ? narrow(sum + term) : sum + term;
  }

  [[nodiscard]] __device__ float sum_weights(int m, int n, int first, int end, int stride) const {
    float sum = 0;
    for (int k = first; k < end; k += stride) {
      const int row = method == Method::kReverse ? end - 1 - k : k;
      if (activation(m, row) != 0) sum = add(sum, activation(m, row) * rounded_weight(row, n));
    }
    return sum;
  }

  // The scale comes after each group's sum.
  [[nodiscard]] __device__ float sum_groups(int m, int n) const {
    const float bias = method == Method::kBiased ? Format<T>::kBias : 0;
    float sum = 0;
    for (int first = 0; first < decoder.rows; first += group_size) {
      const ScaleAndZero scaling = decoder.scale_and_zero(first, n);
      const auto zero = static_cast<float>(scaling.zero);
      float dot = 0;
      float total = 0;
      for (int k = first; k < min(first + group_size, decoder.rows); ++k) {
        const float value = activation(m, k);
        if (value == 0) continue;
        const auto code = static_cast<float>(decoder.code(k, n));
        dot = method == Method::kHalfGroups ? narrow(fmaf(value, code - zero, dot)) : fmaf(value, bias + code, dot);
        total += value;
      }
      sum = add(sum, scaling.scale * (method == Method::kHalfGroups ? dot : dot - (bias + zero) * total));
    }
    return sum;
  }

  __device__ void store(int m, int n, float sum) const {
    if (m >= y.rows) return;
    uint16_t bits = Format<T>::bits(sum);
    if (decoder.fault == Fault::kTruncation && fabsf(narrow(sum)) > fabsf(sum)) --bits;
    *reinterpret_cast<uint16_t*>(&y(m, n)) = bits;
  }
};

// A thread for each output, and with atomics for each slice of K.
template <class T>
__global__ void multiply_plainly(Cells cells, StudyProduct<T> product) {
  if (!cells.has_this_thread()) return;
  const auto m = static_cast<int>(Cells::row());
  const auto n = static_cast<int>(Cells::column());
  const auto slice = static_cast<int>(product.decoder.rows / gridDim.z);
  const auto first = static_cast<int>(blockIdx.z * slice);
  const bool by_groups =
      product.method == Method::kFactored || product.method == Method::kBiased || product.method == Method::kHalfGroups;
  const float sum = by_groups ? product.sum_groups(m, n) : product.sum_weights(m, n, first, first + slice, 1);
  if (product.method == Method::kAtomics) {
    atomicAdd(&product.y(m, n), static_cast<T>(sum));
  } else {
    product.store(m, n, sum);
  }
}

// A warp for each output.
template <class T>
__global__ void multiply_by_tree(StudyProduct<T> product) {
  const auto m = static_cast<int>(blockIdx.y);
  const auto n = static_cast<int>(blockIdx.x * kBlockRows + threadIdx.y);
  float sum = product.sum_weights(m, n, static_cast<int>(threadIdx.x), product.decoder.rows, kWarpSize);
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    sum = product.add(sum, __shfl_xor_sync(kAllLanes, sum, distance));
  if (threadIdx.x == 0) product.store(m, n, sum);
}

// A warp for each 16 rows of 8 columns.
template <class T>
__global__ void multiply_on_tensor_cores(StudyProduct<T> product) {
  const auto m = static_cast<int>(blockIdx.y * 16 + threadIdx.x / 4);
  const auto first_column = static_cast<int>(blockIdx.x * 8);
  const auto pair_offset = static_cast<int>(threadIdx.x % 4 * 2);
  const auto pack = [](float low, float high) { return Format<T>::bits(low) | uint32_t{Format<T>::bits(high)} << 16; };
  const auto x_pair = [&](int row, int k) { return pack(product.activation(row, k), product.activation(row, k + 1)); };
  const auto weight_pair = [&](int k) {
    const auto n = static_cast<int>(first_column + threadIdx.x / 4);
    return pack(product.rounded_weight(k, n), product.rounded_weight(k + 1, n));
  };
  Quad<float> sums{};
  for (int k = pair_offset; k < product.decoder.rows; k += kStepRows) {
    const Quad<uint32_t> a{x_pair(m, k), x_pair(m + 8, k), x_pair(m, k + 8), x_pair(m + 8, k + 8)};
    const uint32_t low = weight_pair(k);
    const uint32_t high = weight_pair(k + 8);
    if (product.method == Method::kTensor) {
      sums = Format<T>::multiply(sums, a, low, high);
      for (float& sum : sums.items) sum = product.add(sum, 0);
      continue;
    }
    uint32_t halves[2] = {pack(sums[0], sums[1]), pack(sums[2], sums[3])};
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
                 : "+r"(halves[0]), "+r"(halves[1])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(low), "r"(high));
    for (int i = 0; i < kQuad; ++i) sums[i] = __half2float(__ushort_as_half(halves[i / 2] >> 16 * (i % 2)));
  }
  for (int i = 0; i < kQuad; ++i) product.store(m + i / 2 * 8, first_column + pair_offset + i % 2, sums[i]);
}

}  // namespace kernels::study
