#include "reference/algorithm/exl3_quantize.hpp"

#include <Eigen/Cholesky>

#include <regex>

namespace quantcheck::exl3 {
namespace {

constexpr float kEmpty = 1e-30F;
constexpr float kEmptyScale = 0.1F;
constexpr float kScaleOffset = 1e-10F;

bool has_even_inputs(const FinalHessian& hessian) {
  constexpr Index kChannelsPerOutlier = 50;
  constexpr double kSkewedShare = 0.15;
  if (!hessian.exists()) return false;
  Eigen::ArrayXd roots = hessian.diagonal.row(0).cast<double>().array().sqrt();
  std::ranges::sort(std::span(roots.data(), roots.size()));
  return roots.tail(roots.size() / kChannelsPerOutlier).sum() < kSkewedShare * roots.sum();
}

Floats column_rms(const Floats& matrix) {
  return matrix.cast<double>().cwiseAbs2().colwise().mean().cwiseSqrt().cast<float>();
}

// A wrapped diagonal three tiles wide, and the tiles with the largest and the smallest values.
Floats sample_tiles(const Floats& inner) {
  constexpr Index kDiagonals = 3;
  constexpr Index kLeastExtremes = 8;
  const Floats tiles = to_tiles(inner);
  const Index down = inner.rows() / kTileSide;
  const Index across = inner.cols() / kTileSide;
  const Index longer = std::max(down, across);
  Indices chosen;
  for (Index i = 0; i < longer * kDiagonals; ++i)
    chosen.push_back(static_cast<int>(i / kDiagonals % down * across + (i / kDiagonals + i % kDiagonals) % across));
  const Index extremes = std::min(std::max(kLeastExtremes, kDiagonals * longer / kTileSide), ceil_div(tiles.rows(), 2));
  const Eigen::VectorXf squares = tiles.rowwise().squaredNorm();
  Indices order = identity_order(tiles.rows());
  std::ranges::stable_sort(order, {}, [&](int tile) { return squares[tile]; });
  chosen.insert(chosen.end(), order.rbegin(), order.rbegin() + extremes);
  chosen.insert(chosen.end(), order.begin(), order.begin() + extremes);
  return tiles(chosen, Eigen::all);
}

struct BitGroup {
  std::string stack;
  Index layer = -1;
  int priority = INT_MIN;
  std::vector<std::size_t> members;
};

// The most deserving first: by priority, and then from both ends of their stack inwards.
std::vector<BitGroup> ordered_groups(const std::vector<BudgetedTensor>& tensors) {
  const std::regex numbered(R"(\.(\d{1,9})\.)");
  std::vector<BitGroup> groups;
  std::map<std::string, std::size_t> places;
  std::map<std::string, Index> last_layers;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (places.try_emplace(tensors[i].group, groups.size()).second) groups.emplace_back();
    BitGroup& group = groups[places[tensors[i].group]];
    if (std::smatch match; std::regex_search(tensors[i].group, match, numbered))
      std::tie(group.stack, group.layer) = std::pair(match.prefix().str(), std::stoll(match[1]));
    group.priority = std::max(group.priority, tensors[i].priority);
    group.members.push_back(i);
    last_layers[group.stack] = std::max(last_layers[group.stack], group.layer);
  }
  std::ranges::stable_sort(groups, {}, [&](const BitGroup& group) {
    return std::tuple(-group.priority,
                      group.layer < 0 ? 0 : std::min(group.layer, last_layers[group.stack] - group.layer), group.layer);
  });
  return groups;
}

}  // namespace

void factor_in_blocks(FinalHessian& hessian, double damping) {
  constexpr int kMostRetries = 10;
  Eigen::LLT<Floats> cholesky(hessian.rotated);
  for (hessian.retries = 0; cholesky.info() != Eigen::Success || !cholesky.matrixLLT().allFinite(); ++hessian.retries) {
    if (hessian.retries == kMostRetries)
      throw DataError(DataFault::kNotInvertible, "its Hessian is not positive definite, even with the most damping");
    hessian.rotated.diagonal().array() += static_cast<float>(2 * damping) * hessian.rotated.diagonal().mean();
    cholesky.compute(hessian.rotated);
  }
  Floats& lower = hessian.feedback = cholesky.matrixL();
  for (Index first = 0; first < lower.cols(); first += kTileSide) {
    auto block = lower.block(first, first, kTileSide, kTileSide);
    const Floats inverse = block.triangularView<Eigen::Lower>().solve(Floats::Identity(kTileSide, kTileSide));
    block.setZero();
    lower.middleCols(first, kTileSide) *= inverse;
  }
}

FinalHessian finalise(Floats hessian, const Floats& signs, double damping) {
  constexpr double kLeastMean = 1e-20;
  FinalHessian result{signs};
  const double mean = hessian.size() == 0 ? 0 : hessian.diagonal().cast<double>().mean();
  if (!std::isfinite(mean) || mean < kLeastMean) return result;
  hessian.diagonal().array() += static_cast<float>(damping * mean);
  result.diagonal = hessian.diagonal().transpose();
  result.rotated = rotate_columns(rotate_rows<float>(signs.row(0).asDiagonal() * hessian * signs.row(0).asDiagonal()));
  factor_in_blocks(result, damping);
  return result;
}

OutputScales parse_output_scales(std::string_view name) {
  require(name == "always" || name == "never" || name == "auto", "output scales are always, never or auto, not '{}'",
          name);
  if (name == "auto") return OutputScales::kAuto;
  return name == "always" ? OutputScales::kAlways : OutputScales::kNever;
}

Regularised regularise(const Floats& weights, const FinalHessian& hessian, const Floats& output_signs,
                       OutputScales mode) {
  constexpr float kCodebookSpread = -1.24371088F;
  require_finite(weights, "weights");
  const bool scaled = mode == OutputScales::kAlways || (mode == OutputScales::kAuto && has_even_inputs(hessian));
  Floats columns = column_rms(weights);
  if (columns.mean() > kEmpty) columns /= columns.mean();
  const auto is_empty = columns.array() < kEmpty;
  Layer layer{.output_scales = output_signs};
  if (scaled) layer.output_scales = output_signs.array() * is_empty.select(kEmptyScale, columns).array() + kScaleOffset;
  layer.inner = rotate_rows<float>(weights.array().rowwise() / layer.output_scales.row(0).array());
  layer.output_scales = is_empty.select(0, layer.output_scales);

  const Floats rows =
      column_rms(layer.inner.transpose()).unaryExpr([](float rms) { return rms < kEmpty ? kEmptyScale : rms; });
  layer.input_scales = hessian.signs.array() * rows.array() / kCodebookSpread + kScaleOffset;
  layer.inner = rotate_columns<float>(layer.inner.array().colwise() / layer.input_scales.row(0).transpose().array());
  return {std::move(layer), scaled};
}

ScaleSearch search_scale(const Floats& inner, const Encoder& encoder) {
  constexpr int kCoarsePoints = 10;
  constexpr double kCoarseStep = 0.2;
  constexpr int kCoarseStride = 3;
  constexpr int kFineReach = 2;
  constexpr double kFineStep = 0.075;
  constexpr double kLeastScale = 0.01;
  const Floats sample = sample_tiles(inner);
  ScaleSearch search;
  // Returns the index of the best.
  const auto try_scales = [&](const Floats& tiles, double first, double step, int count) {
    for (int i = 0; i < count; ++i) {
      const auto scale = static_cast<float>(search.scales.emplace_back(first + i * step));
      search.errors.push_back(
          (decode(encoder.encode(tiles * scale), encoder.codebook) / scale - tiles).cast<double>().cwiseAbs2().mean());
    }
    return std::min_element(search.errors.end() - count, search.errors.end()) - search.errors.begin();
  };
  const Index coarse = try_scales(sample(Eigen::seq(0, Eigen::last, kCoarseStride), Eigen::all), kCoarseStep / 2,
                                  kCoarseStep, kCoarsePoints);
  const Index fine = try_scales(sample, search.scales[coarse] - kFineReach * kFineStep, kFineStep, 2 * kFineReach + 1);
  search.best = search.scales[fine];
  if (fine > kCoarsePoints && fine + 1 < std::ssize(search.errors)) {
    const double* y = &search.errors[fine];
    const double curvature = y[-1] - 2 * y[0] + y[1];
    if (curvature > 0) search.best += kFineStep * std::clamp((y[-1] - y[1]) / (2 * curvature), -0.5, 0.5);
  }
  search.best = std::max(search.best, kLeastScale);
  return search;
}

Layer with_global_scale(Layer layer, double scale) {
  layer.inner *= static_cast<float>(scale);
  layer.input_scales = (layer.input_scales / static_cast<float>(scale)).unaryExpr(&round_to_half);
  layer.output_scales = layer.output_scales.unaryExpr(&round_to_half);
  if (!layer.input_scales.allFinite() || !layer.output_scales.allFinite())
    throw DataError(DataFault::kOutOfRange, "its scales are too large for fp16");
  return layer;
}

Codes encode_with_feedback(const Floats& inner, const FinalHessian& hessian, const Encoder& encoder) {
  const Index across = inner.cols() / kTileSide;
  Codes states(inner.size() / kTileValues, kTileValues);
  Floats errors(inner.rows(), inner.cols());
  for (Index first = inner.rows() - kTileSide; first >= 0; first -= kTileSide) {
    const Index done = inner.rows() - first - kTileSide;
    Floats target = inner.middleRows(first, kTileSide);
    if (hessian.exists())
      target += hessian.feedback.block(first + kTileSide, first, done, kTileSide).transpose() * errors.bottomRows(done);
    const Codes band = states.middleRows(first / kTileSide * across, across) = encoder.encode(to_tiles(target));
    errors.middleRows(first, kTileSide) =
        inner.middleRows(first, kTileSide) - from_tiles(decode(band, encoder.codebook), inner.cols());
  }
  return states;
}

double proxy_error(const Floats& inner, const Floats& quantized, const FinalHessian& hessian) {
  constexpr double kLeastDivisor = 1e-8;
  const Floats errors = inner - quantized;
  if (!hessian.exists()) return errors.cast<double>().cwiseAbs2().mean();
  const auto weighted = [&](const Floats& matrix) {
    return (hessian.rotated * matrix).cwiseProduct(matrix).cast<double>().sum();
  };
  return weighted(errors) / std::max(weighted(inner), kLeastDivisor);
}

std::vector<int> allocate_bits(const std::vector<BudgetedTensor>& tensors, double target, bool hq) {
  require(target >= 1 && target <= kMostBits, "a target of {} bits cannot be met; EXL3 has 1 to {}", target, kMostBits);
  const auto base = static_cast<int>(target);
  std::vector<int> bits(tensors.size(), base);
  Index weights = 0;
  for (const BudgetedTensor& tensor : tensors) weights += tensor.weights;
  Index spare = static_cast<Index>(target * static_cast<double>(weights)) - base * weights;
  const std::vector<BitGroup> groups = ordered_groups(tensors);
  for (Index before = -1; before != spare;) {
    before = spare;
    for (const BitGroup& group : groups) {
      Index cost = 0;
      for (const std::size_t i : group.members) cost += bits[i] < kMostBits ? tensors[i].weights : 0;
      if (cost > spare) continue;
      spare -= cost;
      for (const std::size_t i : group.members) bits[i] = std::min(bits[i] + 1, kMostBits);
    }
  }
  for (std::size_t i = 0; hq && i < bits.size(); ++i)
    bits[i] = std::max(bits[i], std::min(base + tensors[i].hq_bonus, kMostBits));
  return bits;
}

}  // namespace quantcheck::exl3
