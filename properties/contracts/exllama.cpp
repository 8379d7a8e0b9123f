#include "properties/contracts/exllama.hpp"

#include "properties/contracts/weights_only.hpp"

namespace quantcheck {
namespace {

TensorRole exllama_qweight(std::string name, Role role, std::string meaning) {
  return {std::move(name), role, kI32, {"k/8", "n"}, std::move(meaning)};
}
std::vector<Axis> exllama_axes() { return joined(layout_shape_axes(), {group_size_axis(false), act_order_axis()}); }
bool derive_exllama(Scalars& choices, const Acceptance& rules) {
  return derive_groups(choices, rules, kWordBits, kWordBits);
}
gptq::Packed generate_exllama_layer(Data& data) {
  return gptq::pack(data.affine_layer(exllama::kBits), ZeroWriter::kV2);
}

exllama::Version version_of(const Scalars& scalars) {
  require(scalars.integer("version") == 1 || scalars.integer("version") == 2, "exllama's version is 1 or 2, not {}",
          scalars.integer("version"));
  return static_cast<exllama::Version>(scalars.integer("version"));
}

Contract exllama_sort() {
  return {.name = "exllama.sort",
          .summary = "exllama's load-time sort of a 4-bit layer's rows by group; rows of one group keep their order.",
          .scalars = grouped_scalars(),
          .tensors = {exllama_qweight("qweight", kInput, "GPTQ's packing"), g_idx_tensor(kInput), perm_tensor(kOutput),
                      holding(Content::kPermutation,
                              {"given_perm", kInput, kI32, {"k"}, "what perm would be", kWeightsOnly}),
                      exllama_qweight("sorted_qweight", kOutput, "the sorted rows, packed alike")},
          .axes = exllama_axes(),
          .derive = derive_exllama,
          .generate = [](Data& data) -> TensorMap {
            const gptq::Packed packed = generate_exllama_layer(data);
            TensorMap inputs{{"qweight", as_i32(packed.qweight)}, {"g_idx", as_i32(packed.g_idx)}};
            if (is_weights_only(data.choices())) inputs["given_perm"] = as_i32(exllama::order_by_group(packed.g_idx));
            return inputs;
          },
          .reference = [](const Problem& problem) -> TensorMap {
            const Indices g_idx = problem.indices("g_idx");
            require(std::ranges::min(g_idx) >= 0 && std::ranges::max(g_idx) < problem.scalars.integer("groups"),
                    "g_idx names a group that does not exist");
            const Indices perm = exllama::order_by_group(g_idx);
            return {{"perm", as_i32(perm)},
                    {"sorted_qweight", as_i32(exllama::sort_rows(problem.words("qweight"), perm))}};
          }};
}

Contract exllama_shuffle() {
  return {
      .name = "exllama.shuffle",
      .summary = "exllama v2's load-time shuffle of the nibbles in each word.",
      .scalars = matrix_scalars(),
      .tensors = {exllama_qweight("qweight", kInOut, "GPTQ's packing before, interleaved after")},
      .axes = joined(layout_shape_axes(), {{"group_size", {kNoGroups}}}),
      .derive = derive_exllama,
      .generate = [](Data& data) -> TensorMap { return {{"qweight", as_i32(generate_exllama_layer(data).qweight)}}; },
      .reference = [](const Problem& problem) -> TensorMap {
        return {{"qweight", as_i32(exllama::shuffle(problem.words("qweight")))}};
      }};
}

ScaledMatrix in_order_of_output(const Problem& problem) {
  const exllama::Loaded loaded = exllama_loaded_of(problem);
  const ScaledMatrix sorted = exllama::unpack_sorted(loaded, zero_reader_of(problem.scalars));
  return version_of(problem.scalars) == exllama::Version::kV1 ? sorted : in_channel_order(sorted, loaded.perm);
}

Contract exllama_dequantize() {
  return {
      .name = "exllama.dequantize",
      .summary = "Expands a layer as exllama holds it after loading: v1 to sorted rows, v2 to the original order.",
      .scalars = exllama_loaded_scalars(),
      .tensors = joined(exllama_loaded_tensors(), {dequantized_tensor()}),
      .axes = exllama_loaded_axes(),
      .derive = derive_exllama_readable,
      .generate = [](Data& data) { return exllama_tensors_of(data.affine_layer(exllama::kBits), data.choices()); },
      .reference = [](const Problem& problem) -> TensorMap {
        return {{"weight", as_f16(exllama::dequantize(exllama_loaded_of(problem), zero_reader_of(problem.scalars)))}};
      },
      .dequantizer = {{in_order_of_output}},
      .own_codes = OwnCodes::kIntegers};
}

}  // namespace

std::vector<ScalarRole> exllama_loaded_scalars() {
  return joined(grouped_scalars(), {{"version", "1: the rows are sorted; 2: also shuffled"}, zero_reader_scalar()});
}
std::vector<TensorRole> exllama_loaded_tensors() {
  return joined(gptq_tensors("4", kInput), {half_scales_tensor(kInput), perm_tensor(kInput)});
}
std::vector<Axis> exllama_loaded_axes() { return joined(exllama_axes(), {{"version", {1, 2}}, zero_reader_axis()}); }

bool derive_exllama_readable(Scalars& choices, const Acceptance& rules) {
  const exllama::Version version = version_of(choices);
  (version == exllama::Version::kV1 ? derive_whole_groups : derive_groups)(choices, rules, kWordBits, kWordBits);
  try {
    return exllama::deduced_group_size(version, choices.integer("k"), choices.integer("groups")) ==
           choices.integer("group_size");
  } catch (const InputError&) {
    return false;
  }
}

TensorMap exllama_tensors_of(const ScaledMatrix& layer, const Scalars& choices) {
  const exllama::Loaded loaded = exllama::load(gptq::pack(layer, ZeroWriter::kV2), version_of(choices));
  return {{"qweight", as_i32(loaded.qweight)},
          {"qzeros", as_i32(loaded.qzeros)},
          {"scales", as_f16(loaded.scales)},
          {"perm", as_i32(loaded.perm)}};
}

exllama::Loaded exllama_loaded_of(const Problem& problem) {
  return {version_of(problem.scalars), problem.words("qweight"), problem.words("qzeros"), problem.floats("scales"),
          problem.indices("perm")};
}

std::vector<Contract> exllama_contracts() {
  return {with_weights_only(exllama_sort(), "sorted_qweight"), exllama_shuffle(), exllama_dequantize()};
}

}  // namespace quantcheck
