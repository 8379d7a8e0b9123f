// The Hessian, activation order, and the factor by the route of kernels/quantize/hessian_factor.cu: with J the reversal
// of the index order, J A J = L L^T gives U = J inverse(L) J. That is a third of the arithmetic of one product of the
// same size.
#include <f77blas.h>

#include <atomic>
#include <numeric>

#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

// Computes the tiles of the lower triangle, and mirrors them.
class Accumulation {
 public:
  Accumulation(const qc::Call& call, Arena& workspace)
      : call_(&call),
        size_(call.integer("k")),
        tokens_(call.integer("tokens")),
        hessian_(rows_of<float>(call, "hessian")),
        x_(workspace.place<float>(tokens_, size_ + kVectorFloats)) {}

  [[nodiscard]] qc_data_status run() const {
    constexpr int64_t kTile = 192;
    widen_rows(rows_of<const Half>(*call_, "activations"), tokens_, size_, x_);
    const auto keep = static_cast<float>(call_->real("keep"));
    const auto weight = static_cast<float>(call_->real("weight"));
    const int64_t tiles = ceil_div(size_, kTile);
    for_each_task(tiles * tiles, [&](int64_t task) {
      const int64_t top = task / tiles * kTile;
      const int64_t left = task % tiles * kTile;
      if (left > top) return;
      const int64_t bottom = std::min(size_, top + kTile);
      const int64_t right = std::min(size_, left + kTile);
      cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, bottom - top, right - left, tokens_, weight, x_.data + top,
                  x_.stride, x_.data + left, x_.stride, keep, hessian_[top] + left, hessian_.stride);
      for (int64_t first = top; first < bottom; first += kVectorFloats) {
        for (int64_t j = left; j < right; ++j) {
          for (int64_t i = std::max(first, j + 1); i < std::min(bottom, first + kVectorFloats); ++i)
            hessian_[j][i] = hessian_[i][j];
        }
      }
    });
    // Squares of fp16 values cannot overflow fp32, so a diagonal entry is finite exactly if its channel is.
    for (int64_t i = 0; i < size_; ++i) {
      if (!std::isfinite(hessian_[i][i])) return QC_DATA_NOT_FINITE;
    }
    return QC_DATA_OK;
  }

 private:
  const qc::Call* call_;
  int64_t size_;
  int64_t tokens_;
  Rows<float> hessian_;
  Rows<float> x_;
};

class Hessian {
 public:
  explicit Hessian(const qc::Call& call)
      : size(call.integer("k")),
        entries(rows_of<const float>(call, "hessian")),
        revive_dead_(call.integer("revive_dead") != 0) {}

  [[nodiscard]] float diagonal(int64_t i) const { return revive_dead_ && entries[i][i] == 0 ? 1 : entries[i][i]; }

  int64_t size;
  Rows<const float> entries;

 private:
  bool revive_dead_;
};

class ActivationOrder {
 public:
  ActivationOrder(const qc::Call& call, Arena& workspace)
      : hessian_(call), diagonal_(workspace.place<float>(1, hessian_.size).data), perm_(call.data<int>("perm")) {}

  [[nodiscard]] qc_data_status run() const {
    for (int64_t i = 0; i < hessian_.size; ++i) diagonal_[i] = hessian_.diagonal(i);
    if (!all_finite(diagonal_, hessian_.size)) return QC_DATA_NOT_FINITE;
    std::iota(perm_, perm_ + hessian_.size, 0);
    std::sort(perm_, perm_ + hessian_.size,
              [&](int a, int b) { return std::pair(diagonal_[b], a) < std::pair(diagonal_[a], b); });
    return QC_DATA_OK;
  }

 private:
  Hessian hessian_;
  float* diagonal_;
  int* perm_;
};

class InverseFactor {
 public:
  InverseFactor(const qc::Call& call, Arena& workspace)
      : call_(&call),
        hessian_(call),
        size_(hessian_.size),
        tile_(piece_size(size_)),
        perm_(call.data<const int>("perm")),
        lower_(workspace.place<float>(size_, size_ + kVectorFloats)),
        factor_(rows_of<float>(call, "factor")) {}

  [[nodiscard]] qc_data_status run() const {
    double trace = 0;
    for (int64_t i = 0; i < size_; ++i) trace += hessian_.diagonal(i);
    const double step =
        std::max(call_->real("damping") * trace / static_cast<double>(size_), call_->real("min_damping"));
    int& failures = *call_->data<int>("failed_attempts");
    for (failures = 0; failures < call_->integer("max_attempts"); ++failures) {
      if (!gather_reversed(static_cast<float>(step * (failures + 1)))) return QC_DATA_NOT_FINITE;
      if (decompose() && invert()) return QC_DATA_OK;
    }
    return QC_DATA_NOT_INVERTIBLE;
  }

 private:
  // The lower triangle of J A J. Returns whether the Hessian is finite.
  [[nodiscard]] bool gather_reversed(float damping) const {
    std::atomic<bool> finite = true;
    const int* last = perm_ + size_ - 1;
    for_each_piece(size_, tile_, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* source = hessian_.entries[last[-row]];
        if (!all_finite(source, size_)) finite = false;
        for (int64_t column = 0; column < row; ++column) lower_[row][column] = source[last[-column]];
        lower_[row][row] = hessian_.diagonal(last[-row]) + damping;
      }
    });
    return finite;
  }

  // Cholesky, a column of tiles at a time. Returns whether every pivot was positive.
  [[nodiscard]] bool decompose() const {
    auto stride = static_cast<blasint>(lower_.stride);
    for (int64_t first = 0; first < size_; first += tile_) {
      auto width = static_cast<blasint>(std::min(tile_, size_ - first));
      const int64_t rest = first + width;
      char column_major_upper = 'U';
      blasint failed_pivot = 0;
      BLASFUNC(spotrf)(&column_major_upper, &width, lower_[first] + first, &stride, &failed_pivot);
      if (failed_pivot != 0) return false;
      for_each_piece(size_ - rest, tile_, [&](int64_t begin, int64_t end) {
        cblas_strsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, end - begin, width, 1,
                    lower_[first] + first, stride, lower_[rest + begin] + first, stride);
      });
      // From the bottom, so that the longest tasks start first.
      for_each_piece(size_ - rest, tile_, [&](int64_t below, int64_t reach) {
        const int64_t row = size_ - reach;
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, reach - below, row - rest, width, -1, lower_[row] + first,
                    stride, lower_[rest] + first, stride, 1, lower_[row] + rest, stride);
        cblas_ssyrk(CblasRowMajor, CblasLower, CblasNoTrans, reach - below, width, -1, lower_[row] + first, stride, 1,
                    lower_[row] + row, stride);
      });
    }
    return true;
  }

  // Returns whether the factor is finite.
  [[nodiscard]] bool invert() const {
    for_each_piece(size_, tile_, [&](int64_t begin, int64_t end) {
      for (int64_t row = 0; row < size_; ++row) std::fill(factor_[row] + begin, factor_[row] + end, 0.0F);
      for (int64_t row = begin; row < end; ++row) factor_[row][row] = 1;
      cblas_strsm(CblasRowMajor, CblasLeft, CblasLower, CblasNoTrans, CblasNonUnit, size_ - begin, end - begin, 1,
                  lower_[begin] + begin, lower_.stride, factor_[begin] + begin, factor_.stride);
    });
    std::atomic<bool> finite = true;
    for_each_piece(ceil_div(size_, 2), tile_, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* front = factor_[row];
        float* back = factor_[size_ - 1 - row];
        std::swap_ranges(front, front + (front == back ? size_ / 2 : size_), std::reverse_iterator(back + size_));
        if (!all_finite(front, size_) || !all_finite(back, size_)) finite = false;
      }
    });
    return finite;
  }

  const qc::Call* call_;
  Hessian hessian_;
  int64_t size_;
  int64_t tile_;
  const int* perm_;
  Rows<float> lower_;
  Rows<float> factor_;
};

const qc::Registration kAccumulate(class_kernel<Accumulation>("hessian.accumulate.cpu", "hessian.accumulate"));
const qc::Registration kOrder(class_kernel<ActivationOrder>("hessian.order.cpu", "hessian.order"));
const qc::Registration kFactor(class_kernel<InverseFactor>("hessian.factor.cpu", "hessian.factor"));

}  // namespace
}  // namespace kernels::cpu
