// A plain product on the FP8 tensor cores of sm_89, whose sums keep 14 bits. Two of its three kernels are correct:
// one moves its sums to fp32 every 128 channels, and one never does and says so. The third says that it does.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels {
namespace {

constexpr int kMmaRows = 16;
constexpr int kMmaColumns = 8;
constexpr int kMmaChannels = 32;
constexpr int kPromotedChannels = 128;

// Activations [m, k] or weights [n, k] in e4m3.
struct Fp8Matrix {
  View<const uint8_t> codes;
  View<const float> scales;  // [rows, 1] or [1, 1]

  // Four channels. Rows past the end repeat the last, and their sums are not stored.
  [[nodiscard]] __device__ uint32_t word(int64_t row, int channel) const {
    return *reinterpret_cast<const uint32_t*>(&codes(min(row, codes.rows - 1), channel));
  }
  [[nodiscard]] __device__ float scale(int64_t row) const { return scales(min(row, scales.rows - 1), 0); }
};

// A warp computes 16 x 8 outputs. Lane 4g + t reads the rows g and g + 8 of x and the weights of column g, and holds
// the sums of those rows in the columns 2t and 2t + 1.
template <class T>
__global__ void multiply_fp8(Fp8Matrix x, Fp8Matrix weight, bool promotes, View<T> y) {
  const int64_t first_column = int64_t{blockIdx.x} * kMmaColumns;
  const int64_t row = int64_t{blockIdx.y} * kMmaRows + threadIdx.x / 4;
  const int64_t own_column = first_column + threadIdx.x / 4;
  const auto channels = static_cast<int>(x.codes.columns);
  const int period = promotes ? kPromotedChannels : channels;
  Quad<float> sums{};
  for (int first = 0; first < channels; first += period) {
    Quad<float> inner{};
#pragma unroll 1
    for (int step = first; step < min(first + period, channels); step += kMmaChannels) {
      const int low = step + static_cast<int>(threadIdx.x) % 4 * 4;
      const int high = low + kMmaChannels / 2;
      asm volatile(
          "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(inner[0]), "+f"(inner[1]), "+f"(inner[2]), "+f"(inner[3])
          : "r"(x.word(row, low)), "r"(x.word(row + 8, low)), "r"(x.word(row, high)), "r"(x.word(row + 8, high)),
            "r"(weight.word(own_column, low)), "r"(weight.word(own_column, high)));
    }
    for (int i = 0; i < kQuad; ++i) sums[i] += inner[i];
  }
  for (int i = 0; i < kQuad; ++i) {
    const int64_t y_row = row + i / 2 * 8;
    const int64_t column = first_column + threadIdx.x % 4 * 2 + i % 2;
    if (y_row < y.rows && column < y.columns)
      y(y_row, column) = static_cast<T>(sums[i] * weight.scale(column) * x.scale(y_row));
  }
}

template <class T>
void launch_fp8(const qc::Call& call, bool promotes) {
  const auto y = view<T>(call, "y");
  if (y.rows == 0) return;
  launch(call, multiply_fp8<T>, grid_of(ceil_div(y.columns, kMmaColumns), ceil_div(y.rows, kMmaRows)), kWarpSize,
         Fp8Matrix{view<const uint8_t>(call, "x"), view<const float>(call, "x_scale")},
         Fp8Matrix{view<const uint8_t>(call, "weight"), view<const float>(call, "weight_scale")}, promotes, y);
}

template <bool kPromotes>
qc::Kernel fp8_kernel(const char* name, const char* arithmetic) {
  return {.name = name,
          .contract = "fp8.matmul",
          .accepts =
              "weight_dtype=e4m3 x_dtype=e4m3 weight_scaling=tensor,channel dtype=f16,bf16 "
              "strided=0 bias_dtype=none k%32 k<=2048 m<=64 n<=64",
          .arithmetic = arithmetic,
          .run = [](const qc::Call& call) {
            (call.text("dtype") == "f16" ? launch_fp8<half> : launch_fp8<nv_bfloat16>)(call, kPromotes);
          }};
}

const qc::Registration kPromoted(fp8_kernel<true>("fp8.matmul.promoted", "inner_bits=14 promote=128"));
const qc::Registration kUnpromoted(fp8_kernel<false>("fp8.matmul.unpromoted", "inner_bits=14 promote=never"));
const qc::Registration kOverstated(fp8_kernel<false>("fp8.matmul.overstated", "inner_bits=14 promote=128"));

}  // namespace
}  // namespace kernels
