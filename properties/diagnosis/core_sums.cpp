// What an FP8 tensor core makes of a sum that stays in it for too long.
#include "properties/diagnosis/known_faults.hpp"
#include "properties/products/quantum.hpp"
#include "reference/formats/operand.hpp"

namespace quantcheck {
namespace {

constexpr int kCoreBits = 14;

// Khattak and Mikaitis's model: the terms of an instruction and the sum so far are cut below the largest exponent.
struct CoreSum {
  Index depth;  // The terms that are added at once.
  Index run;    // The channels after which the sum moves to fp32. A new scale ends a run too.

  [[nodiscard]] double add_up(const ScaledMatrix& x, const ScaledMatrix& weights, const Indices& channels, Index m,
                              Index n) const {
    constexpr FloatFormat kKept{kCoreBits, kSingleFormat.smallest_normal, kSingleFormat.largest, Rounding::kTowardZero};
    const auto exponent_of = [](const ScaledMatrix& matrix, double level) {
      return std::ilogb(aligned_magnitude(level, smallest_normal_level(matrix.element, kHalfFormat)));
    };
    const auto run_of = [&](int k) { return std::tuple(k / run, x.g_idx[k], weights.g_idx[k]); };
    double total = 0;
    double sum = 0;
    for (auto first = channels.begin(); first != channels.end();) {
      const auto end = std::find_if(first, channels.end(), [&](int k) { return k / depth != *first / depth; });
      std::vector<double> terms{sum};
      int largest = std::ilogb(std::max(std::abs(sum), kSingleFormat.smallest_normal));
      for (const int k : std::span(first, end)) {
        if (weights.level(k, n) == 0) continue;
        terms.push_back(x.level(k, m) * weights.level(k, n));
        largest = std::max(largest, exponent_of(x, x.level(k, m)) + exponent_of(weights, weights.level(k, n)));
      }
      const double place = std::ldexp(1.0, largest + 1 - kCoreBits);
      sum = 0;
      for (const double term : terms) sum += std::trunc(term / place) * place;
      sum = kKept.round(sum);
      if (end == channels.end() || run_of(*end) != run_of(*first))
        total = kSingleFormat.round(total + std::exchange(sum, 0) * x.scale(*first, m) * weights.scale(*first, n));
      first = end;
    }
    return total * x.global_scale * weights.global_scale;
  }

  Doubles operator()(const Product& product, const RowGroup& owner, const Doubles& values) const {
    Doubles y(values.rows(), product.output_columns());
    for (Index m = 0; m < y.rows(); ++m) {
      Indices channels;
      for (int k = 0; k < values.cols(); ++k) {
        if (values(m, k) != 0) channels.push_back(k);
      }
      for (Index n = 0; n < y.cols(); ++n)
        y(m, n) = kSingleFormat.round(add_up(product.x, owner.weights, channels, m, n) + owner.bias(0, n));
    }
    return y;
  }
};

}  // namespace

Alterations sums_not_promoted(const Witness& witness) {
  Alterations forms;
  if (!witness.contract->product || !witness.has("weight") || !is_floating(witness.problem.input("weight").dtype()))
    return forms;
  const Scalars& scalars = witness.problem.scalars;
  const bool has_blocks = scalars.contains("weight_scaling") && scalars.text("weight_scaling") == "block";
  for (const Index run : {Arithmetic::kNever, Index{512}, Index{256}, Index{128}, Index{64}, Index{32}}) {
    // A block's end would cut such a run short, and the explanation would be untrue.
    if (has_blocks && run > kFp8Block) continue;
    const std::string extent = run == Arithmetic::kNever ? "all of K" : fmt::format("{} channels at a time", run);
    // Ada's instruction adds 16 terms at once, and Hopper's 32.
    for (const Index depth : {16, 32}) {
      forms.push_back({.detail = fmt::format("leaves {} to a tensor core that keeps {} bits", extent, kCoreBits),
                       .compute = CoreSum{depth, run}});
    }
  }
  return forms;
}

}  // namespace quantcheck
