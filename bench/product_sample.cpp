#include "bench/product_sample.hpp"

#include <fmt/format.h>

#include <set>

#include "reference/random.hpp"

namespace quantcheck::bench {
namespace {

constexpr int kSampledColumns = 128;
constexpr int kSampledRows = 32;

Indices sample_of(Index extent, int count, std::uint64_t seed) {
  std::set<int> chosen{0, static_cast<int>(extent - 1)};
  Random random(seed);
  while (std::ssize(chosen) < std::min<Index>(count, extent)) chosen.insert(random.below(extent));
  return {chosen.begin(), chosen.end()};
}

// Columns that depend on each other come in whole runs.
Indices sample_columns(const Product& whole, std::uint64_t seed) {
  constexpr Index kLeastRuns = 4;
  const Index run = whole.column_run();
  const auto count = static_cast<int>(std::max(kLeastRuns, kSampledColumns / run));
  Indices columns;
  for (const int chosen : sample_of(ceil_div(whole.output_columns(), run), count, seed)) {
    for (Index n = chosen * run; n < std::min((chosen + 1) * run, whole.output_columns()); ++n)
      columns.push_back(static_cast<int>(n));
  }
  return columns;
}

}  // namespace

ProductSample::ProductSample(const ProductAbilities& product, const Problem& layer, std::uint64_t seed)
    : ProductSample(product, product.read(layer), seed) {}

ProductSample::ProductSample(const ProductAbilities& product, const Product& whole, std::uint64_t seed)
    : product_(&product), seed_(seed), columns_(sample_columns(whole, seed)), part_(whole.only_columns(columns_)) {}

void ProductSample::judge(Problem tokens, const Tensor& y) const {
  for (Index i = 0; i < y.size(); ++i) {
    if (std::isnan(y.at(i))) expect(false, "y{} is NaN, as it was before the call", y.spec().position(i));
  }
  const Indices rows = sample_of(y.shape()[0], kSampledRows, seed_);
  product_->keep_rows(tokens, rows);
  Product part = part_;
  part.x = product_->read_activations(tokens);
  try {
    judge_product(part, tabulate<double>(std::ssize(rows), std::ssize(columns_),
                                         [&](Index i, Index j) { return y.at(rows[i] * y.shape()[1] + columns_[j]); }));
  } catch (const Mismatch& mismatch) {
    expect(false, "in a sample of {} rows and {} columns, {}", rows.size(), columns_.size(), mismatch.what());
  }
}

}  // namespace quantcheck::bench
