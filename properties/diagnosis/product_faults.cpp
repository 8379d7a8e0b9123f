// Faults in how a product takes its activations, sums, and finishes.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/formats/marlin/layout.hpp"

namespace quantcheck {
namespace {

Alterations product_is_zero(const Witness& /*witness*/) {
  // A few zeros have many other causes.
  return {{.detail = "adds up nothing", .activations = [](Doubles& x) { x.setZero(); }, .values_per_element = 0}};
}

// `drop` makes the alteration that leaves out so many at the end of the inner dimension.
Alterations dropped_tails(Index length, const char* extent, const std::function<Alteration(Index dropped)>& drop) {
  constexpr Index kLongestStep = 1024;
  Alterations forms;
  for (Index step = kLongestStep; step > 1; step /= 2) {
    if (length % step == 0) continue;
    forms.push_back(drop(length % step));
    forms.back().detail = fmt::format("drops what is left of {} after the last whole {}", extent, step);
  }
  for (Index step = 1; step <= std::min(length, kLongestStep); step *= 2) {
    forms.push_back(drop(step));
    forms.back().detail = fmt::format("drops the last {} of {}", step, extent);
  }
  return forms;
}

// Between two rotations, it is the sum's K that ends early, and not that of x.
Alterations channels_dropped(const Witness& witness) {
  Alterations forms = dropped_tails(witness.problem.scalars.integer("k"), "K", [](Index dropped) {
    return Alteration{.activations = [dropped](Doubles& x) { x.rightCols(dropped).setZero(); }};
  });
  if (!witness.contract->stages.contains(Stage::kReadsTrellis)) return forms;
  const Alterations inner = dropped_tails(witness.problem.scalars.integer("padded_k"), "K", [](Index dropped) {
    return Alteration{.layer = [dropped](ScaledMatrix& layer) {
      // The dropped rows become a group of their own, whose scales are 0.
      layer.scales.conservativeResizeLike(Floats::Zero(layer.scales.rows() + 1, layer.scales.cols()));
      std::fill(layer.g_idx.end() - dropped, layer.g_idx.end(), static_cast<int>(layer.scales.rows()) - 1);
    }};
  });
  forms.insert(forms.end(), inner.begin(), inner.end());
  return forms;
}

Alterations tokens_dropped(const Witness& witness) {
  return dropped_tails(witness.problem.scalars.integer("tokens"), "the tokens", [](Index dropped) {
    return Alteration{.inputs = [dropped](Problem& problem) {
      Floats activations = problem.floats("activations");
      activations.bottomRows(dropped).setZero();
      problem.inputs["activations"] = as_f16(activations);
    }};
  });
}

Alterations bias_missing(const Witness& /*witness*/) {
  return {{.detail = "adds no bias", .bias = [](Doubles& bias) { bias.setZero(); }}};
}

Alterations bias_repeated(const Witness& witness) {
  constexpr int kMostSlices = 16;
  Alterations forms;
  if (!witness.has("bias")) return forms;
  for (int times = 2; times <= kMostSlices; ++times) {
    forms.push_back({.detail = times == 2 ? "adds the bias twice"
                                          : fmt::format("adds the bias {} times, as once for each slice of K", times),
                     .bias = [times](Doubles& bias) { bias *= times; }});
  }
  return forms;
}

Alterations bias_order(const Witness& /*witness*/) {
  const auto from_column = [](Index (*source)(Index n, Index columns)) {
    return [source](Doubles& bias) {
      const Index columns = bias.cols();
      bias = tabulate<double>(1, columns,
                              [&](Index, Index n) { return bias(0, std::min(source(n, columns), columns - 1)); });
    };
  };
  return {
      {.detail = "adds the bias in Marlin's tile order",
       .bias = [](Doubles& bias) { bias = marlin::permute_scales(bias.cast<float>()).cast<double>(); }},
      {.detail = "adds the bias as if gate and up columns alternated",
       .bias = from_column([](Index n, Index columns) { return 2 * n < columns ? 2 * n : 2 * n - columns + 1; })},
      {.detail = "adds the bias of the other column of a pair",
       .bias = from_column([](Index n, Index) { return n ^ 1; })},
      {.detail = "adds the first column's bias to all", .bias = from_column([](Index, Index) { return Index{0}; })}};
}

// What lies between the rows of x reads as NaN.
Alterations stride_ignored(const Witness& witness) {
  const Job job = witness.contract->make_empty_job(witness.problem.scalars);
  const Argument& given = *std::ranges::find(job.arguments, witness.contract->activations, &Argument::name);
  // Packed codes are no channels.
  if (given.strides.empty() || given.spec.dtype == DType::kU8) return {};
  // The last two axes are a sequence's rows and their channels. Any axis before them is the batch.
  const Index k = given.spec.shape.back();
  const Index sequence = given.spec.shape.end()[-2];
  const Index row_stride = given.strides.end()[-2];
  const Index batch_stride = std::max(given.strides.front(), sequence * row_stride);
  const auto read_with = [=](Index used_row, Index used_batch) {
    return [=](Doubles& x) {
      x = tabulate<double>(x.rows(), k, [&](Index m, Index channel) {
        const Index offset = m / sequence * used_batch + m % sequence * used_row + channel;
        const Index row = offset % batch_stride / row_stride;
        const Index column = offset % batch_stride % row_stride;
        const Index found = offset / batch_stride * sequence + row;
        const bool is_in_x = row < sequence && column < k && found < x.rows();
        return is_in_x ? x(found, column) : std::numeric_limits<double>::quiet_NaN();
      });
    };
  };
  return {{.detail = "takes x to be dense", .activations = read_with(k, sequence * k)},
          {.detail = "ignores x's row stride", .activations = read_with(k, batch_stride)},
          {.detail = "ignores x's batch stride", .activations = read_with(row_stride, sequence * row_stride)}};
}

Alterations activations_narrowed(const Witness& /*witness*/) {
  Alterations forms;
  for (const auto& [name, format] : {std::pair("fp16", kHalfFormat), std::pair("bf16", kBFloatFormat)}) {
    forms.push_back({.detail = fmt::format("rounds x to {} first", name), .activations = [narrow = format](Doubles& x) {
                       x = x.unaryExpr([&](double value) { return narrow.round(value); });
                     }});
  }
  return forms;
}

Alterations old_layer(const Witness& witness) {
  Alterations forms;
  if (witness.old_inputs.empty()) return forms;
  TensorMap layer = witness.old_inputs;
  std::erase_if(layer, [&](const auto& input) { return witness.contract->is_of_activations(input.first); });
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
  return {{.detail = "takes the columns for [up | gate]", .product = [](Product& product) {
             if (!product.swiglu) return;
             const Index half = product.output_columns();
             Indices swapped = identity_order(2 * half);
             std::ranges::rotate(swapped, swapped.begin() + half);
             for (RowGroup& group : product.groups) {
               group.weights = select_columns(group.weights, swapped);
               group.bias.leftCols(half).swap(group.bias.rightCols(half));
             }
           }}};
}

Alterations output_truncated(const Witness& /*witness*/) {
  return {{.detail = "rounds its result toward zero", .rounding = [](double value, FloatFormat io) {
             io.rounding = Rounding::kTowardZero;
             return io.round(value);
           }}};
}

Alterations other_arithmetic(const Witness& witness) {
  Alterations forms;
  for (const std::string& pair : other_declarations(witness.contract->arithmetic_keys)) {
    forms.push_back({.detail = fmt::format("computes with {}, which it does not declare", pair),
                     .inputs = [pair](Problem& problem) { problem.notes.arithmetic += " " + pair; }});
  }
  return forms;
}

}  // namespace

std::vector<KnownFault> product_faults() {
  constexpr Stage kProduct = Stage::kMultiplies;
  return {{"product_is_zero", product_is_zero, kProduct},
          {"bias_missing", bias_missing, kProduct},
          {"bias_repeated", bias_repeated, kProduct},
          {"bias_order", bias_order, kProduct},
          {"tail_dropped", channels_dropped, kProduct},
          {"tail_dropped", tokens_dropped, Stage::kAccumulatesHessian},
          {"stride_ignored", stride_ignored, kProduct},
          {"gate_and_up_swapped", gate_and_up_swapped, kProduct},
          {"gate_and_up_swapped", gate_and_up_swapped, Stage::kMixesExperts},
          {"bias_missing", bias_missing, Stage::kMixesExperts},
          {"old_layer", old_layer},
          {"input_narrowed", activations_narrowed, kProduct},
          {"output_truncated", output_truncated, kProduct},
          {"narrow_accumulator", narrow_accumulator, kProduct},
          {"other_arithmetic", other_arithmetic, kProduct},
          {"other_arithmetic", other_arithmetic, Stage::kMixesExperts}};
}

}  // namespace quantcheck
