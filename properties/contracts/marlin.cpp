#include "properties/contracts/marlin.hpp"

#include "properties/contracts/weights_only.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/gptq/exllama.hpp"

namespace quantcheck {
namespace {

constexpr const char* kHasPerm = "has_perm";

std::vector<TensorRole> marlin_tensors(const std::string& bits, Role role) {
  return {
      holding(
          Content::kPackedCodes,
          {"marlin_qweight", role, kI32, {"k/16", "n*" + bits + "/2"}, "codes, in the order of tensor-core fragments"}),
      {"marlin_scales", role, kF16, {"groups", "n"}, "permuted along each row; differently if there is only one"}};
}

TensorRole marlin_zeros_tensor(Role role, std::string only_if) {
  return holding(
      Content::kPackedZeroPoints,
      {"marlin_qzeros", role, kI32, {"groups", "n/8"}, "zero points, permuted and interleaved", std::move(only_if)});
}
ScalarRole marlin_bits_scalar() { return {"bits", "4 or 8"}; }
std::vector<Axis> marlin_axes() { return joined(layout_shape_axes(), {{"bits", {4, 8}}, group_size_axis(true)}); }
bool derive_marlin(Scalars& choices, const Acceptance& rules) {
  return derive_groups(choices, rules, marlin::kTileRows, marlin::kTileColumns);
}

Contract marlin_repack() {
  return {.name = "marlin.repack",
          .summary = "Repacks a symmetric GPTQ layer for Marlin.",
          .scalars = joined(grouped_scalars(), {marlin_bits_scalar(), {"has_bias", "0 or 1"}}),
          .tensors = joined<TensorRole>(
              {gptq_tensors("bits", kInput)[0],
               perm_tensor(kInput),
               half_scales_tensor(kInput),
               {"bias", kInput, kF16, {"n"}, "one for each column", "has_bias"},
               {"marlin_bias", kOutput, kF16, {"n"}, "permuted as a single row of scales is", "has_bias"}},
              marlin_tensors("bits", kOutput)),
          .axes = joined(marlin_axes(), {act_order_axis(), {"has_bias", {0, 1}}}),
          .derive =
              [](Scalars& choices, const Acceptance& rules) {
                if (choices.contains(kHasPerm) && !choices.flag(kHasPerm)) choices["act_order"] = 0;
                return derive_marlin(choices, rules);
              },
          .generate =
              [](Data& data) {
                const ScaledMatrix layer = data.affine_layer(data.choices().small("bits"), true);
                TensorMap inputs{{"qweight", as_i32(pack_columns(layer.codes, layer.bits))},
                                 {"perm", as_i32(exllama::order_by_group(layer.g_idx))},
                                 {"scales", as_f16(layer.scales)}};
                if (!data.choices().flag("has_bias")) return inputs;
                inputs["bias"] = as_f16(tabulate<float>(1, layer.codes.cols(), [&](Index, Index) {
                                   return data.scale();
                                 })).reshaped({layer.codes.cols()});
                return inputs;
              },
          .reference =
              [](const Problem& problem) {
                const int bits = problem.scalars.small("bits");
                gptq::require_width(bits);
                TensorMap outputs{
                    {"marlin_qweight",
                     as_i32(marlin::pack_weights(
                         gather_rows(unpack_columns(problem.words("qweight"), bits), problem.indices("perm")), bits))},
                    {"marlin_scales", as_f16(marlin::permute_scales(problem.floats("scales")))}};
                if (problem.scalars.flag("has_bias"))
                  outputs["marlin_bias"] =
                      as_f16(marlin::permute_scales(problem.floats("bias"))).reshaped(problem.input("bias").shape());
                return outputs;
              }};
}

Contract marlin_repack_awq() {
  return {.name = "marlin.repack_awq",
          .summary = "Repacks AWQ's GEMM layout for Marlin.",
          .scalars = grouped_scalars(),
          .tensors = joined(joined(awq_gemm_tensors(kInput), {half_scales_tensor(kInput)}),
                            joined(marlin_tensors("4", kOutput), {marlin_zeros_tensor(kOutput, "")})),
          .axes = joined(layout_shape_axes(), {group_size_axis(false)}),
          .derive =
              [](Scalars& choices, const Acceptance& rules) {
                return derive_whole_groups(choices, rules, marlin::kTileRows, marlin::kTileColumns);
              },
          .generate = generate_awq_gemm,
          .reference = [](const Problem& problem) { return marlin_tensors_of(unpack_awq_gemm(problem), true); }};
}

Contract marlin_dequantize() {
  return {.name = "marlin.dequantize",
          .summary = "Expands Marlin's layout to fp16. The rows stay in their packed order.",
          .scalars = marlin_stored_scalars(),
          .tensors = joined(marlin_stored_tensors(), {dequantized_tensor()}),
          .axes = marlin_stored_axes(),
          .derive = derive_marlin_stored,
          .generate =
              [](Data& data) {
                const bool has_zeros = data.choices().flag("has_zeros");
                return marlin_tensors_of(data.affine_layer(data.choices().small("bits"), !has_zeros), has_zeros);
              },
          .reference = [](const Problem& problem) -> TensorMap {
            return {{"weight", as_f16(dequantize(unpack_marlin(problem)))}};
          },
          .dequantizer = {{unpack_marlin}},
          .own_codes = OwnCodes::kIntegers};
}

}  // namespace

std::vector<ScalarRole> marlin_stored_scalars() {
  return joined(grouped_scalars(),
                {marlin_bits_scalar(), {"has_zeros", "1 for awq_marlin; if 0, every zero point is 2^(bits - 1)"}});
}
std::vector<TensorRole> marlin_stored_tensors() {
  return joined(marlin_tensors("bits", kInput), {marlin_zeros_tensor(kInput, "has_zeros")});
}
std::vector<Axis> marlin_stored_axes() { return joined(marlin_axes(), {{"has_zeros", {0, 1}}}); }

bool derive_marlin_stored(Scalars& choices, const Acceptance& rules) {
  return derive_marlin(choices, rules) && (!choices.flag("has_zeros") || choices.integer("bits") == kNibbleBits);
}

TensorMap marlin_tensors_of(const ScaledMatrix& layer, bool has_zeros) {
  const marlin::Packed packed =
      has_zeros ? marlin::pack_with_zeros(layer) : marlin::pack_symmetric(layer, identity_order(layer.codes.rows()));
  TensorMap tensors{{"marlin_qweight", as_i32(packed.qweight)}, {"marlin_scales", as_f16(packed.scales)}};
  if (packed.qzeros) tensors["marlin_qzeros"] = as_i32(*packed.qzeros);
  return tensors;
}

ScaledMatrix unpack_marlin(const Problem& problem) {
  marlin::Packed packed{problem.scalars.small("bits"), problem.words("marlin_qweight"),
                        problem.floats("marlin_scales")};
  if (problem.scalars.flag("has_zeros")) packed.qzeros = problem.words("marlin_qzeros");
  return marlin::unpack(packed, problem.scalars.integer("group_size"));
}

std::vector<Contract> marlin_contracts() {
  const Contract repack = with_optional_flag(
      marlin_repack(), kHasPerm, true, "1, unless a kernel has accepts = \"has_perm=0\": perm is then the identity");
  return {with_weights_only(repack, "marlin_qweight"), with_weights_only(marlin_repack_awq(), "marlin_qweight"),
          marlin_dequantize()};
}

}  // namespace quantcheck
