#include "quant/convert/awq_scales.hpp"

#include "checkpoint/values.hpp"

namespace quantcheck::quant {
namespace {

using ChannelScales = Eigen::ArrayXf;

Tensor with_rows_scaled(const Tensor& halves, const ChannelScales& scales) {
  Tensor wide = as_floats(halves);
  view_of<float>(wide).array().colwise() *= scales;
  return as_halves(std::move(wide));
}

// Keeps the type, but rounds to fp16, as the files will.
void divide_columns(Tensor& tensor, const ChannelScales& scales) {
  if (tensor.size() == 0) return;
  Tensor wide = as_floats(tensor);
  view_of<float>(wide).array().rowwise() /= scales.transpose();
  Tensor halves = as_halves(std::move(wide));
  tensor = tensor.dtype() == DType::kF16 ? std::move(halves) : as_floats(halves);
}

ChannelScales scales_at(const Eigen::ArrayXd& magnitudes, double exponent) {
  constexpr double kSmallest = 1e-4;
  const Eigen::ArrayXd powers = magnitudes.max(kSmallest).pow(exponent);
  return (powers / std::sqrt(powers.maxCoeff() * powers.minCoeff())).cast<float>();
}

// The exponent 0 scales nothing, so the best is never worse on the sample than plain rounding.
ChannelScales search_scales(Runtime& runtime, Fallback& fallback, const Target& target,
                            const std::vector<LayerWeights*>& layers, const InputStatistics& input) {
  constexpr int kExponents = 20;
  std::vector<const Tensor*> parts(layers.size());
  std::ranges::transform(layers, parts.begin(), [](const LayerWeights* layer) { return &layer->weight(); });
  const Tensor weights = join_columns(parts);
  const Tensor wanted = multiply_sample(runtime, LayerWeights::plain("", weights), input.sample);
  std::pair<double, int> best{HUGE_VAL, 0};
  for (int i = 0; i < kExponents; ++i) {
    const ChannelScales scales = scales_at(input.magnitudes, static_cast<double>(i) / kExponents);
    const Tensor scaled = with_rows_scaled(weights, scales);
    Tensor x = input.sample;
    divide_columns(x, scales);
    if (!is_all_finite(scaled) || !is_all_finite(x)) continue;
    const Tensor found = multiply_sample(
        runtime, LayerWeights::plain("", fallback.quantize(input.layer, scaled, {}, target).weights), x);
    best = std::min(best, {squared_distance(found, wanted), i});
  }
  return scales_at(input.magnitudes, static_cast<double>(best.second) / kExponents);
}

// All experts follow the one norm. The busiest lends its sample.
InputStatistics pooled(const std::vector<InputStatistics*>& inputs) {
  InputStatistics all =
      **std::ranges::max_element(inputs, {}, [](const InputStatistics* input) { return input->sample.size(); });
  all.magnitudes.setZero();
  for (const InputStatistics* input : inputs)
    all.magnitudes += input->magnitudes * static_cast<double>(input->sample.shape()[0]);
  all.magnitudes /= std::max(1.0, static_cast<double>(all.sample.shape()[0]));
  return all;
}

}  // namespace

void scale_for_awq(Runtime& runtime, Fallback& fallback, const ModuleLayout& module, Target target,
                   ModuleWeights& weights, std::vector<InputStatistics>& inputs) {
  target.packs = false;
  const auto rescale = [&](const std::vector<LayerWeights*>& readers, const std::vector<InputStatistics*>& seen,
                           Tensor& weight, Tensor& bias) {
    const InputStatistics input = pooled(seen);
    if (!input.was_reached()) return ChannelScales::Ones(readers[0]->k).eval();
    ChannelScales scales = search_scales(runtime, fallback, target, readers, input);
    for (LayerWeights* reader : readers) reader->tensors["weight"] = with_rows_scaled(reader->weight(), scales);
    for (InputStatistics* own : seen) divide_columns(own->sample, scales);
    divide_columns(weight, scales);
    divide_columns(bias, scales);
    return scales;
  };
  // Even inputs follow the norm. Their search comes last, and so sees the weights as they will be.
  std::vector<LayerWeights*> after_norm;
  std::vector<InputStatistics*> norm_outputs;
  for (std::size_t i = 0; i < module.matrices.size(); ++i) {
    const int input = module.matrices[i].input;
    if (input % 2 == 0) {
      after_norm.push_back(&weights.layers[i]);
      continue;
    }
    norm_outputs.push_back(&inputs[input - 1]);
    // v, or up beside a gate, passes straight into the last matrix; but not if heads share v's channels.
    LayerWeights& source = weights.layers[i - 1];
    if (module.matrices.size() > 2 && source.n == weights.layers[i].k)
      rescale({&weights.layers[i]}, {&inputs[input]}, source.tensors["weight"], source.bias);
  }
  const ChannelScales scales = rescale(after_norm, norm_outputs, weights.norm_weight, weights.norm_bias);
  if (weights.router) weights.router->tensors["weight"] = with_rows_scaled(weights.router->weight(), scales);
}

}  // namespace quantcheck::quant
