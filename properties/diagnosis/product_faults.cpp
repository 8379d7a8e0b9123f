// Faults in how a product takes its activations, sums, and finishes.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/algorithm/product.hpp"
#include "reference/formats/marlin/layout.hpp"

namespace quantcheck {
namespace {

Alterations product_is_zero(const Witness& /*witness*/) {
  // A few zeros have many other causes.
  return {{.detail = "adds up nothing",
           .product = [](ProductProblem& product) { product.x.setZero(); },
           .values_per_element = 0}};
}

// The inner dimension is K for a product, and the tokens for a Hessian.
Alterations tail_dropped(const Witness& witness) {
  constexpr Index kLongestStep = 1024;
  const bool is_hessian = witness.has("activations");
  const Index length = witness.problem.scalars.integer(is_hessian ? "tokens" : "k");
  const char* extent = is_hessian ? "the tokens" : "K";
  Alterations forms;
  const auto keep = [&](std::string detail, Index kept) {
    Alteration& form = forms.emplace_back(Alteration{std::move(detail)});
    if (!is_hessian) {
      form.product = [dropped = length - kept](ProductProblem& product) { product.x.rightCols(dropped).setZero(); };
      return;
    }
    form.inputs = [dropped = length - kept](Problem& problem) {
      Floats activations = problem.floats("activations");
      activations.bottomRows(dropped).setZero();
      problem.inputs["activations"] = as_f16(activations);
    };
  };
  for (Index step = kLongestStep; step > 1; step /= 2) {
    if (length % step != 0)
      keep(fmt::format("drops what is left of {} after the last whole {}", extent, step), length / step * step);
  }
  for (Index step = 1; step <= std::min(length, kLongestStep); step *= 2)
    keep(fmt::format("drops the last {} of {}", step, extent), length - step);
  return forms;
}

Alterations bias_missing(const Witness& /*witness*/) {
  return {{.detail = "adds no bias", .product = [](ProductProblem& product) { product.bias.setZero(); }}};
}

Alterations bias_repeated(const Witness& witness) {
  constexpr int kMostSlices = 16;
  Alterations forms;
  for (int times = 2; times <= kMostSlices && witness.has("bias"); ++times) {
    forms.push_back({.detail = times == 2 ? "adds the bias twice"
                                          : fmt::format("adds the bias {} times, as once for each slice of K", times),
                     .product = [times](ProductProblem& product) { product.bias *= times; }});
  }
  return forms;
}

Alterations bias_order(const Witness& /*witness*/) {
  const auto from_column = [](Index (*source)(Index n, Index columns)) {
    return [source](ProductProblem& product) {
      const Index columns = product.bias.cols();
      product.bias = tabulate<double>(
          1, columns, [&](Index, Index n) { return product.bias(0, std::min(source(n, columns), columns - 1)); });
    };
  };
  return {
      {.detail = "adds the bias in Marlin's tile order",
       .product =
           [](ProductProblem& product) {
             product.bias = marlin::permute_scales(product.bias.cast<float>()).cast<double>();
           }},
      {.detail = "adds the bias as if gate and up columns alternated",
       .product = from_column([](Index n, Index columns) { return 2 * n < columns ? 2 * n : 2 * n - columns + 1; })},
      {.detail = "adds the bias of the other column of a pair",
       .product = from_column([](Index n, Index) { return n ^ 1; })},
      {.detail = "adds the first column's bias to all", .product = from_column([](Index, Index) { return Index{0}; })}};
}

// What lies between the rows of x reads as NaN.
Alterations stride_ignored(const Witness& witness) {
  if (!witness.contract->read_weights) return {};
  const Scalars& scalars = witness.problem.scalars;
  const Index k = scalars.integer("k");
  const Index sequence = scalars.integer("sequence");
  const Index row_stride = scalars.integer("row_stride");
  const Index batch_stride = scalars.integer("batch_stride");
  const auto read_with = [=](Index used_row, Index used_batch) {
    return [=](ProductProblem& product) {
      const Doubles& x = product.x;
      product.x = tabulate<double>(x.rows(), k, [&](Index m, Index channel) {
        const Index offset = m / sequence * used_batch + m % sequence * used_row + channel;
        const Index row = offset % batch_stride / row_stride;
        const Index column = offset % batch_stride % row_stride;
        const Index found = offset / batch_stride * sequence + row;
        return row < sequence && column < k && found < x.rows() ? x(found, column)
                                                                : std::numeric_limits<double>::quiet_NaN();
      });
    };
  };
  return {{.detail = "takes x to be dense", .product = read_with(k, sequence * k)},
          {.detail = "ignores x's row stride", .product = read_with(k, batch_stride)},
          {.detail = "ignores x's batch stride", .product = read_with(row_stride, sequence * row_stride)}};
}

Alterations activations_narrowed(const Witness& witness) {
  Alterations forms;
  for (const auto& [name, format] : {std::pair("fp16", kHalfFormat), std::pair("bf16", kBFloatFormat)}) {
    if (!witness.contract->read_weights) break;
    forms.push_back(
        {.detail = fmt::format("rounds x to {} first", name), .product = [narrow = format](ProductProblem& product) {
           product.x = product.x.unaryExpr([&](double value) { return narrow.round(value); });
         }});
  }
  return forms;
}

Alterations old_layer(const Witness& witness) {
  Alterations forms;
  if (witness.old_inputs.empty()) return forms;
  TensorMap layer = witness.old_inputs;
  layer.erase(witness.contract->activations);
  const auto keep = [&](const std::string& what, const TensorMap& kept) {
    forms.push_back({.detail = fmt::format("still uses the old {}", what), .inputs = [kept](Problem& problem) {
                       for (const auto& [name, tensor] : kept) problem.inputs[name] = tensor;
                     }});
  };
  keep("layer", layer);
  for (const auto& [name, tensor] : layer) keep(name, {{name, tensor}});
  return forms;
}

Alterations gate_and_up_swapped(const Witness& /*witness*/) {
  return {{.detail = "takes the columns for [up | gate]", .product = [](ProductProblem& product) {
             const auto swap_halves = [&](auto& matrix) {
               if (product.swiglu) matrix.leftCols(matrix.cols() / 2).swap(matrix.rightCols(matrix.cols() / 2));
             };
             swap_halves(product.layer.codes);
             swap_halves(product.layer.zeros);
             swap_halves(product.layer.scales);
             swap_halves(product.bias);
           }}};
}

Doubles with_bias_and_activation(const ProductProblem& product, Doubles sums) {
  const auto to_single = [](double value) { return kSingleFormat.round(value); };
  sums = (sums.rowwise() + product.bias.row(0)).unaryExpr(to_single).eval();
  if (!product.swiglu) return sums;
  const Index columns = sums.cols() / 2;
  return sums.leftCols(columns).unaryExpr(&silu).cwiseProduct(sums.rightCols(columns));
}

Alterations output_truncated(const Witness& witness) {
  if (!witness.has("x")) return {};
  return {{.detail = "rounds its result toward zero", .rounding = [](double value, FloatFormat io) {
             io.rounding = Rounding::kTowardZero;
             return io.round(value);
           }}};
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

  [[nodiscard]] double add_up(const ProductProblem& product, const Doubles& weights,
                              const std::vector<std::pair<Index, Index>>& terms, Index m, Index n) const {
    const ScaledMatrix& layer = product.layer;
    const FloatFormat& total_format = rounds_total ? format : kSingleFormat;
    std::array<double, kWarpLanes> totals{};
    double part = 0;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const auto [number, k] = terms[i];
      const int group = layer.g_idx[k];
      part += product.x(m, k) * (unscaled ? layer.codes(k, n) - layer.zeros(group, n) : weights(k, n));
      if (i + 1 < terms.size() && terms[i + 1].first == number) continue;
      double& total = totals[number % lanes];
      total = total_format.round(total +
                                 (rounds_runs ? format.round(part) : part) * (unscaled ? layer.scales(group, n) : 1));
      part = 0;
    }
    for (Index half = lanes / 2; half > 0; half /= 2) {
      for (Index lane = 0; lane < half; ++lane) totals[lane] = total_format.round(totals[lane] + totals[lane + half]);
    }
    return totals[0];
  }

  Doubles operator()(const ProductProblem& product) const {
    const Doubles weights = product.declared_weights();
    std::vector<Index> numbers(product.x.cols());
    std::vector<Index> seen_in_group(product.layer.scales.rows());
    for (Index k = 0; k < std::ssize(numbers); ++k) {
      const int group = product.layer.g_idx[k];
      numbers[k] = unscaled ? group * std::ssize(numbers) + (run == 0 ? 0 : seen_in_group[group]++ / run) : k / run;
    }
    Doubles sums(product.x.rows(), weights.cols());
    for (Index m = 0; m < sums.rows(); ++m) {
      std::vector<std::pair<Index, Index>> terms;  // A run's number, and a channel.
      for (Index k = 0; k < weights.rows(); ++k) {
        if (product.x(m, k) != 0) terms.emplace_back(numbers[k], k);
      }
      std::ranges::sort(terms);
      for (Index n = 0; n < sums.cols(); ++n) sums(m, n) = add_up(product, weights, terms, m, n);
    }
    return with_bias_and_activation(product, sums);
  }
};

// K is split between blocks. Each sums its slice in 16 bits, and the slices are added in fp32.
Alteration narrow_slices(const char* name, const FloatFormat& format, Index length) {
  return {.detail = fmt::format("keeps its running sum in {} within each slice of K", name),
          .compute = [=](const ProductProblem& product) {
            const Doubles weights = product.declared_weights();
            return with_bias_and_activation(
                product, tabulate<double>(product.x.rows(), weights.cols(), [&](Index m, Index n) {
                  double total = 0;
                  for (Index first = 0; first < weights.rows(); first += length) {
                    double part = 0;
                    for (Index k = first; k < std::min(first + length, weights.rows()); ++k)
                      part = format.round(kSingleFormat.round(part + product.x(m, k) * weights(k, n)));
                    total = kSingleFormat.round(total + part);
                  }
                  return total;
                }));
          }};
}

Alterations narrow_accumulator(const Witness& witness) {
  if (!witness.has("x")) return {};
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

Alterations other_arithmetic(const Witness& witness) {
  Alterations forms;
  for (const std::string pair : {"weights=rounded", "weights=exact", "weights=rounded_offset", "bias=after_rounding",
                                 "swiglu=after_rounding", "rounding=nearest_even", "rounding=nearest_away",
                                 "rounding=toward_zero", "subnormals=kept", "subnormals=flushed"}) {
    if (!witness.has("x")) break;
    forms.push_back({.detail = fmt::format("computes with {}, which it does not declare", pair),
                     .inputs = [pair](Problem& problem) {
                       problem.notes["arithmetic"] = problem.notes.text("arithmetic") + " " + pair;
                     }});
  }
  return forms;
}

}  // namespace

std::vector<KnownFault> product_faults() {
  return {{"product_is_zero", product_is_zero},
          {"bias_missing", bias_missing},
          {"bias_repeated", bias_repeated},
          {"bias_order", bias_order},
          {"tail_dropped", tail_dropped},
          {"stride_ignored", stride_ignored},
          {"gate_and_up_swapped", gate_and_up_swapped},
          {"old_layer", old_layer},
          {"input_narrowed", activations_narrowed},
          {"output_truncated", output_truncated},
          {"narrow_accumulator", narrow_accumulator},
          {"other_arithmetic", other_arithmetic}};
}

}  // namespace quantcheck
