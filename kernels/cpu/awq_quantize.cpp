// AWQ's quantizer, which rounds to fp16 after every operation (docs/formats/gptq-awq.md, section 3).
#include <array>
#include <atomic>

#include "kernels/cpu/codes.hpp"
#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

class AwqQuantizer {
 public:
  AwqQuantizer(const qc::Call& call, Arena& /*workspace*/)
      : columns_(call.integer("n")),
        groups_(call.integer("groups")),
        group_size_(call.integer("group_size")),
        weights_(rows_of<const Half>(call, "weight")),
        scales_(rows_of<Half>(call, "scales")),
        zeros_(rows_of<uint8_t>(call, "zeros")),
        codes_(rows_of<uint8_t>(call, "codes")) {}

  qc_data_status run() {
    const int64_t across = ceil_div(columns_, kWidth);
    for_each_task(groups_ * across, [&](int64_t task) {
      const int64_t first = task % across * kWidth;
      quantize(task / across, first, std::min(kWidth, columns_ - first));
    });
    if (!finite_) return QC_DATA_NOT_FINITE;
    return in_range_ ? QC_DATA_OK : QC_DATA_OUT_OF_RANGE;
  }

 private:
  static constexpr int64_t kWidth = 256;
  static constexpr float kTop = 15;
  using Line = std::array<float, kWidth>;

  // fp32 has over twice the precision of fp16, so rounding an fp32 result again gives the fp16 operation's result.
  static float through_half(float value) { return static_cast<float>(static_cast<Half>(value)); }
  static uint8_t clamped(float steps) { return static_cast<uint8_t>(clamp_to_code(steps, kTop)); }

  void quantize(int64_t group, int64_t first, int64_t count) {
    constexpr float kSmallestRange = 1e-5F;
    Line values;
    Line lows;
    Line highs;
    lows.fill(INFINITY);
    highs.fill(-INFINITY);
    for (int64_t row = group * group_size_; row < (group + 1) * group_size_; ++row) {
      widen(weights_[row] + first, count, values.data());
      if (!all_finite(values.data(), count)) finite_ = false;
      for (int64_t n = 0; n < count; ++n) {
        lows[n] = values[n] < lows[n] ? values[n] : lows[n];
        highs[n] = values[n] > highs[n] ? values[n] : highs[n];
      }
    }
    Line scales;
    Line zeros;
    for (int64_t n = 0; n < count; ++n) {
      const float range = through_half(highs[n] - lows[n]);
      if (std::isinf(range)) in_range_ = false;
      scales[n] = scales_[group][first + n] = static_cast<Half>(std::max(range, through_half(kSmallestRange)) / kTop);
      zeros[n] = zeros_[group][first + n] = clamped(-std::rint(through_half(lows[n] / scales[n])));
    }
    for (int64_t row = group * group_size_; row < (group + 1) * group_size_; ++row) {
      std::array<Half, kWidth> steps;
      widen(weights_[row] + first, count, values.data());
      for (int64_t n = 0; n < count; ++n) values[n] /= scales[n];
      narrow(values.data(), count, steps.data());
      widen(steps.data(), count, values.data());
      uint8_t* codes = codes_[row] + first;
#pragma omp simd
      for (int64_t n = 0; n < count; ++n) codes[n] = clamped(std::rint(values[n]) + zeros[n]);
    }
  }

  int64_t columns_;
  int64_t groups_;
  int64_t group_size_;
  Rows<const Half> weights_;
  Rows<Half> scales_;
  Rows<uint8_t> zeros_;
  Rows<uint8_t> codes_;
  std::atomic<bool> finite_ = true;
  std::atomic<bool> in_range_ = true;
};

const qc::Registration kAwqRtn(class_kernel<AwqQuantizer>("awq.rtn.cpu", "awq.rtn"));

}  // namespace
}  // namespace kernels::cpu
