#include "kernels/cpu/sweep.hpp"

#include <atomic>

namespace kernels::cpu {

// The extra vector in each row keeps a column from falling into a few cache sets.
Sweep::Sweep(const qc::Call& call, Arena& workspace)
    : rows_(call.integer("k")),
      columns_(call.integer("n")),
      width_(piece_size(columns_)),
      weights_(rows_of<const float>(call, "weight")),
      perm_(call.has_tensor("perm") ? call.data<const int>("perm") : nullptr),
      factor_(call.has_tensor("factor") ? rows_of<const float>(call, "factor") : Rows<const float>{}),
      values_(workspace.place<float>(panels() * rows_, width_ + kVectorFloats)),
      panels_(workspace.place<Panel>(1, panels()).data) {}

bool Sweep::load(const float* diagonal) const {
  std::atomic<bool> finite = true;
  for_each_panel([&](Panel& panel, int64_t i) {
    panel = {{values_[i * rows_], values_.stride}, i * width_, std::min(width_, columns_ - i * width_)};
    for (int64_t row = 0; row < rows_; ++row) {
      const float* source = weights_[channel(row)] + panel.first_column;
      const int64_t kept = diagonal != nullptr && diagonal[channel(row)] == 0 ? 0 : panel.columns;
      if (!all_finite(source, panel.columns)) finite = false;
      std::fill(std::copy_n(source, kept, panel.values[row]), panel.values[row] + width_, 0.0F);
    }
  });
  return finite;
}

void Sweep::catch_up(Panel& panel, int64_t done, int64_t needed) const {
  if (factor_.data == nullptr) return;
  correct(panel, panel.applied, done, done, panel.window_end);
  panel.applied = done;
  if (needed <= panel.window_end) return;
  const int64_t window_end = std::min(rows_, std::max(needed, panel.window_end + piece_size(rows_)));
  correct(panel, 0, done, panel.window_end, window_end);
  panel.window_end = window_end;
}

// W[begin:end] -= U[errors, begin:end]^T E[errors]
void Sweep::correct(const Panel& panel, int64_t first_error, int64_t end_error, int64_t begin, int64_t end) const {
  if (first_error == end_error || begin == end) return;
  cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, end - begin, panel.columns, end_error - first_error, -1,
              factor_[first_error] + begin, factor_.stride, panel.values[first_error], panel.values.stride, 1,
              panel.values[begin], panel.values.stride);
}

}  // namespace kernels::cpu
