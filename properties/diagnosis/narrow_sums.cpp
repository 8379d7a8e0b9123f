// The ways in which a product can keep its sums in 16 bits.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/algorithm/product.hpp"

namespace quantcheck {
namespace {

Doubles with_bias_and_activation(const Product& product, const RowGroup& owner, Doubles sums) {
  const auto to_single = [](double value) { return kSingleFormat.round(value); };
  sums = (sums.rowwise() + owner.bias.row(0)).unaryExpr(to_single).eval();
  if (!product.swiglu) return sums;
  const Index columns = sums.cols() / 2;
  return sums.leftCols(columns).unaryExpr(&silu).cwiseProduct(sums.rightCols(columns));
}

constexpr int kWarpLanes = 32;

// One way to sum in 16 bits. K is cut into runs, whose terms are added exactly.
struct NarrowSum {
  FloatFormat format;
  Index run;    // 0 for a group.
  Index lanes;  // The runs are dealt out to so many sums, which are added as a tree at the end.
  bool rounds_runs;
  bool rounds_total;
  bool unscaled = false;  // A run ends with its group, and is rounded before its scale is applied.

  [[nodiscard]] double add_up(const ScaledMatrix& layer, const Doubles& weights, const Doubles& x,
                              const std::vector<std::pair<Index, Index>>& terms, Index m, Index n) const {
    const FloatFormat& total_format = rounds_total ? format : kSingleFormat;
    std::array<double, kWarpLanes> totals{};
    double part = 0;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const auto [number, k] = terms[i];
      part += x(m, k) * (unscaled ? layer.level(k, n) : weights(k, n));
      if (i + 1 < terms.size() && terms[i + 1].first == number) continue;
      double& total = totals[number % lanes];
      total =
          total_format.round(total + (rounds_runs ? format.round(part) : part) * (unscaled ? layer.scale(k, n) : 1));
      part = 0;
    }
    for (Index half = lanes / 2; half > 0; half /= 2) {
      for (Index lane = 0; lane < half; ++lane) totals[lane] = total_format.round(totals[lane] + totals[lane + half]);
    }
    return totals[0];
  }

  Doubles operator()(const Product& product, const RowGroup& owner, const Doubles& x) const {
    const Doubles weights = product.declared_weights(owner);
    std::vector<Index> numbers(x.cols());
    std::vector<Index> seen_in_group(owner.weights.scales.rows());
    for (Index k = 0; k < std::ssize(numbers); ++k) {
      const int group = owner.weights.g_idx[k];
      numbers[k] = unscaled ? group * std::ssize(numbers) + (run == 0 ? 0 : seen_in_group[group]++ / run) : k / run;
    }
    Doubles sums(x.rows(), weights.cols());
    for (Index m = 0; m < sums.rows(); ++m) {
      std::vector<std::pair<Index, Index>> terms;  // A run's number, and a channel.
      for (Index k = 0; k < weights.rows(); ++k) {
        if (x(m, k) != 0) terms.emplace_back(numbers[k], k);
      }
      std::ranges::sort(terms);
      for (Index n = 0; n < sums.cols(); ++n) sums(m, n) = add_up(owner.weights, weights, x, terms, m, n);
    }
    return with_bias_and_activation(product, owner, sums);
  }
};

// K is split between blocks. Each sums its slice in 16 bits, and the slices are added in fp32.
Alteration narrow_slices(const char* name, const FloatFormat& format, Index length) {
  return {.detail = fmt::format("keeps its running sum in {} within each slice of K", name),
          .compute = [=](const Product& product, const RowGroup& owner, const Doubles& x) {
            const Doubles weights = product.declared_weights(owner);
            return with_bias_and_activation(
                product, owner, tabulate<double>(x.rows(), weights.cols(), [&](Index m, Index n) {
                  double total = 0;
                  for (Index first = 0; first < weights.rows(); first += length) {
                    double part = 0;
                    for (Index k = first; k < std::min(first + length, weights.rows()); ++k)
                      part = format.round(kSingleFormat.round(part + x(m, k) * weights(k, n)));
                    total = kSingleFormat.round(total + part);
                  }
                  return total;
                }));
          }};
}

// Between two rotations no order of the sum shows bit for bit, so the intervals have to tell.
Alterations narrow_rotated_sums() {
  Alterations forms;
  for (const auto& [name, format] : {std::pair("fp16", kHalfFormat), std::pair("bf16", kBFloatFormat)}) {
    forms.push_back({.detail = fmt::format("rounds its sums to {} before their rotation", name),
                     .product = [narrow = format](Product& product) { product.arithmetic.sums = narrow; }});
  }
  return forms;
}

}  // namespace

Alterations narrow_accumulator(const Witness& witness) {
  if (witness.contract->stages.contains(Stage::kScalesRotations)) return narrow_rotated_sums();
  const Index channels = witness.problem.scalars.integer("k");
  Alterations forms;
  for (const auto& [name, format] : {std::pair("fp16", kHalfFormat), std::pair("bf16", kBFloatFormat)}) {
    const auto add = [&](const std::string& detail, const NarrowSum& sum) {
      forms.push_back({.detail = detail, .compute = sum});
    };
    for (const Index run : {1, 2, 4, 8, 16, 32, 64, 128, 256, 384, 512, 1024}) {
      const std::string every = run == 1 ? "after each term" : fmt::format("after every {} terms", run);
      for (const bool rounds_runs : {false, true}) {
        for (const Index lanes : {1, 2, kWarpLanes}) {
          if (lanes == 1 || run <= 8)
            add(fmt::format("rounds its running sum to {} {}", name, every), {format, run, lanes, rounds_runs, true});
        }
      }
      add(fmt::format("rounds partial sums of {} terms to {}", run, name), {format, run, 1, true, false});
      if (run >= channels) break;
    }
    for (const Index length : {32, 64, 128, 256, 512}) {
      if (length < channels) forms.push_back(narrow_slices(name, format, length));
    }
    for (const Index run : {0, 64, 32, 16})
      add(fmt::format("rounds its sum to {} before it applies the scale", name), {format, run, 1, true, false, true});
  }
  return forms;
}

}  // namespace quantcheck
