#include "quant/convert/awq_scales.hpp"

#include "quant/values.hpp"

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

}  // namespace

void scale_for_awq(Runtime& runtime, Fallback& fallback, const ModuleLayout& module, Target target,
                   ModuleWeights& weights, std::vector<InputStatistics>& inputs) {
  target.packs = false;
  // From the last input to the first, whose search then sees the weights as they will be.
  for (int input = static_cast<int>(inputs.size()); input-- > 0;) {
    std::vector<LayerWeights*> readers;
    for (std::size_t i = 0; i < module.matrices.size(); ++i) {
      if (module.matrices[i].input == input) readers.push_back(&weights.layers[i]);
    }
    const bool follows_norm = input == 0;
    // v, or up beside a gate, passes straight into the last matrix; but not if heads share v's channels.
    LayerWeights* source = follows_norm ? nullptr : readers[0] - 1;
    if (!follows_norm && (module.matrices.size() == 2 || source->n != readers[0]->k)) continue;
    const ChannelScales scales = search_scales(runtime, fallback, target, readers, inputs[input]);
    for (LayerWeights* reader : readers) reader->tensors["weight"] = with_rows_scaled(reader->weight(), scales);
    divide_columns(inputs[input].sample, scales);
    divide_columns(follows_norm ? weights.norm_weight : source->tensors["weight"], scales);
    divide_columns(follows_norm ? weights.norm_bias : source->bias, scales);
  }
}

}  // namespace quantcheck::quant
