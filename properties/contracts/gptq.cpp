#include "properties/contracts/gptq.hpp"

#include "properties/contracts/weights_only.hpp"
#include "properties/judges/gptq_quantizer.hpp"

namespace quantcheck {
namespace {

constexpr float kHugeGptqWeight = 3e38F;  // Twice this overflows fp32.

gptq::Options options_of(const Scalars& scalars) {
  gptq::Options options{scalars.small("bits"), scalars.integer("group_size"), scalars.flag("symmetric")};
  if (!scalars.contains("block_size")) return options;
  options.static_groups = scalars.flag("static_groups");
  options.block_size = scalars.integer("block_size");
  return options;
}

TensorMap generate_gptq_weight(Data& data) {
  Floats weights = data.weights(data.choices().small("bits"));
  data.spoil(weights, kHugeGptqWeight);
  return {{"weight", as_f32(weights)}};
}

TensorMap grid_outputs(const gptq::Quantized<float>& quantized) {
  return {{"scales", as_f32(quantized.layer.scales)},
          {"zeros", as_u8(quantized.layer.zeros)},
          {"codes", as_u8(quantized.layer.codes)},
          {"quantized", as_f32(quantized.values)}};
}

Contract gptq_rtn() {
  return {.name = "gptq.rtn",
          .summary = "Fits GPTQ's grid to each group's extremes, and rounds each weight to its nearest code.",
          .scalars = joined(gptq_scalars(), {{"symmetric", "if 1, the zero point is 2^(bits - 1)"}}),
          .tensors = {{"weight", kInput, kF32, {"k", "n"}, "the weights"},
                      {"scales", kOutput, kF32, {"groups", "n"}, "not yet rounded to fp16"},
                      zeros_tensor(kOutput),
                      codes_tensor(kOutput),
                      {"quantized", kOutput, kF32, {"k", "n"}, "what they decode to"},
                      status_tensor()},
          .axes = joined(joined(quantizer_shape_axes(), gptq_axes()),
                         {{"symmetric", {0, 1}}, weights_axis(), defect_axis({"nan", "infinity", "huge"})}),
          .derive =
              [](Scalars& choices, const Acceptance& rules) {
                return derive_groups(choices, rules, 1, 1) &&
                       (choices.text("defect") != "huge" || choices.integer("k") > 1);
              },
          .generate = generate_gptq_weight,
          .reference =
              [](const Problem& problem) {
                return grid_outputs(gptq::quantize_rtn(problem.floats("weight"), options_of(problem.scalars)));
              },
          .quick_cases = 96};
}

Contract gptq_quantize() {
  Contract contract = gptq_rtn();
  contract.name = "gptq.quantize";
  contract.summary =
      "The original GPTQ: each sorted row's error corrects the rows after it. Outputs are in the original order.";
  contract.scalars = joined(contract.scalars,
                            {{"static_groups", "if 1, grids are fitted first, to groups in the original order"},
                             {"block_size", "otherwise a grid sees the corrections from the blocks before its own"}});
  contract.tensors = joined(contract.tensors,
                            {perm_tensor(kInput),
                             factor_tensor(kInput),
                             {"diagonal", kInput, kF32, {"k"}, "the Hessian's; where it is 0 the weights count as 0"},
                             g_idx_tensor(kOutput)});
  std::erase_if(contract.axes, [](const Axis& axis) { return axis.kind == Axis::kSpecial; });
  contract.axes = joined(contract.axes, {{"static_groups", {0, 1}},
                                         {"block_size", {128, 32, 24}, Axis::kSize},
                                         hessian_axis(),
                                         act_order_axis(),
                                         defect_axis({"nan", "infinity"})});
  contract.generate = [](Data& data) {
    TensorMap inputs = generate_gptq_weight(data);
    const Floats hessian = data.hessian();
    const InverseFactor<float> factor = data.factor(hessian, kGptqDamping);
    inputs.insert({{"perm", as_i32(factor.perm)},
                   {"factor", as_f32(factor.upper)},
                   {"diagonal", as_f32(hessian_diagonal(hessian, false))}});
    return inputs;
  };
  contract.reference = [](const Problem& problem) {
    const auto quantized =
        gptq::quantize(problem.floats("weight"), to_vector<float>(problem.input("diagonal")),
                       {problem.indices("perm"), problem.floats("factor")}, options_of(problem.scalars));
    TensorMap outputs = grid_outputs(quantized);
    outputs["g_idx"] = as_i32(quantized.layer.g_idx);
    return outputs;
  };
  contract.judge = [](const Problem& problem, const TensorMap& outputs) {
    return judge_gptq(problem.floats("weight"), to_vector<float>(problem.input("diagonal")),
                      {problem.indices("perm"), problem.floats("factor")}, options_of(problem.scalars), outputs);
  };
  contract.judged_by = "replaying its own codes";
  couple_columns(contract);
  std::ranges::find(contract.axes, "k", &Axis::name)->range = hessian_range();
  return contract;
}

Contract gptq_pack() {
  return {.name = "gptq.pack",
          .summary = "Writes a GPTQ checkpoint's codes and zero points.",
          .scalars = joined(gptq_scalars(), {zero_writer_scalar()}),
          .tensors = joined<TensorRole>({codes_tensor(kInput), zeros_tensor(kInput)}, gptq_tensors("bits", kOutput)),
          .axes = joined(joined(layout_shape_axes(), gptq_axes()), {zero_writer_axis()}),
          .derive =
              [](Scalars& choices, const Acceptance& rules) {
                return derive_groups(choices, rules, kWordBits, kWordBits) &&
                       is_defined_at(zero_writer_of(choices), choices.small("bits"));
              },
          .generate = [](Data& data) -> TensorMap {
            const ScaledMatrix layer = data.affine_layer(data.choices().small("bits"));
            return {{"codes", as_u8(layer.codes)}, {"zeros", as_u8(layer.zeros)}};
          },
          .reference = [](const Problem& problem) -> TensorMap {
            const gptq::Packed packed =
                gptq::pack(layer_of(problem, problem.scalars.small("bits")), zero_writer_of(problem.scalars));
            return {{"qweight", as_i32(packed.qweight)}, {"qzeros", as_i32(packed.qzeros)}};
          },
          .quick_cases = 96};
}

Contract gptq_dequantize() {
  return {.name = "gptq.dequantize",
          .summary = "Expands a GPTQ checkpoint's tensors to fp16.",
          .scalars = joined(gptq_scalars(), {zero_reader_scalar(), {"act_order", "if 0, g_idx[i] is i / group_size"}}),
          .tensors = joined(gptq_checkpoint_tensors(), {dequantized_tensor()}),
          .axes = joined(joined(layout_shape_axes(), gptq_axes()), {zero_reader_axis(), act_order_axis()}),
          .derive = derive_gptq_readable,
          // Every stored field occurs, whichever reader is chosen.
          .generate =
              [](Data& data) {
                return tensors_of(gptq::pack(data.affine_layer(data.choices().small("bits")), ZeroWriter::kV2));
              },
          .reference = [](const Problem& problem) -> TensorMap {
            return {{"weight", as_f16(dequantize(unpack_gptq(problem)))}};
          },
          .dequantizer = {{unpack_gptq}},
          .own_codes = OwnCodes::kIntegers,
          .stages = {Stage::kReadsGptqWords},
          .variations = {symmetric_variation()},
          .quick_cases = 96};
}

}  // namespace

std::vector<ScalarRole> gptq_scalars() { return joined(grouped_scalars(), {{"bits", "2, 3, 4 or 8"}}); }
std::vector<Axis> gptq_axes() { return {{"bits", {4, 2, 3, 8}}, group_size_axis(true)}; }

std::vector<TensorRole> gptq_checkpoint_tensors() {
  return stored_tensors({.format = &gptq_format(), .has_g_idx = true}, kInput);
}

bool derive_gptq_readable(Scalars& choices, const Acceptance& rules) {
  return derive_groups(choices, rules, kWordBits, kWordBits) &&
         is_defined_at(zero_reader_of(choices), choices.small("bits"));
}

TensorMap tensors_of(const gptq::Packed& packed) {
  return {{"qweight", as_i32(packed.qweight)},
          {"qzeros", as_i32(packed.qzeros)},
          {"scales", as_f16(packed.scales)},
          {"g_idx", as_i32(packed.g_idx)}};
}

gptq::Packed gptq_packed_of(const Problem& problem) {
  return {problem.scalars.small("bits"), problem.words("qweight"), problem.words("qzeros"), problem.floats("scales"),
          problem.indices("g_idx")};
}

ScaledMatrix unpack_gptq(const Problem& problem) {
  return gptq::unpack(gptq_packed_of(problem), zero_reader_of(problem.scalars));
}

std::vector<Contract> gptq_contracts() {
  return {with_stage(Stage::kRoundsToCodes, gptq_rtn()), with_stage(Stage::kRoundsToCodes, gptq_quantize()),
          with_weights_only(gptq_pack(), "qweight"), gptq_dequantize()};
}

}  // namespace quantcheck
