// Causal attention with a running softmax. A task takes one head of a block of queries through tiles of tokens.
#include "kernels/cpu/exponential.hpp"
#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

class TiledAttention {
 public:
  TiledAttention(const qc::Call& call, Arena& /*workspace*/)
      : rows_(call.integer("m")),
        past_(call.integer("length") - rows_),
        window_(call.integer("window") == 0 ? past_ + rows_ : call.integer("window")),
        size_(call.integer("head_size")),
        shared_heads_(call.integer("kv_k") / size_),
        sharing_(call.integer("k") / call.integer("kv_k")),
        scale_(static_cast<float>(call.real("scale"))),
        queries_(rows_of<const Half>(call, "queries")),
        keys_(rows_of<const Half>(call, "keys")),
        values_(rows_of<const Half>(call, "values")),
        y_(rows_of<Half>(call, "y")) {}

  // The last queries see the most, so they start first.
  void run() const {
    const int64_t queries = rows_ * sharing_;
    const int64_t blocks = ceil_div(queries, kBlockQueries);
    for_each_task(blocks * shared_heads_, [&](int64_t task) {
      const int64_t first = (blocks - 1 - task / shared_heads_) * kBlockQueries;
      attend({task % shared_heads_, first, std::min(kBlockQueries, queries - first)});
    });
  }

 private:
  static constexpr int64_t kBlockQueries = 96;
  static constexpr int64_t kTileTokens = 64;
  static constexpr int64_t kLargestHead = 256;
  static constexpr int64_t kFewQueries = 8;  // OpenBLAS would spend longer on packing than on these.

  // The queries of all heads that share a head of the keys, token by token.
  struct Block {
    int64_t shared_head;
    int64_t first;
    int64_t count;
  };

  struct Running {
    float peak = -INFINITY;
    float total = 0;
  };

  void attend(const Block& block) const {
    float queries[kBlockQueries * kLargestHead];
    float sums[kBlockQueries * kLargestHead];
    float tile[kTileTokens * kLargestHead];
    float scores[kBlockQueries * kTileTokens];
    Running running[kBlockQueries];
    const auto row = [&](int64_t i) { return (block.first + i) / sharing_; };
    const auto column = [&](int64_t i) {
      return (block.shared_head * sharing_ + (block.first + i) % sharing_) * size_;
    };
    for (int64_t i = 0; i < block.count; ++i) widen(queries_[row(i)] + column(i), size_, queries + i * size_);
    std::fill_n(sums, block.count * size_, 0.0F);

    const int64_t end = past_ + row(block.count - 1) + 1;
    for (int64_t first = std::max<int64_t>(0, past_ + row(0) + 1 - window_); first < end; first += kTileTokens) {
      const int64_t tokens = std::min(kTileTokens, end - first);
      const auto fetch = [&](Rows<const Half> from) {
        for (int64_t j = 0; j < tokens; ++j)
          widen(from[first + j] + block.shared_head * size_, size_, tile + j * size_);
      };
      fetch(keys_);
      score(queries, block.count, tile, tokens, scores);
      for (int64_t i = 0; i < block.count; ++i) {
        const int64_t reach = past_ + row(i) + 1 - first;
        weigh(scores + i * kTileTokens, std::clamp<int64_t>(reach - window_, 0, tokens),
              std::clamp<int64_t>(reach, 0, tokens), running[i], sums + i * size_);
      }
      fetch(values_);
      add_values(scores, block.count, tile, tokens, sums);
    }
    for (int64_t i = 0; i < block.count; ++i) {
      for (int64_t k = 0; k < size_; ++k) sums[i * size_ + k] /= running[i].total;
      narrow(sums + i * size_, size_, y_[row(i)] + column(i));
    }
  }

  void score(const float* queries, int64_t count, const float* keys, int64_t tokens, float* scores) const {
    if (count > kFewQueries) {
      return cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, count, tokens, size_, scale_, queries, size_, keys,
                         size_, 0, scores, kTileTokens);
    }
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = 0; j < tokens; ++j) {
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t k = 0; k < size_; ++k) sum += queries[i * size_ + k] * keys[j * size_ + k];
        scores[i * kTileTokens + j] = scale_ * sum;
      }
    }
  }

  // Turns the scores in [begin, end) into powers and the others into 0, and fades the earlier sums to match.
  void weigh(float* scores, int64_t begin, int64_t end, Running& running, float* sums) const {
    std::fill(scores, scores + begin, 0.0F);
    std::fill(scores + end, scores + kTileTokens, 0.0F);
    if (begin == end) return;
    float peak = running.peak;
#pragma omp simd reduction(max : peak)
    for (int64_t j = begin; j < end; ++j) peak = scores[j] > peak ? scores[j] : peak;
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t j = begin; j < end; ++j) total += scores[j] = exponential(scores[j] - peak);
    const float fading = exponential(running.peak - peak);
    running = {peak, running.total * fading + total};
    for (int64_t k = 0; k < size_; ++k) sums[k] *= fading;
  }

  void add_values(const float* powers, int64_t count, const float* values, int64_t tokens, float* sums) const {
    if (count > kFewQueries) {
      return cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, count, size_, tokens, 1, powers, kTileTokens,
                         values, size_, 1, sums, size_);
    }
    for (int64_t j = 0; j < tokens; ++j) {
      for (int64_t i = 0; i < count; ++i) {
        const float power = powers[i * kTileTokens + j];
#pragma omp simd
        for (int64_t k = 0; k < size_; ++k) sums[i * size_ + k] += power * values[j * size_ + k];
      }
    }
  }

  int64_t rows_;
  int64_t past_;
  int64_t window_;
  int64_t size_;
  int64_t shared_heads_;
  int64_t sharing_;
  float scale_;
  Rows<const Half> queries_;
  Rows<const Half> keys_;
  Rows<const Half> values_;
  Rows<Half> y_;
};

const qc::Registration kAttention(class_kernel<TiledAttention>("model.attention.cpu", "model.attention",
                                                               "head_size<=256"));

}  // namespace
}  // namespace kernels::cpu
