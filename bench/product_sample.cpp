#include "bench/product_sample.hpp"

#include <fmt/format.h>

#include <set>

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

}  // namespace

ProductSample::ProductSample(const Contract& contract, const Problem& problem, std::uint64_t seed)
    : seed_(seed),
      columns_(sample_of(problem.scalars.integer("out_n"), kSampledColumns, seed)),
      part_{.swiglu = problem.scalars.flag("swiglu"),
            .arithmetic = {problem.notes.text("arithmetic"), float_dtype(problem.scalars.text("dtype"))}} {
  Indices inputs = columns_;
  for (const int gate : part_.swiglu ? columns_ : Indices()) inputs.push_back(gate + problem.scalars.small("out_n"));
  const auto slice = [&]<class T>(const Matrix<T>& matrix) {
    return tabulate<T>(matrix.rows(), std::ssize(inputs), [&](Index row, Index i) { return matrix(row, inputs[i]); });
  };
  const ScaledMatrix whole = contract.read_weights(problem);
  part_.layer = {whole.bits, slice(whole.codes), slice(whole.zeros), slice(whole.scales), whole.g_idx};
  part_.bias = problem.inputs.contains("bias") ? slice(problem.doubles("bias")) : Doubles::Zero(1, std::ssize(inputs));
}

void ProductSample::judge(const Tensor& x, const Tensor& y) const {
  for (Index i = 0; i < y.size(); ++i) {
    if (std::isnan(y.at(i))) expect(false, "y{} is NaN, as it was before the call", y.spec().position(i));
  }
  const Indices rows = sample_of(y.shape()[0], kSampledRows, seed_);
  const Index channels = x.shape().back();
  ProductProblem part = part_;
  part.x = tabulate<double>(std::ssize(rows), channels, [&](Index i, Index k) { return x.at(rows[i] * channels + k); });
  try {
    judge_product(part, tabulate<double>(std::ssize(rows), std::ssize(columns_),
                                         [&](Index i, Index j) { return y.at(rows[i] * y.shape()[1] + columns_[j]); }));
  } catch (const Mismatch& mismatch) {
    expect(false, "in a sample of {} rows and {} columns, {}", rows.size(), columns_.size(), mismatch.what());
  }
}

}  // namespace quantcheck::bench
