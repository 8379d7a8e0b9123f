// y = x W + bias in fp32. A few rows are multiplied straight from the codes; many, by OpenBLAS from blocks of weights
// that are decoded into the cache.
#include <array>
#include <numeric>
#include <span>

#include "kernels/cpu/halves.hpp"
#include "kernels/cpu/strips.hpp"

namespace kernels::cpu {
namespace {

class StripProduct {
 public:
  StripProduct(const qc::Call& call, const Strips& strips, Arena& workspace)
      : call_(&call),
        strips_(&strips),
        groups_(strips.groups, strips.groups == nullptr ? 0 : strips.sizes.groups),
        rows_(call.integer("m")),
        x_(workspace.place<float>(rows_, strips.sizes.rows + kVectorFloats)),
        group_sums_(workspace.place<float>(rows_ <= kFewRows ? rows_ : 0, strips.sizes.groups)),
        sums_(workspace.place<float>(rows_, strips.count * kStripColumns + kVectorFloats)),
        bias_(workspace.place<float>(1, call.integer("n")).data) {}

  template <class T>
  void run() const {
    for_each_piece(rows_, kRowsInTask, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) gather<T>(row);
    });
    if (rows_ <= kFewRows) {
      for_each_task(strips_->count, [&](int64_t strip) {
        for (int64_t row = 0; row < rows_; ++row) multiply_codes(strip, row);
      });
    } else {
      // An odd number of long tasks would leave a thread idle.
      const int64_t across = ceil_div(strips_->count, kStripsInTask);
      const int64_t height = rows_ >= kBlockRows && across % 2 != 0 ? ceil_div(rows_, 2) : rows_;
      for_each_task(across * ceil_div(rows_, height), [&](int64_t task) {
        const int64_t strip = task % across * kStripsInTask;
        const int64_t row = task / across * height;
        multiply_decoded(strip, std::min(strips_->count, strip + kStripsInTask), row, std::min(height, rows_ - row));
      });
    }
    finish<T>();
  }

 private:
  static constexpr int64_t kFewRows = 12;
  static constexpr int64_t kRowsInTask = 16;
  static constexpr int64_t kStripsInTask = 3;
  static constexpr int kBlockRows = 256;
  static constexpr int kBlockColumns = kStripsInTask * kStripColumns;
  using StripSums = std::array<float, kStripColumns>;

  template <class T>
  void gather(int64_t row) const {
    const qc_tensor& x = call_->tensor("x");
    const T* source = static_cast<const T*>(x.data) + row / x.shape[1] * x.strides[0] + row % x.shape[1] * x.strides[1];
    float* values = x_[row];
    for (int i = 0; i < groups_.back().end; ++i)
      values[i] = strips_->channels[i] == kPaddingRow ? 0 : static_cast<float>(source[strips_->channels[i]]);
    if (rows_ > kFewRows) return;
    // A code is masked where it lies in its half word, so its activation is made smaller by as much.
    constexpr std::array<float, 4> kLowered{1, 0x1p-4F, 0x1p-8F, 0x1p-12F};
    for (size_t g = 0; g < groups_.size(); ++g) {
      const StripGroup& group = groups_[g];
      group_sums_[row][g] = std::reduce(values + group.begin, values + group.end);
      for (int i = group.begin; i < group.end; ++i) values[i] *= kLowered[i * group.field_bits / 4 % kLowered.size()];
    }
  }

  // The strip's sums stay in registers, and neighbouring instructions add to different ones.
  template <int kBits>
  static StripSums sum_products(const uint32_t* words, const float* x, const float* x_end) {
    constexpr int kLanes = 8;
    constexpr int kWordsInLine = 16;
    constexpr int kWordsAhead = 512;
    constexpr int kFields = kHalfWordBits / kBits;
    using Floats [[gnu::vector_size(kLanes * sizeof(float))]] = float;
    using Words [[gnu::vector_size(kLanes * sizeof(int)), gnu::may_alias]] = int;
    Floats sums[kStripColumns / kLanes] = {};
    for (; x < x_end; x += 2 * kFields, words += kStripColumns) {
      // The hardware does not look ahead across pages.
      for (int line = 0; line < kStripColumns; line += kWordsInLine) __builtin_prefetch(words + kWordsAhead + line);
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kFields; ++i) {
#pragma GCC unroll 8
        for (int v = 0; v < kStripColumns / kLanes; ++v) {
          const Words half_words = reinterpret_cast<const Words*>(words)[v] >> (i / kFields * kHalfWordBits);
          sums[v] += x[i] * __builtin_convertvector(half_words & (((1 << kBits) - 1) << (i % kFields * kBits)), Floats);
        }
      }
    }
    return std::bit_cast<StripSums>(sums);
  }

  // Each group adds scale (sum(x q) - z sum(x)).
  void multiply_codes(int64_t strip, int64_t row) const {
    StripSums totals{};
    for (size_t g = 0; g < groups_.size(); ++g) {
      const StripGroup& group = groups_[g];
      const uint32_t* words = strips_->words[strip] + int64_t{group.first_word} * kStripColumns;
      const StripSums sums = group.field_bits == 4 ? sum_products<4>(words, x_[row] + group.begin, x_[row] + group.end)
                                                   : sum_products<8>(words, x_[row] + group.begin, x_[row] + group.end);
      const ScaleAndZero* scales = strips_->scales[strip] + g * kStripColumns;
      const float x_sum = group_sums_[row][g];
#pragma omp simd
      for (int n = 0; n < kStripColumns; ++n)
        totals[n] += scales[n].scale() * (sums[n] - static_cast<float>(scales[n].zero()) * x_sum);
    }
    std::ranges::copy(totals, sums_[row] + strip * kStripColumns);
  }

  // Exactly: a scale has 11 bits, and a level 9.
  void decode_row(int64_t strip, size_t g, int row, float* weights) const {
    const StripGroup& group = groups_[g];
    const int first_bit = (row - group.begin) * group.field_bits;
    const uint32_t* words = strips_->words[strip] + int64_t{group.first_word + first_bit / kWordBits} * kStripColumns;
    const ScaleAndZero* scales = strips_->scales[strip] + g * kStripColumns;
    const uint32_t mask = (1U << group.field_bits) - 1;
#pragma omp simd
    for (int n = 0; n < kStripColumns; ++n) {
      const auto code = static_cast<int>((words[n] >> (first_bit % kWordBits)) & mask);
      weights[n] = scales[n].scale() * static_cast<float>(code - scales[n].zero());
    }
  }

  void multiply_decoded(int64_t first_strip, int64_t end_strip, int64_t first_row, int64_t rows) const {
    alignas(kVectorBytes) float block[kBlockRows][kBlockColumns];
    size_t g = 0;
    for (int first = 0; first < groups_.back().end; first += kBlockRows) {
      const int depth = std::min(kBlockRows, groups_.back().end - first);
      for (int i = 0; i < depth; ++i) {
        while (groups_[g].end <= first + i) ++g;
        for (int64_t strip = first_strip; strip < end_strip; ++strip)
          decode_row(strip, g, first + i, &block[i][(strip - first_strip) * kStripColumns]);
      }
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, (end_strip - first_strip) * kStripColumns, depth, 1,
                  x_[first_row] + first, x_.stride, block[0], kBlockColumns, first == 0 ? 0 : 1,
                  sums_[first_row] + first_strip * kStripColumns, sums_.stride);
    }
  }

  template <class Stored>
  void widen_bias() const {
    const auto* bias = call_->data<const Stored>("bias");
    std::transform(bias, bias + call_->integer("n"), bias_, [](Stored value) { return static_cast<float>(value); });
  }

  template <class T>
  void finish() const {
    const int64_t columns = call_->integer("n");
    const int64_t outputs = call_->integer("out_n");
    const Rows<T> y = rows_of<T>(*call_, "y");
    const bool biased = call_->has_tensor("bias");
    if (biased && call_->text("bias_dtype") == "f32") {
      widen_bias<float>();
    } else if (biased) {
      widen_bias<T>();
    }
    for_each_piece(rows_, kRowsInTask, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* sums = sums_[row];
        if (biased) std::transform(sums, sums + columns, bias_, sums, std::plus());
        for (int64_t n = 0; n < columns - outputs; ++n)
          sums[n] = sums[n] / (1 + std::exp(-sums[n])) * sums[outputs + n];
        narrow(sums, outputs, y[row]);
      }
    });
  }

  const qc::Call* call_;
  const Strips* strips_;
  std::span<const StripGroup> groups_;
  int64_t rows_;
  Rows<float> x_;  // In the strips' row order.
  Rows<float> group_sums_;
  Rows<float> sums_;
  float* bias_;
};

}  // namespace

size_t product_workspace_bytes(const qc::Call& call, const Strips& strips) {
  Arena workspace(nullptr);
  const StripProduct placed(call, strips, workspace);
  return workspace.bytes();
}

void multiply(const qc::Call& call, const Strips& strips) {
  Arena workspace(call.workspace<char>());
  const StripProduct product(call, strips, workspace);
  if (call.text("dtype") == "bf16") {
    product.run<BFloat>();
  } else {
    product.run<Half>();
  }
}

}  // namespace kernels::cpu
