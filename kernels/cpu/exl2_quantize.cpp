// EXL2's scale search, alone, with plain rounding and with error feedback (docs/formats/exl2.md, sections 3 to 5).
#include <array>
#include <atomic>

#include "kernels/cpu/exl2_groups.hpp"
#include "kernels/cpu/halves.hpp"
#include "kernels/cpu/sweep.hpp"

namespace kernels::cpu {
namespace {

class Exl2Quantizer {
 public:
  Exl2Quantizer(const qc::Call& call, Arena& workspace)
      : call_(&call),
        sweep_(call, workspace),
        columns_(call.integer("n")),
        points_(static_cast<int>(call.integer("grid_steps")) + 1),
        levels_(static_cast<float>(1 << call.integer("scale_bits"))),
        norm_(real("error_norm")),
        factors_(workspace.place<float>(1, points_).data),
        bases_(workspace.place<float>(1, round_up(columns_, kVectorFloats)).data),
        wide_scales_(workspace.place<float>(1, columns_).data),
        scores_(workspace.place<double>(sweep_.panels(), points_)),
        scale_codes_(rows_of<uint8_t>(call, "scale_codes")),
        scales_(rows_of<Half>(call, "scales")),
        codes_(call.has_tensor("codes") ? rows_of<uint8_t>(call, "codes") : Rows<uint8_t>{}),
        quantized_(call.has_tensor("codes") ? rows_of<Half>(call, "quantized") : Rows<Half>{}) {}

  qc_data_status run() {
    if (!sweep_.load(nullptr)) return QC_DATA_NOT_FINITE;
    for (int point = 0; point < points_; ++point) {
      const float share = static_cast<float>(point) / static_cast<float>(points_ - 1);
      factors_[point] = real("min_factor") * (1 - share) + real("max_factor") * share;
    }
    for (const Exl2Group& group : exl2_groups(*call_)) {
      quantize(group);
      if (status_ != QC_DATA_OK) break;
    }
    return status_;
  }

 private:
  using Lanes = std::array<float, kVectorFloats>;

  [[nodiscard]] float real(std::string_view name) const { return static_cast<float>(call_->real(name)); }

  // The ceiling and the best point are shared by all columns, so the panels meet twice.
  void quantize(const Exl2Group& group) {
    sweep_.for_each_panel([&](Panel& panel, int64_t) { find_bases(panel, group); });
    if (status_ != QC_DATA_OK) return;
    const float ceiling = *std::max_element(bases_, bases_ + columns_) * real("scale_range");
    sweep_.for_each_panel([&](Panel& panel, int64_t i) { score(panel, group, ceiling, scores_[i]); });
    const int best = best_point();
    const float maximum = ceiling * factors_[best];
    call_->data<int>("best_index")[group.index] = best;
    call_->data<float>("scale_max")[group.index] = maximum;
    const float step = static_cast<Half>(static_cast<float>(static_cast<Half>(maximum)) / (levels_ * levels_));
    sweep_.for_each_panel([&](Panel& panel, int64_t) {
      decode_scales(panel, group, step);
      if (codes_.data == nullptr) return;
      sweep_.round_rows(panel, group.begin, group.end,
                        [&](int64_t row, float* values) { round(panel, group.bits, row, values); });
    });
  }

  // The scale that just holds each column.
  void find_bases(Panel& panel, const Exl2Group& group) {
    constexpr float kFloor = 1e-12F;
    sweep_.catch_up(panel, group.begin, group.end);
    float* peaks = bases_ + panel.first_column;
    const int64_t padded = round_up(panel.columns, kVectorFloats);
    std::fill_n(peaks, padded, 0.0F);
    for (int64_t row = group.begin; row < group.end; ++row) {
      const float* values = panel.values[row];
      if (!all_finite(values, padded)) status_ = QC_DATA_NOT_FINITE;
#pragma omp simd
      for (int64_t n = 0; n < padded; ++n) peaks[n] = std::abs(values[n]) > peaks[n] ? std::abs(values[n]) : peaks[n];
    }
    for (int64_t n = 0; n < padded; ++n)
      peaks[n] = (peaks[n] + kFloor) / (static_cast<float>((1 << group.bits) - 1) / 2);
  }

  // Errors are measured in steps of the scale, whose own power is applied once for each column and each point.
  void score(const Panel& panel, const Exl2Group& group, float ceiling, double* scores) const {
    constexpr float kUsualNorm = 3.5F;
    std::fill_n(scores, points_, 0.0);
    for (int64_t first = 0; first < panel.columns; first += kVectorFloats) {
      Lanes trials;
      Lanes shares;
      for (int i = 0; i < kVectorFloats; ++i) {
        const int64_t column = panel.first_column + first + i;
        const float code = std::clamp(std::rint(levels_ * std::sqrt(bases_[column] / ceiling)), 1.0F, levels_);
        if (column < columns_) scale_codes_[group.index][column] = static_cast<uint8_t>(code);
        const float fraction = code / levels_ * (code / levels_);
        trials[i] = fraction * ceiling;
        shares[i] = std::pow(fraction, norm_);
      }
      const Rows<const float> strip{panel.values.data + first, panel.values.stride};
      for (int point = 0; point < points_; ++point) {
        const Lanes errors = norm_ == kUsualNorm ? strip_errors(strip, group, trials, factors_[point],
                                                                [](float e) { return e * e * (e * std::sqrt(e)); })
                                                 : strip_errors(strip, group, trials, factors_[point],
                                                                [&](float e) { return std::pow(e, norm_); });
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < kVectorFloats; ++i) sum += errors[i] * shares[i];
        scores[point] += sum;
      }
    }
  }

  template <class Power>
  static Lanes strip_errors(Rows<const float> strip, const Exl2Group& group, const Lanes& trials, float factor,
                            const Power& power) {
    const auto lowest = static_cast<float>(-(1 << (group.bits - 1)));
    const float highest = -lowest - 1;
    Lanes reciprocals;
    Lanes sums{};
#pragma omp simd
    for (int i = 0; i < kVectorFloats; ++i) reciprocals[i] = 1 / (trials[i] * factor);
    for (int64_t row = group.begin; row < group.end; ++row) {
#pragma omp simd
      for (int i = 0; i < kVectorFloats; ++i) {
        const float steps = strip[row][i] * reciprocals[i];
        const float capped = steps < highest ? steps : highest;
        sums[i] += power(std::abs(std::rint(capped > lowest ? capped : lowest) - steps));
      }
    }
    return sums;
  }

  [[nodiscard]] int best_point() const {
    for (int point = 0; point < points_; ++point) {
      for (int64_t panel = 1; panel < sweep_.panels(); ++panel) scores_[0][point] += scores_[panel][point];
      scores_[0][point] *= std::pow(double{factors_[point]}, double{norm_});
    }
    return static_cast<int>(std::min_element(scores_[0], scores_[1]) - scores_[0]);
  }

  void decode_scales(const Panel& panel, const Exl2Group& group, float step) {
    for (int64_t n = panel.first_column; n < panel.first_column + panel.columns; ++n) {
      const float code = scale_codes_[group.index][n];
      wide_scales_[n] = scales_[group.index][n] = static_cast<Half>(code * code * step);
    }
    if (!all_finite(wide_scales_ + panel.first_column, panel.columns)) status_ = QC_DATA_OUT_OF_RANGE;
  }

  // With a zero scale 0 / 0 is NaN, which becomes the top code, as upstream.
  void round(const Panel& panel, int bits, int64_t row, float* values) {
    const auto zero = static_cast<float>(1 << (bits - 1));
    const float* scales = wide_scales_ + panel.first_column;
    uint8_t* codes = codes_[row] + panel.first_column;
    Half* quantized = quantized_[row] + panel.first_column;
    float* decoded = bases_ + panel.first_column;  // The search is done with them.
    const int64_t columns = panel.columns;
#pragma omp simd
    for (int64_t n = 0; n < columns; ++n) {
      const float code = clamp_to_code(std::rint(values[n] / scales[n]) + zero, 2 * zero - 1);
      codes[n] = static_cast<uint8_t>(code);
      decoded[n] = (code - zero) * scales[n];
    }
    narrow(decoded, columns, quantized);
    widen(quantized, columns, decoded);
    if (!all_finite(decoded, columns)) status_ = QC_DATA_OUT_OF_RANGE;
#pragma omp simd
    for (int64_t n = 0; n < columns; ++n) values[n] -= decoded[n];
  }

  const qc::Call* call_;
  Sweep sweep_;
  int64_t columns_;
  int points_;
  float levels_;
  float norm_;
  float* factors_;
  float* bases_;
  float* wide_scales_;
  Rows<double> scores_;  // [panels, points]
  Rows<uint8_t> scale_codes_;
  Rows<Half> scales_;
  Rows<uint8_t> codes_;  // Null for the search alone.
  Rows<Half> quantized_;
  std::atomic<qc_data_status> status_ = QC_DATA_OK;
};

const qc::Registration kExl2Search(class_kernel<Exl2Quantizer>("exl2.scale_search.cpu", "exl2.scale_search"));
const qc::Registration kExl2Rtn(class_kernel<Exl2Quantizer>("exl2.rtn.cpu", "exl2.rtn"));
const qc::Registration kExl2Gptq(class_kernel<Exl2Quantizer>("exl2.gptq.cpu", "exl2.gptq"));

}  // namespace
}  // namespace kernels::cpu
