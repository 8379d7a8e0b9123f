#include "properties/contracts/common.hpp"

#include <numeric>

#include "properties/spoiled_rows.hpp"

namespace quantcheck {

std::vector<TensorRole> as_inputs(std::vector<TensorRole> tensors) {
  for (TensorRole& tensor : tensors) tensor.role = kInput;
  return tensors;
}

std::vector<TensorRole> stored_tensors(const StoredLayer& layer, Role role) {
  std::vector<TensorRole> tensors;
  for (const TensorForm& form : layer.format->tensors(layer))
    tensors.push_back(holding(form.content, {form.name, role, form.dtype, form.shape, form.meaning}));
  return tensors;
}

TensorRole holding(Content content, TensorRole tensor) {
  tensor.content = content;
  return tensor;
}

TensorRole status_tensor() {
  return {"status", kOutput, kI32, {"1"}, "a qc_data_status; unless it is 0, the other outputs may hold anything"};
}
TensorRole codes_tensor(Role role) { return {"codes", role, kU8, {"k", "n"}, "one code for each weight"}; }
TensorRole zeros_tensor(Role role) { return {"zeros", role, kU8, {"groups", "n"}, "true zero points"}; }
TensorRole half_scales_tensor(Role role) {
  return {"scales", role, kF16, {"groups", "n"}, "the step between two codes"};
}
TensorRole dequantized_tensor() {
  return {"weight", kOutput, kF16, {"k", "n"}, "scale * (code - zero point), rounded once"};
}
TensorRole perm_tensor(Role role) {
  return {.name = "perm",
          .role = role,
          .dtype = kI32,
          .shape = {"k"},
          .meaning = "sorted row i is input channel perm[i]",
          .content = Content::kPermutation};
}
TensorRole g_idx_tensor(Role role) { return {"g_idx", role, kI32, {"k"}, "the group of each row"}; }
TensorRole factor_tensor(Role role) {
  return {"factor", role, kF32, {"k", "k"}, "upper triangular U; U^T U is the inverse of the sorted, damped Hessian"};
}

std::vector<TensorRole> gptq_tensors(const std::string& bits, Role role) {
  std::vector<TensorRole> tensors = stored_tensors({.format = &gptq_format()}, role);
  std::erase_if(tensors, [](const TensorRole& tensor) { return tensor.content == Content::kValues; });
  for (TensorRole& tensor : tensors) {
    for (std::string& extent : tensor.shape) {
      constexpr std::string_view kWidth = "bits";
      if (const std::size_t at = extent.find(kWidth); at != std::string::npos) extent.replace(at, kWidth.size(), bits);
    }
  }
  return tensors;
}

std::vector<TensorRole> awq_gemm_tensors(Role role) {
  std::vector<TensorRole> tensors = stored_tensors({.format = &awq_format()}, role);
  std::erase_if(tensors, [](const TensorRole& tensor) { return tensor.content == Content::kValues; });
  return tensors;
}

std::vector<ScalarRole> matrix_scalars() {
  return {{"k", "input channels: the rows of the weights"}, {"n", "output channels: the columns"}};
}

std::vector<ScalarRole> grouped_scalars() {
  return joined(matrix_scalars(),
                {{"group_size", "rows that share a scale; -1, where the format has it, for all", Purpose::kGroupSize},
                 {"groups", "their number", Purpose::kGroupCount}});
}

ScalarRole rows_scalar(std::string meaning) { return {"m", std::move(meaning), Purpose::kRows}; }

ScalarRole zero_writer_scalar() {
  return {"zero_writer", "how zero points are stored: v2, field, borrow, smear or legacy_3bit"};
}
ScalarRole zero_reader_scalar() {
  return {"zero_reader", "how zero points are read: v2, plain, wrap, carry or wrap_16"};
}

Axis size_axis(std::string name, std::vector<Scalar> values, std::vector<Scalar> deep_values, SizeRange range) {
  return {.name = std::move(name),
          .values = std::move(values),
          .kind = Axis::kSize,
          .deep_values = std::move(deep_values),
          .range = std::move(range)};
}

SizeRange hessian_range() {
  constexpr Index kMostGenerated = 384;
  return {kMostChannels, SizeRange::kOnlyForAddresses, kColumnUnit, kMostGenerated};
}

void couple_columns(Contract& contract) {
  constexpr Index kMostGenerated = 2048;
  SizeRange& range = std::ranges::find(contract.axes, "n", &Axis::name)->range;
  range.repeats = SizeRange::kOnlyForAddresses;
  range.most_generated = kMostGenerated;
}

Contract with_stage(Stage stage, Contract contract) {
  contract.stages.insert(stage);
  return contract;
}

Variation symmetric_variation() {
  constexpr int kCases = 6;
  return {"symmetric layers", {{kSymmetricLayer, 1}}, kCases};
}

Contract with_independent_rows(Contract contract, std::string activations) {
  constexpr int kCases = 4;
  contract.variations.push_back({"rows of NaN", {{kSpoiledRows, "nan"}}, kCases});
  contract.variations.push_back({"rows of infinity", {{kSpoiledRows, "infinity"}}, kCases});
  contract.activations = std::move(activations);
  return contract;
}

void keep_few_rows(Problem& problem, TensorMap& outputs,
                   const std::function<void(Problem&, const Indices&)>& keep_rows) {
  constexpr Index kKeptRows = 8;
  const Index rows = problem.scalars.integer("m");
  if (rows <= kKeptRows) return;
  Indices few(kKeptRows);
  for (Index i = 0; i < kKeptRows; ++i) few[i] = static_cast<int>(i * (rows - 1) / (kKeptRows - 1));
  outputs["y"] = pick_rows(outputs["y"], few);
  keep_rows(problem, few);
}

Tensor pick_rows(const Tensor& tensor, const Indices& rows) {
  const Index row_bytes = tensor.shape().back() * dtype_size(tensor.dtype());
  Tensor picked({tensor.dtype(), {std::ssize(rows), tensor.shape().back()}});
  for (Index i = 0; i < std::ssize(rows); ++i)
    std::ranges::copy(tensor.bytes().subspan(rows[i] * row_bytes, row_bytes), &picked.bytes()[i * row_bytes]);
  return picked;
}

std::vector<Axis> layout_shape_axes() {
  return {size_axis("k", {1, 40, 96, 128, 224, 320}, {1056, 4096}, {kMostChannels}),
          size_axis("n", {1, 20, 44, 100, 128, 264}, {520, 1032}, {kMostColumns, SizeRange::kAlways, kColumnUnit})};
}

std::vector<Axis> quantizer_shape_axes() {
  return {size_axis("k", {1, 32, 40, 72, 97, 160}, {256, 520}, {kMostChannels}),
          size_axis("n", {1, 4, 31, 44, 64, 133}, {260}, {kMostColumns, SizeRange::kAlways, kColumnUnit})};
}

Axis group_size_axis(bool allows_no_groups) {
  Axis axis{"group_size", {32, 16, 64, 128, 20, 256}, Axis::kSize};
  if (allows_no_groups) axis.values.emplace_back(kNoGroups);
  return axis;
}

Axis zero_writer_axis() { return {"zero_writer", {"v2", "field", "borrow", "smear", "legacy_3bit"}}; }
Axis zero_reader_axis() { return {"zero_reader", {"v2", "plain", "wrap", "carry", "wrap_16"}}; }

ZeroWriter zero_writer_of(const Scalars& scalars) { return parse_zero_writer(scalars.text("zero_writer")); }
ZeroReader zero_reader_of(const Scalars& scalars) { return parse_zero_reader(scalars.text("zero_reader")); }

bool derive_as_chosen(Scalars& /*choices*/, const Acceptance& /*rules*/) { return true; }

bool derive_groups(Scalars& choices, const Acceptance& rules, Index row_multiple, Index column_multiple) {
  rules.round_up(choices, "n", column_multiple);
  choices["groups"] = group_count(rules.round_up(choices, "k", row_multiple), choices.integer("group_size"));
  return true;
}

bool derive_whole_groups(Scalars& choices, const Acceptance& rules, Index row_multiple, Index column_multiple) {
  return derive_groups(choices, rules, std::lcm(row_multiple, choices.integer("group_size")), column_multiple);
}

ScaledMatrix layer_of(const Problem& problem, int bits) {
  const Codes zeros = problem.codes("zeros");
  return {bits, problem.codes("codes"), zeros,
          problem.inputs.contains("scales") ? problem.floats("scales") : Floats::Ones(zeros.rows(), zeros.cols()),
          consecutive_groups(problem.scalars.integer("k"), problem.scalars.integer("group_size"))};
}

ScaledMatrix in_channel_order(ScaledMatrix layer, const Indices& perm) {
  layer.codes = scatter_rows(layer.codes, perm);
  const Indices sorted_groups = layer.g_idx;
  for (std::size_t i = 0; i < perm.size(); ++i) layer.g_idx[perm[i]] = sorted_groups[i];
  return layer;
}

TensorMap tensors_of(const awq::Gemm& packed) {
  return {{"qweight", as_i32(packed.qweight)}, {"qzeros", as_i32(packed.qzeros)}, {"scales", as_f16(packed.scales)}};
}

awq::Gemm awq_gemm_of(const Problem& problem) {
  awq::require_whole_groups(problem.scalars.integer("k"), problem.scalars.integer("group_size"));
  const Index groups = problem.scalars.integer("k") / problem.scalars.integer("group_size");
  return {problem.words("qweight"), problem.words("qzeros"),
          problem.inputs.contains("scales") ? problem.floats("scales")
                                            : Floats::Ones(groups, problem.scalars.integer("n"))};
}

ScaledMatrix unpack_awq_gemm(const Problem& problem) { return awq::unpack_gemm(awq_gemm_of(problem)); }

TensorMap generate_awq_gemm(Data& data) { return tensors_of(awq::pack_gemm(data.affine_layer(awq::kBits))); }

}  // namespace quantcheck
