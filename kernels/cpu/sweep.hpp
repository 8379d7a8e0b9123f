// GPTQ's error feedback. Columns are independent, so each task takes a panel of them through all rows.
//
// Corrections are lazy. A row gets none until it enters a window ahead of the current row, and then all earlier ones in
// one large product. Only the rows in the window are kept up to date.
#pragma once

#include "kernels/cpu/rows.hpp"

namespace kernels::cpu {

struct Panel {
  Rows<float> values;  // Sorted, and padded with zeros to whole vectors. A rounded row holds its errors.
  int64_t first_column;
  int64_t columns;
  int64_t applied = 0;  // The window has the corrections from the rows before this.
  int64_t window_end = 0;
};

class Sweep {
 public:
  Sweep(const qc::Call& call, Arena& workspace);

  // Rows whose entry in `diagonal`, if given, is 0 become zeros. Returns whether all weights are finite.
  bool load(const float* diagonal) const;

  [[nodiscard]] int64_t panels() const { return ceil_div(columns_, width_); }
  [[nodiscard]] int channel(int64_t row) const { return perm_ == nullptr ? static_cast<int>(row) : perm_[row]; }

  template <class Task>
  void for_each_panel(const Task& task) const {
    for_each_task(panels(), [&](int64_t i) { task(panels_[i], i); });
  }

  // Gives rows [done, needed) the corrections from all rows before them.
  void catch_up(Panel& panel, int64_t done, int64_t needed) const;

  // round(row, values) stores a row's codes, and subtracts from each value what its code decodes to.
  template <class Round>
  void round_rows(Panel& panel, int64_t begin, int64_t end, const Round& round) const {
    constexpr int64_t kRowsBetweenProducts = 16;
    for (int64_t first = begin; first < end; first += kRowsBetweenProducts) {
      const int64_t last = std::min(end, first + kRowsBetweenProducts);
      catch_up(panel, first, last);
      for (int64_t row = first; row < last; ++row) {
        round(row, panel.values[row]);
        if (factor_.data != nullptr) feed_back(panel, row, last);
      }
    }
  }

 private:
  void feed_back(const Panel& panel, int64_t row, int64_t end) const {
    float* errors = panel.values[row];
    const float pivot = factor_[row][row];
    for (int64_t n = 0; n < panel.columns; ++n) errors[n] /= pivot;
    for (int64_t later = row + 1; later < end; ++later) {
      float* values = panel.values[later];
      const float coupling = factor_[row][later];
#pragma omp simd
      for (int64_t n = 0; n < panel.columns; ++n) values[n] -= coupling * errors[n];
    }
  }

  void correct(const Panel& panel, int64_t first_error, int64_t end_error, int64_t begin, int64_t end) const;

  int64_t rows_;
  int64_t columns_;
  int64_t width_;
  Rows<const float> weights_;
  const int* perm_;           // Null keeps the order.
  Rows<const float> factor_;  // Null for plain rounding.
  Rows<float> values_;
  Panel* panels_;
};

}  // namespace kernels::cpu
