#include "transcode/layer_sums.hpp"

#include "checkpoint/module_names.hpp"
#include "checkpoint/values.hpp"

namespace quantcheck {
namespace {

// Calls use(row, D - W, W) for each row that the original has.
template <class Use>
void for_each_difference(const Tensor& found, const Tensor& original, const Eigen::ArrayXf& input_factors,
                         const Use& use) {
  const Index k = original.shape()[1];
  Eigen::ArrayXf difference(k);
  Eigen::ArrayXf wanted(k);
  for (Index row = 0; row < original.shape()[0]; ++row) {
    widen_values(found, row * found.shape()[1], {difference.data(), static_cast<std::size_t>(k)});
    widen_values(original, row * k, {wanted.data(), static_cast<std::size_t>(k)});
    if (input_factors.size() != 0) wanted *= input_factors;
    difference -= wanted;
    use(row, difference, wanted);
  }
}

double relative_error(double squared_error, double squares) {
  return squared_error <= 0 ? 0 : std::sqrt(squared_error / squares);
}

}  // namespace

OriginalWeights::OriginalWeights(const ModelFiles& files, std::string own_name, const StoredLayer& layer)
    : name(std::move(own_name)), file_(files.tensors().at(name).file) {
  const TensorSpec& spec = files.spec(name);
  const auto refuse = [&] {
    reject("it has K = {} and N = {}, and the original is {}", layer.k, layer.n, spec.describe());
  };
  if (!is_floating(spec.dtype) || spec.shape.size() != 2) refuse();

  const Index parts = is_fused_qkv(parent_of(name)) && !is_fused_qkv(layer.name) ? 3 : 1;
  const bool is_transposed = has_input_rows(name) && layer.holds(spec.shape[0], spec.shape[1] / parts);
  k = spec.shape[is_transposed ? 0 : 1];
  n = spec.shape[is_transposed ? 1 : 0] / parts;
  if (!layer.holds(k, n)) refuse();
  if (parts > 1) first_row_ = n * static_cast<Index>(std::string_view("qkv").find(leaf_of(layer.name)[0]));
  // Only GPT-2 and its like are stored so, and they are small.
  if (is_transposed) transposed_ = to_tensor<float>(DType::kF32, to_matrix<float>(files.read(name)).transpose());
}

Tensor OriginalWeights::rows(Index first, Index count) const {
  count = std::min(count, n - first);
  if (transposed_.size() != 0) return slice_rows(transposed_, first_row_ + first, count);
  Tensor stored = file_->read_rows(name, first_row_ + first, count);
  if (stored.dtype() == DType::kF16 || stored.dtype() == DType::kBF16 || stored.dtype() == DType::kF32) return stored;
  return to_tensor(DType::kF32, to_matrix<float>(stored));
}

double WeightSums::error() const { return relative_error(errors.sum(), squares.sum()); }

// D - f W = (D - W) - (f - 1) W.
double WeightSums::error_with(const Eigen::ArrayXd& factors) const {
  const Eigen::ArrayXd excess = factors - 1;
  return relative_error((errors - 2 * excess * products + excess.square() * squares).sum(),
                        (factors.square() * squares).sum());
}

// AWQ's factors are positive, so a sign that is wrong stays an error.
Eigen::ArrayXd WeightSums::best_factors() const {
  return (squares > 0 && products > -squares).select(1 + products / squares, 1);
}

double WeightSums::gain() const { return squares.sum() == 0 ? 1 : 1 + products.sum() / squares.sum(); }

void add_output_sums(const Tensor& found, const Tensor& original, const Eigen::ArrayXf& input_factors, Index first,
                     WeightSums& sums) {
  for_each_difference(found, original, input_factors, [&](Index row, const auto& difference, const auto& wanted) {
    sums.errors[first + row] = difference.square().sum();
    sums.products[first + row] = (difference * wanted).sum();
    sums.squares[first + row] = wanted.square().sum();
  });
  const bool may_not_be_finite = !sums.squares.segment(first, original.shape()[0]).allFinite();
  require(!may_not_be_finite || is_all_finite(original), "a weight of one of the {} outputs from {} on is not finite",
          original.shape()[0], first);
}

WeightSums sum_outputs(const PackedLayer& layer, const OriginalWeights& original, const Eigen::ArrayXf& input_factors,
                       Index outputs) {
  WeightSums sums(std::min(outputs, original.n));
  for_each_strip(std::min(outputs, layer.form.n), [&](Index first, Index count) {
    add_output_sums(layer.dequantized(first, count), original.rows(first, count), input_factors, first, sums);
  });
  return sums;
}

WeightSums sum_inputs(const PackedLayer& layer, const OriginalWeights& original) {
  // The strips are added in their order, so that the result does not depend on the threads.
  std::vector<WeightSums> strips(ceil_div(layer.form.n, kStripColumns), WeightSums(original.k));
  for_each_strip(layer.form.n, [&](Index first, Index count) {
    WeightSums& own = strips[first / kStripColumns];
    for_each_difference(layer.dequantized(first, count), original.rows(first, count), {},
                        [&](Index /*row*/, const auto& difference, const auto& wanted) {
                          own.errors += difference.square().template cast<double>();
                          own.products += (difference * wanted).template cast<double>();
                          own.squares += wanted.square().template cast<double>();
                        });
  });
  WeightSums sums(original.k);
  for (const WeightSums& strip : strips) {
    sums.errors += strip.errors;
    sums.products += strip.products;
    sums.squares += strip.squares;
  }
  return sums;
}

}  // namespace quantcheck
