#include "properties/scaled/layers.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "properties/contracts/common.hpp"

namespace quantcheck::scaled {
namespace {

std::span<float> values_of(Floats& matrix) { return {matrix.data(), static_cast<std::size_t>(matrix.size())}; }

// A value of the type that is near this one. It saturates, and the types of one byte have no sign.
float storable(DType type, double value) {
  if (type == kF8E8M0) return static_cast<float>(e8m0_value(e8m0_code(value)));
  const FloatFormat format = range_of_scales(type);
  const double rounded = format.round(std::clamp(value, -format.largest, format.largest));
  return static_cast<float>(type == kF8E4M3 ? std::abs(rounded) : rounded);
}

ScaledMatrix layer_of_zeros(const Format& format, const Scalars& sizes) {
  const Index rows = sizes.integer("k");
  const Index columns = sizes.integer("n");
  require(columns > 0, "n must be positive");
  ScaledMatrix layer{.bits = format.bits,
                     .codes = Codes::Zero(rows, columns),
                     .g_idx = consecutive_groups(rows, format.block_rows),
                     .element = format.element(),
                     .block_columns = format.block_columns == kWholeAxis ? columns : format.block_columns,
                     .scale_type = format.scale_type};
  layer.scales = Floats::Zero(group_count(rows, format.block_rows), ceil_div(columns, layer.block_columns));
  if (format.zeros == Zeros::kInteger) layer.zeros = Codes::Zero(layer.scales.rows(), layer.scales.cols());
  if (format.zeros == Zeros::kOffset) layer.offsets = layer.scales;
  return layer;
}

// Those whose level is 0, or has a magnitude in this range. They keep their order.
std::vector<int> codes_within(const Format& format, double bottom, double top) {
  std::vector<int> codes = format.codes;
  std::erase_if(codes, [&](int code) {
    const double magnitude = std::abs(format.level(code));
    return magnitude > top || (magnitude != 0 && magnitude < bottom);
  });
  return codes;
}

void fill_with_codes(Random& random, Codes& matrix, const std::vector<int>& codes) {
  for (int& code : std::span(matrix.data(), matrix.size())) {
    // At 8 bits chance alone would seldom give the extremes.
    if (random.one_in(8)) {
      code = random.one_in(2) ? codes.front() : codes.back();
    } else {
      code = codes[random.below(std::ssize(codes))];
    }
  }
}

int middle_of(const std::vector<int>& codes) { return codes[codes.size() / 2]; }

// Its scales and offsets are still 0.
ScaledMatrix draw_codes(const Format& format, Data& data, const std::vector<int>& codes) {
  ScaledMatrix layer = layer_of_zeros(format, data.choices());
  fill_with_codes(data.random, layer.codes, codes);
  fill_with_codes(data.random, layer.zeros, codes);
  if (data.choices().contains(kSymmetricLayer)) layer.zeros.setConstant(middle_of(codes));
  return layer;
}

// Of both signs, and from fp16's whole range.
void draw_scales(const Format& format, Data& data, Floats& scales) {
  for (float& scale : values_of(scales)) scale = data.scale();
  if (format.scale_type == kF32) data.widen(scales);
}

int nearest_code(const Format& format, const std::vector<int>& codes, double level) {
  const auto above = std::ranges::lower_bound(codes, level, {}, [&](int code) { return format.level(code); });
  if (above == codes.begin()) return codes.front();
  const int below = *std::prev(above);
  return above == codes.end() || level - format.level(below) < format.level(*above) - level ? below : *above;
}

// A model's weights, times `factor`. Each block's largest magnitude gets about the largest level.
ScaledMatrix quantize(const Format& format, Data& data, const std::vector<int>& codes, double factor,
                      double largest_scale) {
  const Doubles weights = factor * data.weights(format.bits).cast<double>();
  const double lowest = format.level(codes.front());
  const double highest = format.level(codes.back());
  const double centre = format.zeros == Zeros::kNone || lowest == highest ? 0 : (lowest + highest) / 2;
  const double reach = std::max(centre - lowest, highest - centre);

  ScaledMatrix layer = layer_of_zeros(format, data.choices());
  for (Index k = 0; k < weights.rows(); ++k) {
    for (Index n = 0; n < weights.cols(); ++n) {
      float& scale = layer.scales(layer.g_idx[k], layer.block_of(n));
      scale = std::max(scale, storable(format.scale_type, std::min(std::abs(weights(k, n)) / reach, largest_scale)));
    }
  }
  layer.zeros.setConstant(middle_of(codes));
  for (Index i = 0; i < layer.offsets.size(); ++i)
    layer.offsets.data()[i] = storable(format.offset_type(), -centre * layer.scales.data()[i]);
  layer.codes = tabulate<int>(weights.rows(), weights.cols(), [&](Index k, Index n) {
    const double scale = layer.scale(k, n);
    const double level = scale == 0 ? 0 : (weights(k, n) - layer.offset(k, n)) / scale;
    return nearest_code(format, codes, level + layer.zero(k, n));
  });
  return layer;
}

// It is about as large as its block's weights, as the minimum of a block is.
float draw_offset(const Format& format, Random& random, double largest_weight) {
  return storable(format.offset_type(), (2 * random.uniform() - 1) * largest_weight);
}

// Whether scale * level + offset rounds to the same value from fp32, fused or not, as it does from its exact value.
bool rounds_one_way(double scale, double level, double offset, const FloatFormat& result) {
  const double product = scale * level;
  if (offset == 0 && kSingleFormat.round(product) == product) return true;
  const double exact = result.round(product + offset);
  return result.round(kSingleFormat.round(product + offset)) == exact &&
         result.round(kSingleFormat.round(kSingleFormat.round(product) + offset)) == exact;
}

// A few weights in 10,000 lie so near a tie that the way of forming them in fp32 would show. All ways are right, so
// these get another code. With `narrows`, the scale and the level are rounded first.
void avoid_ties(ScaledMatrix& layer, const std::vector<int>& codes, const FloatFormat& result, bool narrows) {
  const auto factor = [&](double value) { return narrows ? result.round(value) : value; };
  for (Index k = 0; k < layer.codes.rows(); ++k) {
    for (Index n = 0; n < layer.codes.cols(); ++n) {
      for (const int next : codes) {
        if (rounds_one_way(factor(layer.scale(k, n)), factor(layer.level(k, n)), layer.offset(k, n), result)) break;
        layer.codes(k, n) = next;
      }
    }
  }
}

// Neither the scale nor a weight with its offset may overflow where the kernel rounds it.
double largest_scale_for(const Window& window, const Arithmetic& arithmetic) {
  const double largest = arithmetic.operands.largest;
  const double of_scale = narrows_scales(arithmetic) ? largest / 2 : HUGE_VAL;
  return arithmetic.scales_after_sum() ? of_scale : std::min(of_scale, largest / (4 * window.top));
}

void choose_exact_scales(const Format& format, Data& data, const Probe& probe, const Window& window,
                         ScaledMatrix& layer) {
  probe.choose_scales(data, layer.scales);
  for (float& scale : values_of(layer.scales))
    scale = storable(format.scale_type, std::ldexp(double{scale}, window.scale_exponent));
  // In units, as a weight with the middle one of the probe's scales.
  const auto most = static_cast<Index>(2 * std::ldexp(window.top, window.exponent()));
  for (float& offset : values_of(layer.offsets)) {
    const auto units = static_cast<double>(data.random.below(2 * most + 1) - most);
    offset = storable(format.offset_type(), std::ldexp(units * probe.unit(), -window.x_exponent));
  }
}

void choose_any_scales(const Format& format, Data& data, const Probe& probe, const Window& window,
                       const Arithmetic& arithmetic, ScaledMatrix& layer) {
  // A long dense row of larger levels could overflow a sum in fp16.
  constexpr double kLargestDenseLevel = 32;
  draw_scales(format, data, layer.scales);
  probe.choose_scales(data, layer.scales);
  double factor = std::ldexp(1.0, window.scale_exponent);
  if (parse_probe(data.choices().text("probe")) == ProbeKind::kDense)
    factor *= std::min(1.0, kLargestDenseLevel / std::ldexp(window.top, window.exponent()));
  const double largest = largest_scale_for(window, arithmetic);
  for (float& scale : values_of(layer.scales))
    scale = storable(format.scale_type, std::clamp(factor * scale, -largest, largest));
  for (Index i = 0; i < layer.offsets.size(); ++i)
    layer.offsets.data()[i] = draw_offset(format, data.random, window.top * layer.scales.data()[i]);
}

// No declaration says whether an offset is rounded to the type of x, so both types hold it.
void narrow_offsets(const Format& format, const FloatFormat& operands, Floats& offsets) {
  const double largest = std::min(operands.largest, format_of(format.offset_type()).largest) / 2;
  for (float& offset : values_of(offsets))
    offset = storable(format.offset_type(), operands.round(std::clamp<double>(offset, -largest, largest)));
}

void require_own_codes(const Format& format, const Codes& codes, const char* name) {
  const auto [least, most] = std::ranges::minmax(format.codes);
  for (const int code : std::span(codes.data(), codes.size())) {
    if (code < least || code > most || !std::isfinite(format.level(code)))
      reject("{} holds {}, which is no code of the format", name, code);
  }
}

std::string describe_codes(const Format& format) {
  if (!format.table.empty()) return "one index into the table for each weight";
  if (!format.element().is_integer()) return "the bits of one float for each weight; none is NaN or infinite";
  return fmt::format("one for each weight, from {} to {}", format.codes.front(), format.codes.back());
}

}  // namespace

std::vector<TensorRole> layer_tensors(const Format& format) {
  std::vector<std::string> blocks{"groups", fmt::format("padded_n/{}", format.block_columns)};
  if (format.block_columns == 1) blocks[1] = "n";
  if (format.block_columns == kWholeAxis) blocks[1] = "1";
  const bool has_sign = dtype_size(format.scale_type) > 1;
  std::vector<TensorRole> tensors{
      {"codes", kInput, format.code_type(), {"k", "n"}, describe_codes(format)},
      {"scales", kInput, format.scale_type, blocks,
       fmt::format("one for each block; {}", has_sign ? "of either sign" : "not negative")}};
  if (format.zeros == Zeros::kInteger)
    tensors.push_back({"zeros", kInput, format.code_type(), blocks, "a weight is scale * (code - zero point)"});
  if (format.zeros == Zeros::kOffset)
    tensors.push_back({"offsets", kInput, format.offset_type(), blocks, "added to a block's scaled values"});
  if (!format.table.empty())
    tensors.push_back({"table", kInput, kF32, {std::to_string(format.table.size())}, "what each code stands for"});
  return tensors;
}

TensorMap store_layer(const Format& format, const ScaledMatrix& layer) {
  TensorMap tensors{{"codes", to_tensor(format.code_type(), layer.codes)},
                    {"scales", to_tensor(format.scale_type, layer.scales)}};
  if (format.zeros == Zeros::kInteger) tensors["zeros"] = to_tensor(format.code_type(), layer.zeros);
  if (format.zeros == Zeros::kOffset) tensors["offsets"] = to_tensor(format.offset_type(), layer.offsets);
  if (!format.table.empty()) tensors["table"] = as_f32(format.table);
  return tensors;
}

ScaledMatrix read_layer(const Format& format, const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  require(scalars.integer("bits") == format.bits && scalars.integer("group_size") == format.block_rows &&
              scalars.integer("block_columns") == format.block_columns,
          "the format has bits={} group_size={} block_columns={}", format.bits, format.block_rows,
          format.block_columns);
  require(format.table.empty() || to_vector<float>(problem.input("table")) == format.table,
          "the tensor 'table' is not the format's table");
  ScaledMatrix layer = layer_of_zeros(format, scalars);
  layer.codes = problem.codes("codes");
  layer.scales = problem.floats("scales");
  if (format.zeros == Zeros::kInteger) layer.zeros = problem.codes("zeros");
  if (format.zeros == Zeros::kOffset) layer.offsets = problem.floats("offsets");
  require_consistent(layer);
  require_own_codes(format, layer.codes, "codes");
  require_own_codes(format, layer.zeros, "zeros");
  require_finite(layer.scales, "scales");
  require_finite(layer.offsets, "offsets");
  return layer;
}

ScaledMatrix draw_any_layer(const Format& format, Data& data) {
  const FloatFormat result = format_of(float_dtype(data.choices().text("dtype")));
  if (data.is_real()) {
    ScaledMatrix layer = quantize(format, data, format.codes, 1, HUGE_VAL);
    avoid_ties(layer, format.codes, result, false);
    return layer;
  }

  ScaledMatrix layer = draw_codes(format, data, format.codes);
  draw_scales(format, data, layer.scales);
  const FloatFormat range = range_of_scales(format.scale_type);
  // One power further down reaches the subnormals, and e8m0's code 0.
  const int least_power = std::ilogb(range.smallest_normal) - 1;
  const int powers = std::ilogb(range.largest) - least_power + 1;
  const std::vector<int>& codes = format.codes;
  for (Index i = 0; i < layer.scales.size(); ++i) {
    // Each block brings one of the levels near 1, so that between them the blocks show all.
    const double level = std::abs(format.level(codes[data.random.below(std::ssize(codes))]));
    const double top = format.element().is_integer() || level == 0 ? middle_code(format.bits) : level;
    float& scale = layer.scales.data()[i];
    double wanted = format.element().is_integer() ? scale : std::ldexp(double{scale}, -std::ilogb(top));
    // Some keep their significand alone, and get any exponent of the type.
    if (wanted != 0 && data.random.one_in(8))
      wanted = std::ldexp(wanted, least_power + data.random.below(powers) - std::ilogb(wanted));
    scale = storable(format.scale_type, wanted);
    if (format.zeros == Zeros::kOffset) layer.offsets.data()[i] = draw_offset(format, data.random, top * scale);
  }
  avoid_ties(layer, codes, result, false);
  return layer;
}

ScaledMatrix draw_probed_layer(const Format& format, Data& data, const Probe& probe, const Window& window,
                               const Arithmetic& arithmetic) {
  // A probe whose sums need not be exact has the smaller levels too.
  const bool is_exact = probe.wants_powers_of_two();
  const std::vector<int> codes = codes_within(format, is_exact ? window.bottom : 0, window.top);
  ScaledMatrix layer;
  if (data.is_real()) {
    layer = quantize(format, data, codes, std::ldexp(1.0, -window.x_exponent), largest_scale_for(window, arithmetic));
  } else if (is_exact) {
    layer = draw_codes(format, data, codes);
    choose_exact_scales(format, data, probe, window, layer);
  } else {
    layer = draw_codes(format, data, codes);
    choose_any_scales(format, data, probe, window, arithmetic, layer);
  }
  if (narrows_scales(arithmetic)) narrow_offsets(format, arithmetic.operands, layer.offsets);
  if (!arithmetic.scales_after_sum())
    avoid_ties(layer, codes, arithmetic.operands, arithmetic.weights != Arithmetic::Weights::kRoundedOnce);
  return layer;
}

}  // namespace quantcheck::scaled
