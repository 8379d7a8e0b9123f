// The original GPTQ, and without a factor its plain rounding (docs/formats/gptq-awq.md, section 1).
#include <array>
#include <atomic>
#include <limits>

#include "kernels/cpu/codes.hpp"
#include "kernels/cpu/sweep.hpp"

namespace kernels::cpu {
namespace {

class GptqQuantizer {
 public:
  GptqQuantizer(const qc::Call& call, Arena& workspace)
      : sweep_(call, workspace),
        rows_(call.integer("k")),
        ungrouped_(call.integer("group_size") < 0),
        static_groups_(!call.has_tensor("factor") || call.integer("static_groups") != 0),
        symmetric_(call.integer("symmetric") != 0),
        group_size_(ungrouped_ ? rows_ : call.integer("group_size")),
        block_size_(static_groups_ ? rows_ : call.integer("block_size")),
        top_(static_cast<float>((1 << call.integer("bits")) - 1)),
        weights_(rows_of<const float>(call, "weight")),
        diagonal_(call.has_tensor("diagonal") ? call.data<const float>("diagonal") : nullptr),
        g_idx_(call.has_tensor("g_idx") ? call.data<int>("g_idx") : workspace.place<int>(1, rows_).data),
        scales_(rows_of<float>(call, "scales")),
        zeros_(rows_of<uint8_t>(call, "zeros")),
        codes_(rows_of<uint8_t>(call, "codes")),
        quantized_(rows_of<float>(call, "quantized")) {}

  qc_data_status run() {
    if (!sweep_.load(diagonal_)) return QC_DATA_NOT_FINITE;
    for (int64_t row = 0; row < rows_; ++row)
      g_idx_[sweep_.channel(row)] = static_cast<int>((static_groups_ ? sweep_.channel(row) : row) / group_size_);
    sweep_.for_each_panel([&](Panel& panel, int64_t) { quantize(panel); });
    return status_;
  }

 private:
  static constexpr int64_t kWidestPanel = piece_size(std::numeric_limits<int>::max());

  void quantize(Panel& panel) {
    const bool fitted_first = static_groups_ || ungrouped_;
    // Without groups, the only scale and zero point are fitted before dead channels are cleared.
    const auto is_cleared = [&](int64_t channel) {
      return !ungrouped_ && diagonal_ != nullptr && diagonal_[channel] == 0;
    };
    const auto given_weights = [&](int64_t channel) { return weights_[channel] + panel.first_column; };
    if (fitted_first) fit_groups(panel, 0, rows_, given_weights, is_cleared);
    for (int64_t begin = 0; begin < rows_; begin += block_size_) {
      const int64_t end = std::min(rows_, begin + block_size_);
      if (!fitted_first) {
        sweep_.catch_up(panel, begin, std::min(rows_, round_up(end, group_size_)));
        fit_groups(panel, begin, end, [&](int64_t row) { return panel.values[row]; }, [](int64_t) { return false; });
      }
      sweep_.round_rows(panel, begin, end, [&](int64_t row, float* values) { round(panel, row, values); });
    }
  }

  // Those that start in rows [begin, end). Every group's range includes 0, so a row of zeros can be skipped.
  template <class RowAt, class IsZeros>
  void fit_groups(const Panel& panel, int64_t begin, int64_t end, const RowAt& row_at, const IsZeros& counts_as_zeros) {
    for (int64_t first = round_up(begin, group_size_); first < end; first += group_size_) {
      std::array<float, kWidestPanel> lows{};
      std::array<float, kWidestPanel> highs{};
      for (int64_t row = first; row < std::min(rows_, first + group_size_); ++row) {
        if (counts_as_zeros(row)) continue;
        const float* values = row_at(row);
        for (int64_t n = 0; n < panel.columns; ++n) {
          lows[n] = values[n] < lows[n] ? values[n] : lows[n];
          highs[n] = values[n] > highs[n] ? values[n] : highs[n];
        }
      }
      for (int64_t n = 0; n < panel.columns; ++n)
        fit_scale_and_zero(first / group_size_, panel.first_column + n, lows[n], highs[n]);
    }
  }

  void fit_scale_and_zero(int64_t group, int64_t column, float low, float high) {
    if (symmetric_) high = std::max(high, -low);
    if (symmetric_ && low < 0) low = -high;
    if (high == low) {
      low = -1;
      high = 1;
    }
    const float scale = (high - low) / top_;
    if (!std::isnormal(scale)) status_ = QC_DATA_OUT_OF_RANGE;
    scales_[group][column] = scale;
    zeros_[group][column] =
        static_cast<uint8_t>(symmetric_ ? (top_ + 1) / 2 : clamp_to_code(std::rint(-low / scale), top_));
  }

  // A symmetric group's extremes fall on ties, so this must be a true division.
  void round(const Panel& panel, int64_t row, float* values) {
    const int channel = sweep_.channel(row);
    const float* scales = scales_[g_idx_[channel]] + panel.first_column;
    const uint8_t* zeros = zeros_[g_idx_[channel]] + panel.first_column;
    uint8_t* codes = codes_[channel] + panel.first_column;
    float* quantized = quantized_[channel] + panel.first_column;
    const int64_t columns = panel.columns;
    const float top = top_;
    if (!all_finite(values, columns) && status_ == QC_DATA_OK) status_ = QC_DATA_NOT_FINITE;
#pragma omp simd
    for (int64_t n = 0; n < columns; ++n) {
      const float zero = zeros[n];
      const float code = clamp_to_code(std::rint(values[n] / scales[n]) + zero, top);
      codes[n] = static_cast<uint8_t>(code);
      quantized[n] = scales[n] * (code - zero);
      values[n] -= quantized[n];
    }
  }

  Sweep sweep_;
  int64_t rows_;
  bool ungrouped_;
  bool static_groups_;
  bool symmetric_;
  int64_t group_size_;
  int64_t block_size_;
  float top_;
  Rows<const float> weights_;
  const float* diagonal_;
  int* g_idx_;
  Rows<float> scales_;
  Rows<uint8_t> zeros_;
  Rows<uint8_t> codes_;
  Rows<float> quantized_;
  std::atomic<qc_data_status> status_ = QC_DATA_OK;
};

const qc::Registration kGptqRtn(class_kernel<GptqQuantizer>("gptq.rtn.cpu", "gptq.rtn"));
const qc::Registration kGptqQuantize(class_kernel<GptqQuantizer>("gptq.quantize.cpu", "gptq.quantize"));

}  // namespace
}  // namespace kernels::cpu
