#include "properties/products/inner_errors.hpp"

#include "properties/products/quantum.hpp"

namespace quantcheck {
namespace {

// Calls visit with each stretch of the channels that has one key.
template <class Key, class Visit>
void for_each_stretch(std::span<const int> channels, Key key, Visit visit) {
  while (!channels.empty()) {
    const auto end = std::ranges::find_if(channels, [&](int k) { return key(k) != key(channels.front()); });
    visit(std::span(channels.begin(), end));
    channels = {end, channels.end()};
  }
}

double loss_in_half(double value) {
  const double loss = std::abs(kHalfFormat.round(value) - value);
  if (!std::isfinite(loss)) throw Unsupported("a product of scales overflows fp16, in which the kernel declares it");
  return loss;
}

}  // namespace

InnerErrors::InnerErrors(const Product& product, const RowGroup& group)
    : x_(&product.x),
      x_radii_(&product.x_radii),
      weights_(&group.weights),
      arithmetic_(&product.arithmetic),
      has_block_steps_(x_->element.is_integer() &&
                       (arithmetic_->uses_stored_sums || arithmetic_->rounds_scale_products)) {
  if (!has_block_steps_ && !arithmetic_->has_narrow_core()) return;
  const ScaledMatrix& weights = group.weights;
  const bool is_integer = weights.element.is_integer();
  const double smallest_normal = smallest_normal_level(weights.element, arithmetic_->operands);
  magnitudes_ = tabulate<double>(weights.codes.rows(), weights.codes.cols(), [&](Index k, Index n) {
    return is_integer ? arithmetic_->pieces(weights.codes(k, n), weights.zero(k, n))
                      : aligned_magnitude(weights.level(k, n), smallest_normal);
  });
  quanta_ = tabulate<double>(weights.codes.rows(), weights.codes.cols(),
                             [&](Index k, Index n) { return is_integer ? 1 : quantum_of(weights.level(k, n)); });
}

void InnerErrors::add(Index m, Row& errors) const {
  if (magnitudes_.size() == 0) return;
  Indices channels;
  for (int k = 0; k < x_->codes.rows(); ++k) {
    if (x_->level(k, m) != 0) channels.push_back(k);
  }
  const double global = std::abs(static_cast<double>(x_->global_scale) * weights_->global_scale);
  if (arithmetic_->has_narrow_core())
    for_each_stretch(
        channels, [&](int k) { return k / arithmetic_->promote; },
        [&](std::span<const int> run) { errors += global * of_narrow_core(m, run); });
  if (has_block_steps_)
    for_each_stretch(
        channels, [&](int k) { return weights_->g_idx[k]; },
        [&](std::span<const int> group) { errors += global * of_block_steps(m, group); });
}

Row InnerErrors::scales_of(Index k) const {
  return Row::NullaryExpr(magnitudes_.cols(), [&](Index n) { return weights_->scale(k, n); });
}

double InnerErrors::quantum_of_level(Index k, Index m) const {
  // An uncertain scale moves a value by less than this share, and another code by more.
  constexpr double kLeastShareOfCode = 1.0 / 64;
  const NarrowFloat* narrow = x_->element.narrow_float();
  const bool may_have_other_code =
      narrow != nullptr && x_radii_->size() != 0 && (*x_radii_)(m, k) > kLeastShareOfCode * std::abs(x_->value(k, m));
  return may_have_other_code ? narrow->value(1) : quantum_of(x_->level(k, m));
}

Row InnerErrors::of_narrow_core(Index m, std::span<const int> channels) const {
  constexpr Index kInstructionDepth = 16;
  const auto scale_pair = [&](int k) { return std::pair(weights_->g_idx[k], x_->g_idx[k]); };
  // The core never sees a scale that all of the run shares. Otherwise the kernel must rescale the sum on its way.
  const bool has_one_scale = scale_pair(channels.front()) == scale_pair(channels.back());
  const double smallest_normal = smallest_normal_level(x_->element, arithmetic_->operands);
  const Index columns = magnitudes_.cols();

  Row scaled = Row::Zero(columns);
  Row seen = scaled;  // The magnitude, and the quantum, of what the core adds.
  Row quanta = Row::Constant(columns, kNoQuantum);
  for_each_stretch(channels, scale_pair, [&](std::span<const int> part) {
    Row magnitudes = Row::Zero(columns);
    Row own_quanta = Row::Constant(columns, kNoQuantum);
    for (const int k : part) {
      const double level = x_->level(k, m);
      magnitudes += aligned_magnitude(level, smallest_normal) * magnitudes_.row(k).array();
      own_quanta = own_quanta.min(quantum_of_level(k, m) * quanta_.row(k).array());
    }
    const Row scales = (x_->scale(part.front(), m) * scales_of(part.front())).abs();
    scaled += scales * magnitudes;
    seen = has_one_scale ? magnitudes : scaled;
    if (!has_one_scale) own_quanta *= scales.unaryExpr(&quantum_of);
    quanta = quanta.min(own_quanta);
  });

  // Each term is cut once. Each instruction also cuts the sum so far, and its result.
  const Index terms = std::ssize(channels);
  const Index run = std::min(arithmetic_->promote, x_->codes.rows());
  const Index cuts = terms + 2 * std::min(terms, ceil_div(run, kInstructionDepth));
  const double relative = std::ldexp(static_cast<double>(cuts), 1 - arithmetic_->inner_bits);
  return (seen < std::ldexp(1.0, arithmetic_->inner_bits) * quanta).select(0.0, relative * scaled);
}

// A weight is D (code - zero) + O, and an activation is delta p.
Row InnerErrors::of_block_steps(Index m, std::span<const int> channels) const {
  const int first = channels.front();
  const double delta = x_->scale(first, m);
  double sum = 0;
  Row dots = Row::Zero(magnitudes_.cols());
  for (const int k : channels) {
    sum += delta * x_->level(k, m);
    dots += std::abs(x_->level(k, m)) * magnitudes_.row(k).array();
  }
  double used_sum = sum;
  if (arithmetic_->uses_stored_sums) {
    // For groups of 16, mmq has sums of its own.
    const bool is_stored = x_->stored_sums.rows() == weights_->scales.rows();
    used_sum = is_stored ? x_->stored_sums(x_->g_idx[first], m) : kHalfFormat.round(sum);
    if (!std::isfinite(used_sum)) throw Unsupported("the sum of a block of x overflows fp16, in which it is stored");
  }

  Row errors(dots.size());
  for (Index n = 0; n < errors.size(); ++n) {
    const double scale = weights_->scale(first, n);
    const double offset = weights_->offset(first, n);
    errors(n) = std::abs(used_sum - sum) * std::abs(offset - scale * weights_->zero(first, n));
    if (!arithmetic_->rounds_scale_products) continue;
    // mmvq rounds D delta and O s, and mmq rounds D and O.
    errors(n) += dots(n) * std::max(loss_in_half(scale * delta), loss_in_half(scale) * std::abs(delta));
    errors(n) += std::max(loss_in_half(offset * used_sum), loss_in_half(offset) * std::abs(used_sum));
  }
  return errors;
}

}  // namespace quantcheck
