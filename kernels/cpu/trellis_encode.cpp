// EXL3's tile encoder in fp32 (docs/formats/exl3.md, section 6). It stores each step's costs and no pointers, so a
// candidate takes a subtraction, a fused product and a minimum. The way back finds its one winner a step again.
#include <omp.h>

#include <cstring>

#include "kernels/cpu/codebooks.hpp"

namespace kernels::cpu {
namespace {

template <int kBits, int kLanes>
class TileEncoder {
 public:
  TileEncoder(const float* codebook, const float* tile, float* costs) : codebook_(codebook), costs_(costs) {
    std::transform(tile, tile + kTrellisValues, x_.begin(), [](float value) { return static_cast<Half>(value); });
  }

  void encode(uint16_t* states) {
    constexpr int kHalfway = kTrellisValues / 2;
    // The first half of this pass is never traced back, so two rows take turns for it, and stay in the cache.
    std::fill_n(row(0), kNodes, 0.0F);
    for (int t = 0; t < kHalfway; ++t) advance(row(t % 2), x_[kHalfway + t], row(1 - t % 2));
    for (int t = 0; t < kHalfway; ++t) advance(row(t), x_[t], row(t + 1));
    auto node = static_cast<int>(std::min_element(row(kHalfway), row(kHalfway + 1)) - row(kHalfway));
    for (int t = kHalfway; t-- > 0;) node = winner(t, node) >> kBits;

    std::fill_n(row(0), kNodes, INFINITY);
    row(0)[node] = 0;
    for (int t = 0; t < kTrellisValues; ++t) advance(row(t), x_[t], row(t + 1));
    for (int t = kTrellisValues; t-- > 0;) node = (states[t] = winner(t, node)) >> kBits;
  }

 private:
  static constexpr int kNodes = kStates >> kBits;
  // Enough to hide the latency of the minimum.
  static constexpr int kSums = 8;
  using Floats [[gnu::vector_size(kLanes * sizeof(float)), gnu::may_alias, gnu::aligned(sizeof(float))]] = float;

  [[nodiscard]] float* row(int step) const { return costs_ + step * kNodes; }

  template <size_t... kLane>
  static void add_spread(const Floats& before, Floats& costs, std::index_sequence<kLane...> /*lanes*/) {
    costs += __builtin_shufflevector(before, before, (kLane >> kBits)...);
  }

  // 2^kBits neighbouring states share a predecessor.
  void advance(const float* __restrict__ before, float x, float* __restrict__ after) const {
    for (int first = 0; first < kNodes; first += kSums * kLanes) {
      Floats least[kSums];
      for (Floats& costs : least) costs = Floats{} + INFINITY;
      const float* from = before + (first >> kBits);
      for (const float* values = codebook_ + first; values < codebook_ + kStates;
           values += kNodes, from += kNodes >> kBits) {
#pragma GCC unroll 8
        for (int i = 0; i < kSums; ++i) {
          const Floats differences = x - reinterpret_cast<const Floats*>(values)[i];
          Floats costs = differences * differences;
          if constexpr (kLanes <= 1 << kBits) {
            costs += from[(i * kLanes) >> kBits];
          } else {
            add_spread(*reinterpret_cast<const Floats*>(from + ((i * kLanes) >> kBits)), costs,
                       std::make_index_sequence<kLanes>());
          }
          least[i] = least[i] < costs ? least[i] : costs;
        }
      }
      std::memcpy(after + first, least, sizeof(least));
    }
  }

  [[nodiscard]] uint16_t winner(int step, int node) const {
    std::pair<float, int> best{INFINITY, node};
    for (int state = node; state < kStates; state += kNodes) {
      const float difference = x_[step] - codebook_[state];
      best = std::min(best, {difference * difference + row(step)[state >> kBits], state});
    }
    return static_cast<uint16_t>(best.second);
  }

  const float* codebook_;
  float* costs_;
  std::array<float, kTrellisValues> x_;
};

class TrellisEncoder {
 public:
  // Each thread has costs of its own. The extra vector is for a load past the last predecessor.
  TrellisEncoder(const qc::Call& call, Arena& workspace)
      : call_(&call),
        bits_(static_cast<int>(call.integer("bits"))),
        costs_(
            workspace.place<float>(omp_get_max_threads(), (kTrellisValues + 1) * (kStates >> bits_) + kVectorFloats)) {}

  void run() const { run_from<1>(); }

 private:
  template <int kBits>
  void run_from() const {
    constexpr int kMostBits = 8;
    if constexpr (kBits < kMostBits) {
      if (bits_ > kBits) return run_from<kBits + 1>();
    }
    const float* codebook = codebook_values(*call_);
    const auto values = rows_of<const float>(*call_, "values");
    const auto states = rows_of<uint16_t>(*call_, "states");
    for_each_vector_task(call_->integer("tiles"), [&](int64_t tile, auto lanes) {
      TileEncoder<kBits, lanes>(codebook, values[tile], costs_[omp_get_thread_num()]).encode(states[tile]);
    });
  }

  const qc::Call* call_;
  int bits_;
  Rows<float> costs_;
};

const qc::Registration kEncode(class_kernel<TrellisEncoder>("exl3.encode.cpu", "exl3.encode"));

}  // namespace
}  // namespace kernels::cpu
