// The weight formats that have a product, and the conversion to the int8 one.
#include "properties/contracts/exl2.hpp"
#include "properties/contracts/exllama.hpp"
#include "properties/contracts/gptq.hpp"
#include "properties/contracts/marlin.hpp"
#include "properties/contracts/weights_only.hpp"
#include "properties/products/contract.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/int8/layout.hpp"

namespace quantcheck {
namespace {

constexpr Index kRaggedGroups = 2;  // A value of act_order.
constexpr int kInt8Bits = 8;

ScalarRole permuted_rows_scalar() { return {"act_order", "if 0, perm is the identity"}; }

std::vector<Axis> without_shape(std::vector<Axis> axes) {
  std::erase_if(axes, [](const Axis& axis) { return axis.name == "k" || axis.name == "n"; });
  return axes;
}

ScaledMatrix probed_layer(Data& data, const Probe& probe, bool symmetric = false) {
  ScaledMatrix layer = data.affine_layer(data.choices().small("bits"), symmetric);
  probe.choose_scales(data, layer.scales);
  return layer;
}

// Every stored field occurs, whichever reader is chosen.
TensorMap generate_gptq_product(Data& data, const Probe& probe) {
  ScaledMatrix layer = probed_layer(data, probe);
  if (data.choices().integer("act_order") == kRaggedGroups) {
    for (int& group : layer.g_idx) group = std::min(data.random.below(layer.scales.rows()), group + 1);
  }
  return tensors_of(gptq::pack(layer, ZeroWriter::kV2));
}

void shard_gptq(Problem& problem, const Shard& shard, bool by_rows) {
  Scalars& scalars = problem.scalars;
  const gptq::Packed whole = gptq_packed_of(problem);
  const gptq::Packed part = by_rows ? shard_rows(whole, scalars.integer("group_size"), scalars.flag("act_order"), shard)
                                    : shard_columns(whole, shard);
  for (auto& [name, tensor] : tensors_of(part)) problem.inputs[name] = std::move(tensor);
  scalars["groups"] = part.scales.rows();
  if (by_rows && scalars.flag("act_order")) scalars["act_order"] = kRaggedGroups;
}

ProductFormat gptq_product() {
  return {
      .name = "gptq.matmul",
      .weights = "a GPTQ checkpoint's weights",
      .scalars = joined(
          gptq_scalars(),
          {zero_reader_scalar(),
           {"act_order", "0: g_idx[i] is i / group_size; 1: a permutation of that; 2: anything, as in a row shard"}}),
      .tensors = gptq_checkpoint_tensors(),
      .matrices = {"qweight", "qzeros", "scales"},
      .axes = joined(gptq_axes(), {zero_reader_axis(), {"act_order", {0, 1, kRaggedGroups}}}),
      .stages = {Stage::kReadsGptqWords},
      .derive = derive_gptq_readable,
      .generate = generate_gptq_product,
      .read = unpack_gptq,
      .shard = shard_gptq,
      .shard_multiple = kWordBits};
}

ProductFormat awq_product() {
  return {
      .name = "awq.matmul",
      .weights = "weights in AWQ's GEMM layout",
      .scalars = grouped_scalars(),
      .tensors = stored_tensors({.format = &awq_format()}, kInput),
      .matrices = {"qweight", "qzeros", "scales"},
      .axes = {{"bits", {awq::kBits}}, group_size_axis(false)},
      .derive =
          [](Scalars& choices, const Acceptance& rules) {
            return derive_whole_groups(choices, rules, kNibblesPerWord, kNibblesPerWord);
          },
      .generate = [](Data& data, const Probe& probe) { return tensors_of(awq::pack_gemm(probed_layer(data, probe))); },
      .read = unpack_awq_gemm,
      .shard =
          [](Problem& problem, const Shard& shard, bool by_rows) {
            const awq::Gemm part =
                by_rows ? shard_rows(awq_gemm_of(problem), shard) : shard_columns(awq_gemm_of(problem), shard);
            for (auto& [name, tensor] : tensors_of(part)) problem.inputs[name] = std::move(tensor);
            problem.scalars["groups"] = part.scales.rows();
          },
      .shard_multiple = kNibblesPerWord};
}

ProductFormat exllama_product() {
  return {.name = "exllama.matmul",
          .weights = "weights as exllama holds them after loading",
          .scalars = joined(exllama_loaded_scalars(), {permuted_rows_scalar()}),
          .tensors = exllama_loaded_tensors(),
          .matrices = {"qweight", "qzeros", "scales"},
          .axes = joined(without_shape(exllama_loaded_axes()), {{"bits", {exllama::kBits}}}),
          .derive = derive_exllama_readable,
          .generate = [](Data& data,
                         const Probe& probe) { return exllama_tensors_of(probed_layer(data, probe), data.choices()); },
          .read =
              [](const Problem& problem) {
                const exllama::Loaded loaded = exllama_loaded_of(problem);
                return in_channel_order(exllama::unpack_sorted(loaded, zero_reader_of(problem.scalars)), loaded.perm);
              }};
}

ProductFormat marlin_product() {
  return {
      .name = "marlin.matmul",
      .weights = "weights in Marlin's layout",
      .scalars = joined(marlin_stored_scalars(), {permuted_rows_scalar()}),
      .tensors = joined(marlin_stored_tensors(), {perm_tensor(kInput)}),
      .matrices = {"marlin_qweight", "marlin_qzeros", "marlin_scales"},
      .axes = joined(without_shape(marlin_stored_axes()), {act_order_axis()}),
      .derive = derive_marlin_stored,
      .generate =
          [](Data& data, const Probe& probe) {
            const bool has_zeros = data.choices().flag("has_zeros");
            ScaledMatrix layer = probed_layer(data, probe, !has_zeros);
            const Indices perm = exllama::order_by_group(layer.g_idx);
            layer.codes = gather_rows(layer.codes, perm);
            std::ranges::sort(layer.g_idx);
            TensorMap inputs = marlin_tensors_of(layer, has_zeros);
            inputs["perm"] = as_i32(perm);
            return inputs;
          },
      .read = [](const Problem& problem) { return in_channel_order(unpack_marlin(problem), problem.indices("perm")); }};
}

// A scale is a squared code times a step, so the codes 1 and 2 give the probes' smallest and largest.
TensorMap generate_exl2_product(Data& data, const Probe& probe) {
  exl2::Layer layer = generate_exl2_layer(data);
  for (float& maximum : layer.scale_max)
    maximum = probe.wants_powers_of_two() ? exl2::kLargestSquaredCode * probe.unit()
                                          : std::min(maximum, probe.largest_scale() / 2);
  if (!probe.wants_powers_of_two()) return tensors_of(exl2::pack(layer));
  for (Index n = 0; n < layer.scale_codes.cols(); ++n) {
    const int phase = data.random.below(2);
    for (Index group = 0; group < layer.scale_codes.rows(); ++group)
      layer.scale_codes(group, n) = 1 + static_cast<int>((group + phase) % 2);
  }
  return tensors_of(exl2::pack(layer));
}

ScaledMatrix read_exl2_product(const Problem& problem) {
  const exl2::Layer layer = unpack_exl2(problem);
  const Index columns = problem.scalars.integer("n");
  require(exl2::padded_columns(columns) == layer.codes.cols(), "padded_n does not fit n");
  return take_columns(exl2::to_affine(layer, problem.scalars.real("prescale")), 0, columns);
}

ProductFormat exl2_product() {
  return {.name = "exl2.matmul",
          .weights = "EXL2's stored weights, without their padding columns",
          .scalars = joined(exl2_stored_scalars(), {exl2_prescale_scalar()}),
          .tensors = exl2_stored_tensors(kInput),
          .matrices = {"q_scale", "q_weight"},
          .axes = joined(without_shape(exl2_stored_axes()), {{"prescale", {1.0, 0.5}}}),
          .has_zero_points = false,
          .own_codes = OwnCodes::kExl2,
          .derive = derive_exl2_stored,
          .generate = generate_exl2_product,
          .read = read_exl2_product};
}

std::vector<TensorRole> int8_tensors(Role role) { return stored_tensors({.format = &int8_format()}, role); }

TensorMap int8_tensors_of(const int8::Layer& layer) {
  return {{"weight", to_tensor(kI8, layer.weight)}, {"wide_scales", as_f32(layer.scales)}};
}

ProductFormat int8_product() {
  return {.name = "int8.matmul",
          .weights = "int8 weights with fp32 scales",
          .scalars = grouped_scalars(),
          .tensors = int8_tensors(kInput),
          .matrices = {"weight", "wide_scales"},
          .axes = {{"bits", {kInt8Bits}}, group_size_axis(true)},
          .dtypes = {"bf16"},
          .has_zero_points = false,
          .own_codes = OwnCodes::kSymmetricIntegers,
          .derive = [](Scalars& choices, const Acceptance& rules) { return derive_groups(choices, rules, 1, 1); },
          .generate =
              [](Data& data, const Probe& probe) {
                ScaledMatrix layer = probed_layer(data, probe, true);
                if (!probe.wants_powers_of_two() && data.own_codes() == nullptr) data.widen(layer.scales);
                return int8_tensors_of(int8::from_affine(layer, data.choices().integer("group_size")));
              },
          .read =
              [](const Problem& problem) {
                return int8::to_affine({problem.codes("weight"), problem.floats("wide_scales")},
                                       problem.scalars.integer("group_size"));
              }};
}

// At 8 bits only zero points of 128 fit in general, so the ordinary cases have those.
TensorMap generate_int8_conversion(Data& data) {
  const int bits = data.choices().small("bits");
  const std::string& defect = data.choices().text("defect");
  ScaledMatrix layer = data.affine_layer(bits, bits == kInt8Bits);
  if (defect == "act_order") std::swap(layer.g_idx.front(), layer.g_idx.back());
  if (defect == "asymmetric") {
    layer.zeros(0, 0) = middle_code(bits) - 1;
    layer.codes(0, 0) = top_code(bits);
  }
  const ZeroReader reader = zero_reader_of(data.choices());
  return tensors_of(gptq::pack(layer, reader == ZeroReader::kV2 ? ZeroWriter::kV2 : ZeroWriter::kField));
}

Contract int8_from_gptq() {
  return {
      .name = "int8.from_gptq",
      .summary =
          "Subtracts a GPTQ layer's zero points. Activation order, or a result beyond int8, is QC_DATA_OUT_OF_RANGE.",
      .scalars = joined(gptq_scalars(), {zero_reader_scalar()}),
      .tensors = joined(joined(gptq_checkpoint_tensors(), int8_tensors(kOutput)), {status_tensor()}),
      .axes = joined(joined(layout_shape_axes(), gptq_axes()),
                     {{"zero_reader", {"v2", "plain", "wrap"}}, defect_axis({"act_order", "asymmetric"})}),
      .derive =
          [](Scalars& choices, const Acceptance& rules) {
            const std::string defect = choices.text("defect");
            return derive_gptq_readable(choices, rules) && (defect != "act_order" || choices.integer("groups") > 1) &&
                   (defect != "asymmetric" || choices.integer("bits") == kInt8Bits);
          },
      .generate = generate_int8_conversion,
      .reference =
          [](const Problem& problem) {
            return int8_tensors_of(int8::from_affine(unpack_gptq(problem), problem.scalars.integer("group_size")));
          }};
}

}  // namespace

std::vector<Contract> product_contracts() {
  std::vector<Contract> contracts{with_stage(Stage::kReadsGptqWords, with_weights_only(int8_from_gptq(), "weight"))};
  for (const auto format : {int8_product, exl2_product, gptq_product, awq_product, exllama_product, marlin_product})
    contracts.push_back(make_product_contract(format()));
  return contracts;
}

}  // namespace quantcheck
