#include "properties/contracts/common.hpp"
#include "properties/contracts/weights_only.hpp"
#include "reference/algorithm/half_rtn.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/gptq/exllama.hpp"

namespace quantcheck {
namespace {

std::vector<Axis> awq_axes() { return joined(layout_shape_axes(), {group_size_axis(false)}); }
bool derive_gemm(Scalars& choices, const Acceptance& rules) {
  return derive_whole_groups(choices, rules, kNibblesPerWord, kNibblesPerWord);
}

bool derive_gemv_groups(Scalars& choices, const Acceptance& rules, Index row_multiple, Index column_multiple) {
  const Index size = choices.integer("group_size");
  if (!awq::is_gemv_group_size(size)) return false;
  derive_whole_groups(choices, rules, row_multiple, column_multiple);
  choices["padded_groups"] = awq::padded_groups(choices.integer("k"), size);
  return true;
}

TensorMap generate_awq_codes(Data& data) {
  const ScaledMatrix layer = data.affine_layer(awq::kBits);
  return {{"codes", as_u8(layer.codes)}, {"zeros", as_u8(layer.zeros)}, {"scales", as_f16(layer.scales)}};
}

TensorMap without_scales(TensorMap tensors) {
  tensors.erase("scales");
  return tensors;
}

TensorMap gemv_tensors(const ScaledMatrix& layer) {
  const awq::Gemv packed = awq::pack_gemv(layer);
  return {
      {"qweight", as_i32(packed.qweight)}, {"qzeros", as_i32(packed.qzeros)}, {"packed_scales", as_f16(packed.scales)}};
}

TensorMap gemv_fast_tensors(const ScaledMatrix& layer) {
  const awq::GemvFast packed = awq::pack_gemv_fast(layer);
  return {{"qweight", as_i16(packed.qweight)},
          {"qzeros", as_f16(packed.offsets)},
          {"packed_scales", as_f16(packed.scales)}};
}

Contract awq_rtn() {
  return {.name = "awq.rtn",
          .summary = "AWQ's 4-bit grid, rounded to fp16 after every operation.",
          .scalars = grouped_scalars(),
          .tensors = {{"weight", kInput, kF16, {"k", "n"}, "the weights"},
                      half_scales_tensor(kOutput),
                      zeros_tensor(kOutput),
                      codes_tensor(kOutput),
                      status_tensor()},
          .axes = joined(quantizer_shape_axes(),
                         {group_size_axis(false), weights_axis(), defect_axis({"nan", "infinity", "huge"})}),
          .derive = [](Scalars& choices, const Acceptance& rules) { return derive_whole_groups(choices, rules, 1, 1); },
          .generate = [](Data& data) -> TensorMap {
            Floats weights = data.weights(awq::kBits);
            data.spoil(weights, kHalfMax);
            return {{"weight", as_f16(weights)}};
          },
          .reference = [](const Problem& problem) -> TensorMap {
            const ScaledMatrix layer =
                awq::quantize_rtn(problem.floats("weight"), problem.scalars.integer("group_size"));
            return {{"scales", as_f16(layer.scales)}, {"zeros", as_u8(layer.zeros)}, {"codes", as_u8(layer.codes)}};
          }};
}

Contract awq_pack_gemm() {
  return {.name = "awq.pack_gemm",
          .summary = "Writes AWQ's GEMM layout.",
          .scalars = grouped_scalars(),
          .tensors = joined<TensorRole>({codes_tensor(kInput), zeros_tensor(kInput)}, awq_gemm_tensors(kOutput)),
          .axes = awq_axes(),
          .derive = derive_gemm,
          .generate = [](Data& data) { return without_scales(generate_awq_codes(data)); },
          .reference =
              [](const Problem& problem) {
                return without_scales(tensors_of(awq::pack_gemm(layer_of(problem, awq::kBits))));
              }};
}

Contract awq_dequantize_gemm() {
  return {.name = "awq.dequantize_gemm",
          .summary = "Expands AWQ's GEMM layout to fp16.",
          .scalars = grouped_scalars(),
          .tensors = joined(awq_gemm_tensors(kInput), {half_scales_tensor(kInput), dequantized_tensor()}),
          .axes = awq_axes(),
          .derive = derive_gemm,
          .generate = generate_awq_gemm,
          .reference = [](const Problem& problem) -> TensorMap {
            return {{"weight", as_f16(dequantize(unpack_awq_gemm(problem)))}};
          },
          .dequantizer = {{unpack_awq_gemm}},
          .own_codes = OwnCodes::kIntegers};
}

Contract awq_pack_gemv() {
  return {.name = "awq.pack_gemv",
          .summary = "Writes AWQ's GEMV layout.",
          .scalars = joined(grouped_scalars(),
                            {{"padded_groups", "the groups that the layout has room for; the rest hold zeros"}}),
          .tensors = {codes_tensor(kInput),
                      zeros_tensor(kInput),
                      half_scales_tensor(kInput),
                      holding(Content::kPackedCodes, {"qweight", kOutput, kI32, {"n", "k/8"}, "codes, packed along k"}),
                      holding(Content::kPackedZeroPoints,
                              {"qzeros", kOutput, kI32, {"n", "padded_groups/8"}, "zero points, likewise"}),
                      {"packed_scales", kOutput, kF16, {"n", "padded_groups"}, "stored under the name scales"}},
          .axes = awq_axes(),
          .derive = [](Scalars& choices,
                       const Acceptance& rules) { return derive_gemv_groups(choices, rules, kNibblesPerWord, 1); },
          .generate = generate_awq_codes,
          .reference = [](const Problem& problem) { return gemv_tensors(layer_of(problem, awq::kBits)); }};
}

Contract awq_pack_gemv_fast() {
  Contract contract = awq_pack_gemv();
  contract.name = "awq.pack_gemv_fast";
  contract.summary = "Writes AWQ's GEMV-fast layout.";
  std::erase_if(contract.tensors, [](const TensorRole& tensor) { return tensor.role == kOutput; });
  contract.tensors = joined(contract.tensors,
                            {{"qweight", kOutput, kI16, {"n/4", "k"}, "codes, in tiles of 64 rows by 4 columns"},
                             {"qzeros", kOutput, kF16, {"padded_groups", "n"}, "-(scale * zero point), rounded"},
                             {"packed_scales", kOutput, kF16, {"padded_groups", "n"}, "stored under the name scales"}});
  contract.derive = [](Scalars& choices, const Acceptance& rules) {
    return derive_gemv_groups(choices, rules, awq::kFastTileRows, awq::kFastTileColumns);
  };
  contract.reference = [](const Problem& problem) { return gemv_fast_tensors(layer_of(problem, awq::kBits)); };
  return contract;
}

// The contract that reads what `packer` writes.
Contract dequantizer_for(Contract packer, std::string name, std::string summary) {
  packer.name = std::move(name);
  packer.summary = std::move(summary);
  std::erase_if(packer.tensors, [](const TensorRole& tensor) { return tensor.role == kInput; });
  packer.tensors = joined(as_inputs(packer.tensors), {dequantized_tensor()});
  return packer;
}

Contract awq_dequantize_gemv() {
  Contract contract = dequantizer_for(awq_pack_gemv(), "awq.dequantize_gemv", "Expands AWQ's GEMV layout to fp16.");
  contract.generate = [](Data& data) { return gemv_tensors(data.affine_layer(awq::kBits)); };
  const auto read = [](const Problem& problem) {
    const awq::Gemv packed{problem.words("qweight"), problem.words("qzeros"), problem.floats("packed_scales")};
    return awq::unpack_gemv(packed, problem.scalars.integer("group_size"));
  };
  contract.dequantizer = {read};
  contract.own_codes = OwnCodes::kIntegers;
  contract.reference = [read](const Problem& problem) -> TensorMap {
    return {{"weight", as_f16(dequantize(read(problem)))}};
  };
  return contract;
}

Contract awq_dequantize_gemv_fast() {
  Contract contract =
      dequantizer_for(awq_pack_gemv_fast(), "awq.dequantize_gemv_fast", "Expands AWQ's GEMV-fast layout to fp16.");
  contract.tensors.back().meaning = "code * scale + qzeros, rounded once";
  contract.generate = [](Data& data) { return gemv_fast_tensors(data.affine_layer(awq::kBits)); };
  contract.reference = [](const Problem& problem) -> TensorMap {
    const awq::GemvFast packed{problem.words("qweight"), problem.floats("qzeros"), problem.floats("packed_scales")};
    return {{"weight", as_f16(awq::dequantize_gemv_fast(packed, problem.scalars.integer("group_size")))}};
  };
  return contract;
}

Contract awq_to_exllama() {
  std::vector<TensorRole> converted = gptq_tensors("4", kOutput);
  for (TensorRole& tensor : converted) tensor.name = "exllama_" + tensor.name;
  return {.name = "awq.to_exllama",
          .summary = "Reorders AWQ's GEMM layout into the GPTQ order that exllama reads.",
          .scalars = joined(grouped_scalars(), {zero_writer_scalar()}),
          .tensors = joined(awq_gemm_tensors(kInput), converted),
          .axes = joined(awq_axes(), {zero_writer_axis()}),
          .derive =
              [](Scalars& choices, const Acceptance& rules) {
                return derive_gemm(choices, rules) && is_defined_at(zero_writer_of(choices), awq::kBits);
              },
          .generate = [](Data& data) { return without_scales(generate_awq_gemm(data)); },
          .reference = [](const Problem& problem) -> TensorMap {
            const gptq::Packed packed = exllama::from_awq(awq_gemm_of(problem), zero_writer_of(problem.scalars));
            return {{"exllama_qweight", as_i32(packed.qweight)}, {"exllama_qzeros", as_i32(packed.qzeros)}};
          }};
}

}  // namespace

std::vector<Contract> awq_contracts() {
  Contract rounding = with_stage(Stage::kRoundsToCodes, awq_rtn());
  rounding.constants = {{"bits", awq::kBits}};
  return {rounding,
          with_weights_only(awq_pack_gemm(), "qweight"),
          with_weights_only(awq_pack_gemv(), "qweight"),
          with_weights_only(awq_pack_gemv_fast(), "qweight"),
          awq_dequantize_gemm(),
          awq_dequantize_gemv(),
          awq_dequantize_gemv_fast(),
          with_weights_only(awq_to_exllama(), "exllama_qweight")};
}

}  // namespace quantcheck
