// What EXL3's encoder is measured against: docs/formats/exl3.md, section 6, as a tight loop on one thread, with a table
// for the codebook and the hardware's fp16 conversions.
#include <immintrin.h>

#include "kernels/cpu/codebooks.hpp"

namespace kernels::cpu {
namespace {

class ScalarEncoder {
 public:
  ScalarEncoder(const qc::Call& call, Arena& workspace)
      : call_(&call),
        bits_(static_cast<int>(call.integer("bits"))),
        nodes_(kStates >> bits_),
        costs_(workspace.place<float>(2, nodes_)),
        winners_(workspace.place<uint16_t>(kTrellisValues, nodes_)) {}

  void run() const {
    if (kVectors == Vectors::kPortable) throw std::runtime_error("it needs F16C");
    for (int64_t tile = 0; tile < call_->integer("tiles"); ++tile) {
      const float* values = rows_of<const float>(*call_, "values")[tile];
      uint16_t* states = rows_of<uint16_t>(*call_, "states")[tile];
      std::fill_n(costs_[0], nodes_, 0.0F);
      sweep(values, kTrellisValues / 2);
      auto node = static_cast<int>(std::min_element(costs_[0], costs_[1]) - costs_[0]);
      for (int t = kTrellisValues / 2; t-- > 0;) node = winners_[t][node] >> bits_;
      std::fill_n(costs_[0], nodes_, INFINITY);
      costs_[0][node] = 0;
      sweep(values, 0);
      for (int t = kTrellisValues; t-- > 0;) node = (states[t] = winners_[t][node]) >> bits_;
    }
  }

 private:
  [[gnu::target("f16c,fma")]] static float through_half(float value) {
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtps_ph(_mm_set_ss(value), _MM_FROUND_TO_NEAREST_INT)));
  }

  [[gnu::target("f16c,fma")]] void sweep(const float* values, int first) const {
    const float* codebook = codebook_values(*call_);
    for (int step = 0; step < kTrellisValues; ++step) {
      const int t = (first + step) % kTrellisValues;
      const float x = through_half(values[t]);
      const float* before = costs_[step % 2];
      for (int node = 0; node < nodes_; ++node) {
        // Costs are never negative, so with the state behind them their bits sort without a branch.
        uint64_t best = UINT64_MAX;
        for (uint32_t state = node; state < kStates; state += nodes_) {
          const float difference = through_half(codebook[state] - x);
          best = std::min(
              best,
              uint64_t{std::bit_cast<uint32_t>(through_half(std::fma(difference, difference, before[state >> bits_])))}
                      << kStateBits |
                  state);
        }
        costs_[1 - step % 2][node] = std::bit_cast<float>(static_cast<uint32_t>(best >> kStateBits));
        winners_[t][node] = static_cast<uint16_t>(best);
      }
    }
  }

  const qc::Call* call_;
  int bits_;
  int nodes_;
  Rows<float> costs_;
  Rows<uint16_t> winners_;
};

const qc::Registration kScalarEncoder(class_kernel<ScalarEncoder>("baseline.exl3.encode.cpu", "exl3.encode"));

}  // namespace
}  // namespace kernels::cpu
