// The faults that the scales of FP8, int8, FP4 and compressed-tensors layers show.
#include <fmt/ranges.h>

#include <cmath>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"
#include "reference/formats/operand.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

// The largest code under the largest block scale. A global scale takes a tensor's largest magnitude there.
double nvfp4_reach() { return kE2M1Float.largest() * kE4M3Float.largest(); }

struct ScaleSurvey {
  double least = HUGE_VAL;  // Of the magnitudes.
  double largest = 0;
  std::optional<Index> first_negative;
  std::optional<Index> first_nan;
};

ScaleSurvey survey_scales(const Tensor& scales) {
  // A model has billions of one-byte scales, and a table is many times as fast as decoding each.
  std::vector<double> table;
  if (dtype_size(scales.dtype()) == 1) {
    Tensor codes({scales.dtype(), {Index{1} << kByteBits}});
    for (Index code = 0; code < codes.size(); ++code) {
      codes.bytes()[code] = static_cast<std::byte>(code);
      table.push_back(stored_scale(codes, code));
    }
  }
  ScaleSurvey survey;
  for (Index i = 0; i < scales.size(); ++i) {
    const double scale = table.empty() ? scales.at(i) : table[static_cast<std::size_t>(scales.bytes()[i])];
    if (std::isnan(scale) && !survey.first_nan) survey.first_nan = i;
    if (scale < 0 && !survey.first_negative) survey.first_negative = i;
    survey.least = std::min(survey.least, std::abs(scale));
    survey.largest = std::max(survey.largest, std::abs(scale));
  }
  return survey;
}

// What is left of the codes once each row's and each column's mean is taken out.
double unexplained_squares(const Tensor& scales) {
  Doubles codes = tabulate<double>(scales.shape()[0], scales.shape()[1], [&](Index row, Index column) {
    return scales.bits_at(row * scales.shape()[1] + column);
  });
  codes.colwise() -= Eigen::VectorXd(codes.rowwise().mean());
  codes.rowwise() -= Eigen::RowVectorXd(codes.colwise().mean());
  return codes.squaredNorm();
}

// Scales that fill whole tiles have the same shape in both layouts. But a trained layer has large and small rows and
// channels, which only the right layout lines up. Random weights have none, and then neither layout stands out.
bool looks_swizzled(const StoredLayer& layer, const Tensor& scales) {
  constexpr Index kMostRows = 4 * swizzle::kTileRows;
  // Chance moves the ratio by some 5% in a single tile, and by less in more.
  constexpr double kClearlyLess = 0.7;
  const Index rows_of_one = layer.n / std::max<Index>(1, layer.row.experts);
  if (rows_of_one % swizzle::kTileRows != 0 || layer.groups % swizzle::kTileColumns != 0) return false;
  const Index rows = std::min(rows_of_one, kMostRows);
  Tensor sample({DType::kU8, {rows, layer.groups}});
  std::ranges::copy(scales.bytes().first(sample.size()), sample.bytes().begin());
  return unexplained_squares(swizzle::undo(sample, rows, layer.groups)) < kClearlyLess * unexplained_squares(sample);
}

// Returns whether it is a positive number.
bool check_single_scale(Checkpoint& checkpoint, const std::string& name, double value, Remark::Severity severity) {
  if (!std::isfinite(value)) {
    checkpoint.add(severity, "not_finite", name, "it is NaN or infinite");
  } else if (value <= 0) {
    checkpoint.add(severity, "bad_scale", name, fmt::format("it is {:.4g}, and must be positive", value));
  }
  return std::isfinite(value) && value > 0;
}

// ModelOpt stores largest / 2688, and compressed-tensors 2688 / largest. Mixed up, a small magnitude becomes a huge
// one.
void check_convention(Checkpoint& checkpoint, const std::string& name, double multiplier, Remark::Severity severity) {
  const bool is_of_weights = leaf_of(name).starts_with("weight");
  // A few activations do reach the thousands.
  const double most = is_of_weights ? nvfp4_reach() : kHalfMax;
  if (multiplier * nvfp4_reach() <= most) return;
  checkpoint.add(
      severity, "global_scale_convention", name,
      fmt::format(
          "it allows for {} of up to {:.3g}, and its reciprocal for {:.3g}. Under this name it {}, and {} stores "
          "the reciprocal",
          is_of_weights ? "weights" : "activations", multiplier * nvfp4_reach(), nvfp4_reach() / multiplier,
          is_divisor(name) ? "divides" : "multiplies", is_divisor(name) ? "ModelOpt" : "compressed-tensors"));
}

// Returns the factor that the layer's global scale gives its weights.
double check_single_values(Checkpoint& checkpoint, const StoredLayer& layer) {
  double of_weights = 1;
  for (const auto& [leaf, spec] : layer.row.single_values) {
    if (leaf == kInputZeroPointName) continue;
    const std::string name = tensor_name(layer, leaf);
    const double value = checkpoint.files.read(name).at(0);
    // The activations' scale says nothing about the weights.
    const Remark::Severity severity = leaf.starts_with("weight") ? Remark::kDamaged : Remark::kMislabelled;
    if (!check_single_scale(checkpoint, name, value, severity) || !layer.is(nvfp4_format())) continue;
    const double multiplier = is_divisor(leaf) ? 1 / value : value;
    check_convention(checkpoint, name, multiplier, severity);
    if (severity == Remark::kDamaged) of_weights = multiplier;
  }
  return of_weights;
}

void check_fused_layer(Checkpoint& checkpoint, const FusedLayer& fused, bool of_weights) {
  std::set<double> values;
  std::vector<std::string> texts;
  for (const std::string& part : fused.parts) {
    const auto layer = checkpoint.layers.find(part);
    if (layer == checkpoint.layers.end() || !checkpoint.is_sound(layer->second)) continue;
    for (const auto& [leaf, spec] : layer->second.row.single_values) {
      if (leaf.starts_with("weight") != of_weights) continue;
      const double value = checkpoint.files.read(child_of(part, leaf)).at(0);
      if (!std::isfinite(value)) continue;
      values.insert(value);
      texts.push_back(fmt::format("{}.{} is {}", leaf_of(part), leaf, static_cast<float>(value)));
    }
  }
  if (values.size() < 2) return;
  checkpoint.add(
      Remark::kWarning, of_weights ? kFusedScalesDiffer : "fused_input_scales", fused.name,
      fmt::format("{}. vLLM runs them as one layer with the largest, {}", fmt::join(texts, ", "),
                  of_weights ? "which gives the others wrong weights" : "which is not what they were calibrated for"));
}

}  // namespace

bool check_row_values(Checkpoint& checkpoint, StoredLayer& layer) {
  const RowFormat& format = *row_format_of(layer);
  const std::string name = tensor_name(layer, format.names(layer.row.convention).scales);
  const Tensor scales = checkpoint.files.read(name);
  const ScaleSurvey survey = survey_scales(scales);
  if (survey.first_nan)
    checkpoint.add(
        Remark::kDamaged, "not_finite", name,
        fmt::format("its element {} is 255, which is e8m0's NaN", scales.spec().position(*survey.first_nan)));
  // AutoRound gives symmetric integer groups a sign, so as to use their lowest code.
  if (survey.first_negative)
    checkpoint.add(format.has_integer_codes ? Remark::kWarning : Remark::kDamaged, "bad_scale", name,
                   fmt::format("its element {} is negative", scales.spec().position(*survey.first_negative)));
  if (format.usual.narrow_scales && looks_swizzled(layer, scales))
    checkpoint.add(Remark::kWarning, "swizzled_scales", name,
                   "its values line up by rows and channels only if they are read in the kernels' 128 x 4 layout");
  if (layer.is(fp8_format()) && survey.least > 1)
    checkpoint.add(
        Remark::kWarning, "reciprocal_scales", name,
        fmt::format("the least is {:.3g}, as if they were meant to divide; they multiply, whatever their name",
                    survey.least));

  layer.symmetric = !layer.row.zero_type;
  if (layer.row.zero_type == DType::kI8)
    layer.symmetric = to_matrix<int>(checkpoint.files.read(tensor_name(layer, kZeroPointsName))).isZero();

  const double global_scale = check_single_values(checkpoint, layer);
  const NarrowFloat* element = Element(layer.row.element).narrow_float();
  const double largest_level = element == nullptr ? top_code(kByteBits) : element->largest();
  return largest_level * survey.largest * global_scale > format_of(format.dequantized_type(layer)).largest;
}

void check_fused_global_scales(Checkpoint& checkpoint) {
  std::set<std::string> seen;
  for (const auto& [name, layer] : checkpoint.layers) {
    if (!layer.is(nvfp4_format())) continue;
    const FusedLayer fused = fused_layer_of(name);
    if (!seen.insert(fused.name).second) continue;
    for (const bool of_weights : {true, false}) check_fused_layer(checkpoint, fused, of_weights);
  }
}

}  // namespace quantcheck
