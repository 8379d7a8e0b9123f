// A product and a dequantizer for each format in the registry that is only codes and block scales.
#include "properties/contracts/common.hpp"
#include "properties/products/contract.hpp"
#include "reference/formats/block_format.hpp"

namespace quantcheck {
namespace {

std::vector<ScalarRole> block_scalars(const BlockScheme& scheme) {
  return joined(matrix_scalars(),
                {{"group_size", fmt::format("rows that share a scale: {}", scheme.group_size), Purpose::kGroupSize},
                 {"groups", "their number", Purpose::kGroupCount},
                 {"bits", std::to_string(scheme.bits)}});
}

std::vector<Axis> block_axes(const BlockScheme& scheme) {
  return {{"bits", {scheme.bits}}, {"group_size", {scheme.group_size}}};
}

bool derive_blocks(Scalars& choices, const Acceptance& rules) { return derive_whole_groups(choices, rules, 1, 1); }

// With every code that has a finite value, and scales of both signs from subnormal to the largest.
ScaledMatrix draw_blocks(const BlockFormat& format, Data& data) {
  const BlockScheme& scheme = format.scheme;
  if (data.is_real()) return format.round_to_nearest(data.weights(scheme.bits));
  const Index columns = data.choices().integer("n");
  Codes codes = data.codes(data.choices().integer("k"), columns, scheme.bits);
  for (int& code : std::span(codes.data(), codes.size())) {
    while (!std::isfinite(scheme.element.value(code))) code = data.random.below(top_code(scheme.bits) + 1);
  }
  Floats scales =
      tabulate<float>(data.choices().integer("groups"), columns, [&](Index, Index) { return data.scale(); });
  if (scheme.scale_type == kF32) data.widen(scales);
  return format.matrix_of(std::move(codes), std::move(scales));
}

TensorMap store_blocks(const BlockFormat& format, const ScaledMatrix& matrix) {
  return format.encode(format.layer_of(matrix.codes.rows(), matrix.codes.cols()), matrix);
}

ScaledMatrix read_blocks(const BlockFormat& format, const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  const StoredLayer layer = format.layer_of(scalars.integer("k"), scalars.integer("n"));
  require(scalars.integer("bits") == layer.bits && scalars.integer("group_size") == layer.group_size,
          "{} has {} bits, in groups of {}", format.name, layer.bits, layer.group_size);
  return format.decode(layer, problem.inputs);
}

Contract block_product(const BlockFormat& format) {
  const BlockScheme& scheme = format.scheme;
  std::vector<std::string> matrices(scheme.tensors.size());
  std::ranges::transform(scheme.tensors, matrices.begin(), &TensorForm::name);
  return make_product_contract({.name = format.product_contract(),
                                .weights = scheme.summary,
                                .scalars = block_scalars(scheme),
                                .tensors = stored_tensors({.format = &format}, kInput),
                                .matrices = matrices,
                                .axes = block_axes(scheme),
                                .element = scheme.element,
                                .has_zero_points = false,
                                .own_codes = OwnCodes::kNone,
                                .derive = derive_blocks,
                                .generate =
                                    [&format](Data& data, const Probe& probe) {
                                      ScaledMatrix matrix = draw_blocks(format, data);
                                      probe.choose_scales(data, matrix.scales);
                                      return store_blocks(format, matrix);
                                    },
                                .read = [&format](const Problem& problem) { return read_blocks(format, problem); }});
}

TensorMap expand_blocks(const Problem& problem, const ScaledMatrix& matrix) {
  const DType dtype = float_dtype(problem.scalars.text("dtype"));
  return {{"weight", to_tensor(dtype, Floats(dequantize(matrix, format_of(dtype)).transpose()))}};
}

Contract block_dequantizer(const BlockFormat& format) {
  const BlockScheme& scheme = format.scheme;
  const auto read = [&format](const Problem& problem) { return read_blocks(format, problem); };
  return {.name = format.dequantizer_contract(),
          .summary = fmt::format("Expands {}, with a row for each output.", scheme.summary),
          .scalars = joined(block_scalars(scheme), {{"dtype", "of the result: f16 or bf16"}}),
          .tensors = joined(stored_tensors({.format = &format}, kInput),
                            {{"weight",
                              kOutput,
                              kF16,
                              {"n", "k"},
                              "the code's value times its scale in fp32, then rounded",
                              "",
                              "dtype"}}),
          .axes = joined(joined(layout_shape_axes(), block_axes(scheme)), {{"dtype", {"f16", "bf16"}}}),
          .derive = derive_blocks,
          .generate = [&format](Data& data) { return store_blocks(format, draw_blocks(format, data)); },
          .reference = [read](const Problem& problem) { return expand_blocks(problem, read(problem)); },
          .dequantizer = {{read, expand_blocks}},
          .quick_cases = 32};
}

}  // namespace

std::vector<Contract> block_format_contracts() {
  std::vector<Contract> contracts;
  for (const WeightFormat* format : weight_formats()) {
    const BlockFormat* blocks = format->as_block_format();
    if (blocks != nullptr) contracts = joined(contracts, {block_product(*blocks), block_dequantizer(*blocks)});
  }
  return contracts;
}

}  // namespace quantcheck
