#include "properties/contracts/exl2.hpp"

#include "properties/contracts/weights_only.hpp"
#include "properties/judges/exl2_quantizer.hpp"
#include "reference/algorithm/exl2_quantize.hpp"

namespace quantcheck {
namespace {

using Sizes = std::vector<Index>;

constexpr float kHugeExl2Weight = 1e9F;  // Its scale overflows fp16 at every width.

std::vector<Axis> exl2_layout_axes() {
  return {{"bits",
           {Sizes{4}, Sizes{2}, Sizes{3}, Sizes{5}, Sizes{6}, Sizes{8}, Sizes{3, 2}, Sizes{5, 4}, Sizes{8, 4, 2},
            Sizes{6, 5, 3}},
           Axis::kChoice,
           {Sizes{8, 6, 5, 4, 3, 2}}},
          // Taken by the widths in turn.
          {"group_sizes", {Sizes{32}, Sizes{64}, Sizes{128}, Sizes{32, 64}, Sizes{64, 32, 32}}}};
}

// Each width but the last gets an even share of the rows, and at least one group. The last group may be short.
void derive_exl2_layout(Scalars& choices, const Acceptance& rules, Index row_multiple) {
  const Sizes bits = choices.list("bits");
  const Sizes pattern = choices.list("group_sizes");
  Sizes sizes;
  Sizes counts;
  Index used = 0;
  for (std::size_t i = 0; i < bits.size(); ++i) {
    sizes.push_back(pattern[i % pattern.size()]);
    counts.push_back(std::max<Index>(1, choices.integer("k") / std::ssize(bits) / sizes[i]));
    if (i + 1 < bits.size()) used += counts[i] * sizes[i];
  }
  if (choices.integer("k") <= used) choices["k"] = used + choices.integer("k") % sizes.back() + 1;
  counts.back() = ceil_div(rules.round_up(choices, "k", row_multiple) - used, sizes.back());
  choices["group_sizes"] = sizes;
  choices["group_counts"] = counts;
  choices["groups"] = std::ssize(exl2_groups_of(choices));
}

bool derive_exl2_search(Scalars& choices, const Acceptance& rules) {
  derive_exl2_layout(choices, rules, 1);
  // Ties survive only a search that leaves the scale as it is.
  if (choices.text("weights") == "ties") choices["min_factor"] = choices["max_factor"] = choices["scale_range"] = 1.0;
  return true;
}

exl2::Search search_of(const Scalars& scalars) {
  return {scalars.real("error_norm"),  scalars.real("min_factor"),  scalars.real("max_factor"),
          scalars.small("grid_steps"), scalars.real("scale_range"), scalars.small("scale_bits")};
}

TensorMap generate_exl2_weight(Data& data) {
  Floats weights = data.weights(static_cast<int>(data.choices().list("bits")[0]));
  data.spoil(weights, kHugeExl2Weight);
  return {{"weight", as_f32(weights)}};
}

TensorMap search_outputs(const std::vector<exl2::GroupScales<float>>& searches) {
  const Index columns = std::ssize(searches[0].codes);
  std::vector<float> maxima;
  Indices best;
  for (const exl2::GroupScales<float>& found : searches) {
    maxima.push_back(found.maximum);
    best.push_back(found.best_index);
  }
  return {{"scale_codes",
           as_u8(tabulate<int>(std::ssize(searches), columns, [&](Index g, Index n) { return searches[g].codes[n]; }))},
          {"scale_max", as_f32(maxima)},
          {"best_index", as_i32(best)},
          {"scales", as_f16(tabulate<float>(std::ssize(searches), columns,
                                            [&](Index g, Index n) { return searches[g].scales[n]; }))}};
}

TensorMap quantizer_outputs(const exl2::Quantized<float>& quantized) {
  TensorMap outputs = search_outputs(quantized.searches);
  outputs.insert({{"codes", as_u8(quantized.layer.codes)}, {"quantized", as_f16(quantized.values)}});
  return outputs;
}

Floats sorted_weights(const Problem& problem) { return gather_rows(problem.floats("weight"), problem.indices("perm")); }

TensorRole scale_codes_tensor(Role role) {
  return {"scale_codes", role, kU8, {"groups", "n"}, "from 1 to 2^scale_bits"};
}
TensorRole scale_max_tensor(Role role) {
  return {"scale_max", role, kF32, {"groups"}, "the scale that the largest code stands for"};
}

Contract exl2_scale_search() {
  const exl2::Search usual;
  return {
      .name = "exl2.scale_search",
      .summary = "Chooses each group's scale codes, and the maximum on a grid that gives the least error.",
      .scalars = joined(exl2_layout_scalars(), {{"error_norm", "the power of each error in the sum"},
                                                {"min_factor", "the grid's first factor on the maximum"},
                                                {"max_factor", "its last"},
                                                {"grid_steps", "one fewer than it has points"},
                                                {"scale_range", "multiplies the largest base scale"},
                                                {"scale_bits", "of a scale code"}}),
      .tensors = {{"weight", kInput, kF32, {"k", "n"}, "the weights"},
                  scale_codes_tensor(kOutput),
                  scale_max_tensor(kOutput),
                  {"best_index", kOutput, kI32, {"groups"}, "the chosen grid point"},
                  half_scales_tensor(kOutput),
                  status_tensor()},
      .axes = joined(joined(quantizer_shape_axes(), exl2_layout_axes()), {{"error_norm", {usual.error_norm, 2.0}},
                                                                          {"min_factor", {usual.min_factor, 0.5}},
                                                                          {"max_factor", {usual.max_factor, 1.0}},
                                                                          {"grid_steps", {usual.grid_steps, 10}},
                                                                          {"scale_range", {usual.scale_range, 0.9}},
                                                                          {"scale_bits", {usual.scale_bits, 3, 6}},
                                                                          weights_axis(),
                                                                          defect_axis({"nan", "infinity", "huge"})}),
      .derive = derive_exl2_search,
      .generate = generate_exl2_weight,
      .reference =
          [](const Problem& problem) {
            const Floats weights = problem.floats("weight");
            require_finite(weights, "weights");
            std::vector<exl2::GroupScales<float>> searches;
            for (const exl2::Group& group : exl2_groups_of(problem.scalars)) {
              searches.push_back(exl2::search_scales<float>(weights.middleRows(group.first_row, group.rows), group.bits,
                                                            search_of(problem.scalars)));
            }
            return search_outputs(searches);
          },
      .judge =
          [](const Problem& problem, const TensorMap& outputs) {
            judge_exl2_scales(problem.floats("weight"), exl2_groups_of(problem.scalars), search_of(problem.scalars),
                              outputs);
            return Certainty();
          },
      .judged_by = "being a best grid point within rounding; all else follows from it exactly",
      .quick_cases = 48};
}

Contract exl2_rtn() {
  Contract contract = exl2_scale_search();
  contract.name = "exl2.rtn";
  contract.summary = "Sorts the rows, searches the scales, and rounds each weight to its nearest code.";
  contract.tensors = joined(contract.tensors, {perm_tensor(kInput),
                                               {"codes", kOutput, kU8, {"k", "n"}, "in sorted row order"},
                                               {"quantized", kOutput, kF16, {"k", "n"}, "what they decode to"}});
  contract.axes.push_back(act_order_axis());
  contract.generate = [](Data& data) {
    TensorMap inputs = generate_exl2_weight(data);
    inputs["perm"] = as_i32(data.row_order());
    return inputs;
  };
  contract.reference = [](const Problem& problem) {
    return quantizer_outputs(exl2::quantize_rtn(problem.floats("weight"), problem.indices("perm"),
                                                exl2_groups_of(problem.scalars), search_of(problem.scalars)));
  };
  contract.judge = [](const Problem& problem, const TensorMap& outputs) {
    judge_exl2_rtn(sorted_weights(problem), exl2_groups_of(problem.scalars), search_of(problem.scalars), outputs);
    return Certainty();
  };
  return contract;
}

Contract exl2_gptq() {
  Contract contract = exl2_rtn();
  contract.name = "exl2.gptq";
  contract.summary =
      "As exl2.rtn, but each row's error corrects the rows after it, and a group's search sees those corrections.";
  contract.tensors.push_back(factor_tensor(kInput));
  contract.axes.push_back(hessian_axis());
  contract.generate = [](Data& data) {
    TensorMap inputs = generate_exl2_weight(data);
    const InverseFactor<float> factor = data.factor(data.hessian(), {});
    inputs.insert({{"perm", as_i32(factor.perm)}, {"factor", as_f32(factor.upper)}});
    return inputs;
  };
  contract.reference = [](const Problem& problem) {
    return quantizer_outputs(exl2::quantize_gptq(problem.floats("weight"),
                                                 {problem.indices("perm"), problem.floats("factor")},
                                                 exl2_groups_of(problem.scalars), search_of(problem.scalars)));
  };
  contract.judge = [](const Problem& problem, const TensorMap& outputs) {
    return judge_exl2_gptq(sorted_weights(problem), problem.doubles("factor"), exl2_groups_of(problem.scalars),
                           search_of(problem.scalars), outputs);
  };
  contract.judged_by = "replaying its own codes";
  std::ranges::find(contract.axes, "k", &Axis::name)->range = hessian_range();
  return contract;
}

Contract exl2_pack() {
  Contract contract{
      .name = "exl2.pack",
      .summary = "Writes EXL2's stored tensors. The padding columns get the middle code and the largest scale code.",
      .scalars = exl2_stored_scalars(),
      .tensors = joined<TensorRole>(
          {codes_tensor(kInput), scale_codes_tensor(kInput), scale_max_tensor(kInput), perm_tensor(kInput)},
          exl2_stored_tensors(kOutput)),
      .axes = exl2_stored_axes(),
      .derive = derive_exl2_stored,
      .generate = [](Data& data) -> TensorMap {
        const exl2::Layer layer = generate_exl2_layer(data);
        return {{"codes", as_u8(layer.codes)},
                {"scale_codes", as_u8(layer.scale_codes)},
                {"scale_max", as_f32(layer.scale_max)},
                {"perm", as_i32(layer.perm)}};
      },
      .reference =
          [](const Problem& problem) {
            return tensors_of(
                exl2::pack({exl2_groups_of(problem.scalars), problem.indices("perm"), problem.codes("codes"),
                            problem.codes("scale_codes"), to_vector<float>(problem.input("scale_max"))}));
          }};
  std::ranges::find(contract.axes, "n", &Axis::name)->range.is_padded = true;
  return contract;
}

Contract exl2_dequantize() {
  return {.name = "exl2.dequantize",
          .summary = "Expands EXL2's stored tensors to fp16, in the original row order.",
          .scalars = joined(exl2_stored_scalars(), {exl2_prescale_scalar()}),
          .tensors = joined(exl2_stored_tensors(kInput),
                            {{"weight", kOutput, kF16, {"k", "padded_n"}, "with the padding columns"}}),
          .axes = joined(exl2_stored_axes(), {{"prescale", {1.0, 0.5, 0.7}}}),
          .derive = derive_exl2_stored,
          .generate = [](Data& data) { return tensors_of(exl2::pack(generate_exl2_layer(data))); },
          .reference = [](const Problem& problem) -> TensorMap {
            return {{"weight", as_f16(exl2::dequantize(unpack_exl2(problem), problem.scalars.real("prescale")))}};
          },
          .own_codes = OwnCodes::kExl2};
}

}  // namespace

std::vector<ScalarRole> exl2_layout_scalars() {
  return joined(matrix_scalars(), {{"bits", "a list of widths, in the order of the sorted rows"},
                                   {"group_sizes", "a list: the rows in a group of each width"},
                                   {"group_counts", "a list: the groups of each width; the very last may be short"},
                                   {"groups", "their sum", Purpose::kGroupCount}});
}

std::vector<ScalarRole> exl2_stored_scalars() {
  return joined(exl2_layout_scalars(),
                {{"padded_n", "n, rounded up to a multiple of 32"}, {"word_rows", "the sum of rows * bits / 32"}});
}

ScalarRole exl2_prescale_scalar() { return {"prescale", "multiplies q_scale_max before the scales are decoded"}; }

std::vector<TensorRole> exl2_stored_tensors(Role role) { return stored_tensors({.format = &exl2_format()}, role); }

std::vector<Axis> exl2_stored_axes() {
  return joined(joined(layout_shape_axes(), exl2_layout_axes()), {act_order_axis()});
}

bool derive_exl2_stored(Scalars& choices, const Acceptance& rules) {
  derive_exl2_layout(choices, rules, exl2::readable_multiple(choices.list("bits").back()));
  choices["padded_n"] = exl2::padded_columns(choices.integer("n"));
  choices["word_rows"] = exl2::total_words(exl2_groups_of(choices));
  return true;
}

exl2::Groups exl2_groups_of(const Scalars& scalars) {
  return exl2::lay_out_groups(scalars.list("bits"), scalars.list("group_sizes"), scalars.list("group_counts"),
                              scalars.integer("k"));
}

exl2::Layer generate_exl2_layer(Data& data) {
  const Index columns = data.choices().integer("n");
  if (const ModelLayer* own = data.own_codes(); own != nullptr && own->exl2) {
    const exl2::Layer& whole = *own->exl2;
    return {whole.groups, whole.perm, whole.codes.leftCols(columns), whole.scale_codes.leftCols(columns),
            whole.scale_max};
  }
  exl2::Layer layer{exl2_groups_of(data.choices()), data.row_order(), Codes(data.choices().integer("k"), columns)};
  // The coarsest search will do: only the packing is judged.
  if (data.is_real()) return exl2::quantize_rtn(data.weights(0), layer.perm, layer.groups, {.grid_steps = 2}).layer;
  layer.scale_codes = data.codes(std::ssize(layer.groups), columns, exl2::kStoredScaleBits).array() + 1;
  for (const exl2::Group& group : layer.groups) {
    layer.codes.middleRows(group.first_row, group.rows) = data.codes(group.rows, columns, group.bits);
    // Not an fp16 value, so that packing has to round it.
    const auto fraction = static_cast<float>(0.5 + data.random.uniform() / 4);
    layer.scale_max.push_back(std::abs(data.scale()) * fraction);
  }
  return layer;
}

exl2::Layer unpack_exl2(const Problem& problem) {
  exl2::Layer layer = decode_exl2(problem.inputs);
  require(layer.groups == exl2_groups_of(problem.scalars), "q_groups does not describe the layout that the scalars do");
  return layer;
}

std::vector<Contract> exl2_contracts() {
  std::vector<Contract> quantizers{exl2_scale_search(), exl2_rtn(), exl2_gptq()};
  // A group's scales depend on all its columns.
  for (Contract& contract : quantizers) {
    couple_columns(contract);
    contract.stages = {Stage::kSearchesScales};
    // The judge takes a power for each weight and each factor of the search.
    contract.most_judged_weights = 0x1p18;
  }
  return joined(quantizers, {with_weights_only(exl2_pack(), "q_weight"), exl2_dequantize()});
}

}  // namespace quantcheck
