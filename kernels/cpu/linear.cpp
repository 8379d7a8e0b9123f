// Unquantized layers. A few rows stream the fp16 weights once; many go through OpenBLAS, from blocks widened into the
// cache.
#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

class DenseProduct {
 public:
  DenseProduct(const qc::Call& call, Arena& workspace)
      : rows_(call.integer("m")),
        depth_(call.integer("k")),
        columns_(call.integer("n")),
        given_(rows_of<const Half>(call, "x")),
        weights_(rows_of<const Half>(call, "weight")),
        bias_(call.has_tensor("bias") ? call.data<const float>("bias") : nullptr),
        y_(rows_of<Half>(call, "y")),
        x_(workspace.place<float>(rows_, depth_ + kVectorFloats)) {}

  void run() const {
    widen_rows(given_, rows_, depth_, x_);
    const bool few = rows_ <= kFewRows;
    // An even number of equal tasks.
    const int64_t pairs = ceil_div(columns_, 2 * (few ? kStreamedColumns : kBlockColumns));
    const int64_t width = round_up(ceil_div(columns_, 2 * pairs), kVectorFloats);
    const int64_t across = ceil_div(columns_, width);
    for_each_task(across * ceil_div(rows_, kBlockRows), [&](int64_t task) {
      const int64_t first = task % across * width;
      const int64_t count = std::min(width, columns_ - first);
      if (few) {
        stream(first, count);
      } else {
        multiply_blocks(task / across * kBlockRows, first, count);
      }
    });
  }

 private:
  static constexpr int64_t kFewRows = 4;
  static constexpr int64_t kStreamedColumns = 2048;
  static constexpr int64_t kBlockRows = 512;
  static constexpr int64_t kBlockDepth = 320;
  static constexpr int64_t kBlockColumns = 256;

  void stream(int64_t first, int64_t count) const {
    constexpr int64_t kAtOnce = 4;
    constexpr int64_t kPiece = 64;
    alignas(kVectorBytes) float sums[kFewRows][kStreamedColumns];
    alignas(kVectorBytes) float wide[kAtOnce][kPiece] = {};
    for (int64_t row = 0; row < rows_; ++row) std::fill_n(sums[row], kStreamedColumns, 0.0F);
    for (int64_t k = 0; k < depth_; k += kAtOnce) {
      const int64_t lines = std::min(kAtOnce, depth_ - k);
      for (int64_t piece = 0; piece < count; piece += kPiece) {
        for (int64_t i = 0; i < lines; ++i) {
          const Half* from = weights_[k + i] + first + piece;
          // The hardware does not look ahead from one row to the next.
          const Half* later = k + i + kAtOnce < depth_ ? from + kAtOnce * weights_.stride : from;
          __builtin_prefetch(later);
          __builtin_prefetch(later + kPiece / 2);
          // With a constant length, the conversion is unrolled.
          if (count - piece >= kPiece) {
            widen(from, kPiece, wide[i]);
          } else {
            widen(from, count - piece, wide[i]);
          }
        }
        for (int64_t row = 0; row < rows_; ++row) {
          float x[kAtOnce];
          for (int64_t i = 0; i < kAtOnce; ++i) x[i] = i < lines ? x_[row][k + i] : 0;
#pragma omp simd
          for (int64_t n = 0; n < kPiece; ++n)
            sums[row][piece + n] += x[0] * wide[0][n] + x[1] * wide[1][n] + (x[2] * wide[2][n] + x[3] * wide[3][n]);
        }
      }
    }
    for (int64_t row = 0; row < rows_; ++row) finish(sums[row], row, first, count);
  }

  void multiply_blocks(int64_t first_row, int64_t first, int64_t count) const {
    alignas(kVectorBytes) float block[kBlockDepth * kBlockColumns];
    alignas(kVectorBytes) float sums[kBlockRows * (kBlockColumns + kVectorFloats)];
    const int64_t rows = std::min(kBlockRows, rows_ - first_row);
    const int64_t step = ceil_div(depth_, ceil_div(depth_, kBlockDepth));
    const int64_t stride = round_up(count, kVectorFloats) + kVectorFloats;
    for (int64_t k = 0; k < depth_; k += step) {
      const int64_t lines = std::min(step, depth_ - k);
      for (int64_t i = 0; i < lines; ++i) widen(weights_[k + i] + first, count, block + i * count);
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, count, lines, 1, x_[first_row] + k, x_.stride, block,
                  count, k == 0 ? 0 : 1, sums, stride);
    }
    for (int64_t row = 0; row < rows; ++row) finish(sums + row * stride, first_row + row, first, count);
  }

  void finish(float* sums, int64_t row, int64_t first, int64_t count) const {
    for (int64_t n = 0; bias_ != nullptr && n < count; ++n) sums[n] += bias_[first + n];
    narrow(sums, count, y_[row] + first);
  }

  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  Rows<const Half> given_;
  Rows<const Half> weights_;
  const float* bias_;
  Rows<Half> y_;
  Rows<float> x_;
};

const qc::Registration kDense(class_kernel<DenseProduct>("model.linear.cpu", "model.linear"));

}  // namespace
}  // namespace kernels::cpu
