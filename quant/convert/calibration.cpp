#include "quant/convert/calibration.hpp"

#include "checkpoint/values.hpp"

namespace quantcheck::quant {
namespace {

class InputObserver {
 public:
  InputObserver(Engine& engine, const MatrixLayout& matrix, Index all_tokens, double weight)
      : engine_(&engine),
        weight_(weight),
        stride_(ceil_div(all_tokens, kSampleTokens) | 1),
        statistics_{.layer = matrix.name(), .magnitudes = Eigen::ArrayXd::Zero(matrix.k)} {
    if (weight != 0) hessian_ = engine.zeros({DType::kF32, {matrix.k, matrix.k}});
  }

  void see(const Buffer& x, Index row) {
    const Tensor halves = engine_->download(x);
    const Tensor values = as_floats(halves);
    Eigen::RowVectorXf sums = Eigen::RowVectorXf::Zero(x.columns());
    for (Index token = 0; token < x.rows(); ++token, ++seen_) {
      sums += view_of<float>(values).row(token).cwiseAbs();
      if (seen_ % stride_ == 0) std::ranges::copy(slice_rows(halves, token, 1).bytes(), std::back_inserter(sample_));
    }
    if (!sums.allFinite())
      throw DataError(DataFault::kNotFinite,
                      fmt::format("{}: its input in calibration row {} is not finite", statistics_.layer, row));
    statistics_.magnitudes += sums.transpose().array().cast<double>();
    if (weight_ == 0) return;
    Operation(*engine_, "hessian.accumulate",
              {{"k", x.columns()}, {"tokens", x.rows()}, {"keep", 1.0}, {"weight", weight_}})
        .run_for_status({reads("activations", x), changes("hessian", hessian_)});
  }

  InputStatistics finish() {
    const Index channels = statistics_.magnitudes.size();
    statistics_.magnitudes /= static_cast<double>(std::max<Index>(1, seen_));
    statistics_.sample = Tensor({DType::kF16, {ceil_div(seen_, stride_), channels}});
    std::ranges::copy(sample_, statistics_.sample.bytes().begin());
    if (weight_ != 0) statistics_.hessian = engine_->download(std::exchange(hessian_, {}));
    return std::move(statistics_);
  }

 private:
  static constexpr Index kSampleTokens = 512;

  Engine* engine_;
  double weight_;
  Index stride_;  // Odd, so that it does not hit the same positions in every row.
  Index seen_ = 0;
  InputStatistics statistics_;
  std::vector<std::byte> sample_;
  Buffer hessian_;
};

}  // namespace

std::vector<InputStatistics> calibrate(Runtime& runtime, Decoder& decoder, Module& module, const States& states,
                                       double hessian_weight) {
  const Index all_tokens = states.size() * states.on_device(0).rows();
  std::vector<InputObserver> observers;
  for (const MatrixLayout& matrix : module.layout->matrices) {
    if (matrix.input == std::ssize(observers))
      observers.emplace_back(runtime.engine(), matrix, all_tokens, hessian_weight / static_cast<double>(states.size()));
  }
  for (Index row = 0; row < states.size(); ++row)
    decoder.observe(module, states.on_device(row), [&](int input, const Buffer& x) { observers[input].see(x, row); });
  std::vector<InputStatistics> statistics(observers.size());
  std::ranges::transform(observers, statistics.begin(), &InputObserver::finish);
  return statistics;
}

Tensor multiply_sample(Runtime& runtime, LayerWeights layer, const Tensor& x) {
  layer.bias = {};
  layer.name.clear();  // The report is about the model's own calls.
  return runtime.engine().download(Linear(runtime, layer).apply(runtime.engine().upload(x)));
}

}  // namespace quantcheck::quant
