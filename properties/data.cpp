#include "properties/data.hpp"

#include <limits>

#include "reference/algorithm/gptq_quantize.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/gptq/zero_points.hpp"

namespace quantcheck {
namespace {

constexpr double kWeightDeviation = 0.02;

}  // namespace

Axis weights_axis() {
  return {"weights", {"normal", "heavy_tails", "ties", "zero_groups", "subnormal_scales", "one_sign", "large"}};
}
Axis hessian_axis() {
  return {"hessian", {"correlated", "rank_deficient", "dead_channels", "tied_channels", "all_zero"}};
}
Axis act_order_axis() { return {"act_order", {0, 1}}; }

Axis defect_axis(std::vector<Scalar> defects) {
  defects.insert(defects.begin(), "none");
  return {"defect", std::move(defects), Axis::kSpecial};
}

Floats Data::real_slice(Index rows, Index columns) {
  const Floats& layer = real_layer_->weights;
  const Index top = random.below(std::max<Index>(1, layer.rows() - rows + 1));
  const Index left = random.below(std::max<Index>(1, layer.cols() - columns + 1));
  return tabulate<float>(rows, columns, [&](Index k, Index n) {
    return round_to_half(layer((top + k) % layer.rows(), (left + n) % layer.cols()));
  });
}

float Data::weight(const std::string& kind, int bits, double column_scale) {
  constexpr int kTieExponent = -7;
  constexpr double kLeastTailDivisor = 1.0 / 256;
  constexpr double kExtremeFactor = 4096;
  if (kind == "ties") {
    // The extremes make the step a power of two, and every other value is half a step from two codes.
    const int top = top_code(bits);
    return std::ldexp(static_cast<float>(random.one_in(2) ? top * random.sign() : random.below(2 * top + 1) - top),
                      kTieExponent);
  }
  double value = random.normal() * kWeightDeviation * column_scale;
  if (kind == "heavy_tails") value /= random.uniform() + kLeastTailDivisor;
  if (kind == "subnormal_scales") value /= kExtremeFactor;
  if (kind == "large") value *= kExtremeFactor;
  return round_to_half(static_cast<float>(
      kind == "one_sign" ? std::copysign(value, column_scale) + kWeightDeviation * column_scale : value));
}

Floats Data::weights(int bits) {
  const Index rows = choices_->integer("k");
  const Index columns = choices_->integer("n");
  if (is_real()) return real_slice(rows, columns);
  const std::string& kind = choices_->text("weights");
  std::vector<double> column_scales(columns);
  for (double& column_scale : column_scales) {
    column_scale = random.sign();
    column_scale *= std::ldexp(1.0, random.below(4) - 2);
  }
  Floats values = tabulate<float>(rows, columns, [&](Index, Index n) { return weight(kind, bits, column_scales[n]); });
  if (kind == "zero_groups") {
    // Whole columns are empty in any row order, and half the rows make whole groups empty in the natural one.
    values.col(random.below(columns)).setZero();
    const Index first_empty = random.one_in(2) ? 0 : rows - rows / 2;
    values.middleRows(first_empty, rows / 2).setZero();
  }
  return values;
}

void Data::spoil(Floats& values, float huge) {
  const std::string& defect = choices_->text("defect");
  float& victim = values.data()[random.below(values.size())];
  if (defect == "nan") victim = std::numeric_limits<float>::quiet_NaN();
  if (defect == "infinity") victim = std::numeric_limits<float>::infinity() * static_cast<float>(random.sign());
  if (defect != "huge") return;
  // Both signs, in every group of a column.
  const Index column = random.below(values.cols());
  for (Index k = 0; k < values.rows(); ++k) values(k, column) = k % 2 == 0 ? huge : -huge;
}

Floats Data::activations(Index tokens) {
  constexpr double kOutlierScale = 16;
  const Index channels = choices_->integer("k");
  if (is_real()) return real_slice(channels, tokens).transpose();
  const std::string& kind = choices_->text("hessian");
  std::vector<double> channel_scales(channels);
  for (double& channel_scale : channel_scales) {
    channel_scale = random.one_in(16) ? kOutlierScale : 1;
    if (kind == "all_zero" || (kind == "dead_channels" && random.one_in(4))) channel_scale = 0;
  }
  double previous = 0;
  return tabulate<float>(tokens, channels, [&](Index, Index k) {
    previous = previous / 2 + random.normal();
    return round_to_half(
        static_cast<float>(channel_scales[k] * (kind == "tied_channels" ? std::copysign(1.0, previous) : previous)));
  });
}

Floats Data::hessian() {
  const Index channels = choices_->integer("k");
  const std::string& kind = choices_->text("hessian");
  const Index tokens = kind == "rank_deficient" ? ceil_div(channels, 4) : 2 * channels;
  const Doubles inputs = activations(tokens).cast<double>();
  Doubles result = inputs.transpose() * inputs / static_cast<double>(tokens);
  if (kind == "indefinite" && channels > 1) {
    // Gives an eigenvalue that takes EXL2's damping a few attempts to lift, and sometimes all ten.
    const double excess = Damping().share * result.diagonal().mean() * (1.5 + random.below(10));
    result(0, 1) = result(1, 0) = (result(0, 0) + result(1, 1)) / 2 + excess;
  }
  return result.cast<float>();
}

InverseFactor<float> Data::factor(const Floats& hessian, const Damping& damping) {
  const Indices perm = choices_->flag("act_order") ? activation_order(hessian_diagonal(hessian, damping.revive_dead))
                                                   : identity_order(hessian.rows());
  return {perm, factor_inverse<double>(hessian.cast<double>(), perm, damping).upper.cast<float>()};
}

Indices Data::row_order() {
  return choices_->flag("act_order") ? random.permutation(choices_->integer("k"))
                                     : identity_order(choices_->integer("k"));
}

float Data::scale() {
  constexpr int kFiniteHalves = 0x7c00;
  constexpr std::array kExtremes{0x0000, 0x0001, 0x03ff, 0x0400, kFiniteHalves - 1};
  if (!random.one_in(4)) return round_to_half(static_cast<float>(kWeightDeviation * (0.125 + random.uniform())));
  const int bits = random.one_in(4) ? kExtremes.at(random.below(kExtremes.size())) : random.below(kFiniteHalves);
  return half_value(bits) * static_cast<float>(random.sign());
}

void Data::widen(Floats& scales) {
  constexpr double kMostShare = 0.125;
  for (float& value : std::span(scales.data(), scales.size()))
    value *= static_cast<float>(1 - kMostShare * random.uniform());
}

Codes Data::codes(Index rows, Index columns, int bits) {
  return tabulate<int>(rows, columns, [&](Index, Index) {
    // At 8 bits chance alone would seldom give the extremes.
    if (random.one_in(8)) return random.one_in(2) ? 0 : top_code(bits);
    return random.below(top_code(bits) + 1);
  });
}

// Generators store zero points as they are, so they get the fields that this case's reader needs.
Codes Data::stored_fields(const Codes& zeros, int bits) const {
  if (!choices_->contains("zero_reader")) return zeros;
  const ZeroReader reader = parse_zero_reader(choices_->text("zero_reader"));
  return unpack_rows(write_zero_points(zeros, bits, writer_for(reader)), bits);
}

ScaledMatrix Data::affine_layer(int bits, bool symmetric) {
  const Index rows = choices_->integer("k");
  const Index columns = choices_->integer("n");
  const Index group_size = choices_->integer("group_size");
  if (const ModelLayer* own = own_codes(); own != nullptr && own->affine) {
    ScaledMatrix layer = take_columns(*own->affine, 0, columns);
    layer.zeros = stored_fields(layer.zeros, bits);
    return layer;
  }
  const Index groups = group_count(rows, group_size);
  ScaledMatrix layer{.bits = bits, .g_idx = consecutive_groups(rows, group_size)};
  if (is_real()) {
    layer = gptq::quantize_rtn(weights(bits), {bits, group_size, symmetric}).layer;
    layer.scales = layer.scales.unaryExpr(&round_to_half);
  } else {
    layer.codes = codes(rows, columns, bits);
    layer.zeros = symmetric ? Codes::Constant(groups, columns, middle_code(bits)) : codes(groups, columns, bits);
    layer.scales = tabulate<float>(groups, columns, [&](Index, Index) { return scale(); });
  }
  if (choices_->contains(kSymmetricLayer))
    layer.zeros = stored_fields(Codes::Constant(groups, columns, middle_code(bits)), bits);
  if (!choices_->contains("act_order")) return layer;
  const Indices order = row_order();
  layer.codes = gather_rows(layer.codes, order);
  const Indices sorted_groups = layer.g_idx;
  for (Index k = 0; k < rows; ++k) layer.g_idx[k] = sorted_groups[order[k]];
  return layer;
}

}  // namespace quantcheck
