#include "properties/contracts/exl3.hpp"

#include "properties/judges/exl3.hpp"
#include "properties/judges/intervals.hpp"
#include "reference/algorithm/viterbi.hpp"

namespace quantcheck {
namespace {

using exl3::kRunValues;
using exl3::kTileSide;
using exl3::kTileValues;

TensorRole trellis_tensor(Role role) {
  return {"trellis", role, kI16, {"k/16", "n/16", "bits*16"}, "a ring of bits for each tile"};
}

bool derive_tiles(Scalars& choices, const Acceptance& rules) {
  return rules.round_up(choices, "k", kTileSide) * rules.round_up(choices, "n", kTileSide) > 0;
}

TensorMap expand_inner(const Problem& /*problem*/, const ScaledMatrix& inner) {
  return {{"inner", as_f16(dequantize(inner))}};
}

TensorMap expand_rotated(const Problem& problem, const ScaledMatrix& inner) {
  const exl3::Layer layer{dequantize(inner), problem.floats("suh"), problem.floats("svh")};
  return {{"weight", as_f16(Floats(exl3::dequantize(layer).transpose()))}};
}

// The reference takes many times as long over a tile as a kernel.
void keep_last_tile(Problem& problem, TensorMap& outputs) {
  problem.inputs["values"] = as_f32<Floats>(problem.floats("values").bottomRows(1));
  outputs["states"] = as_i16<Codes>(to_matrix<int>(outputs["states"]).bottomRows(1));
  problem.scalars["tiles"] = 1;
}

Contract exl3_pack() {
  return {
      .name = "exl3.pack",
      .summary = "Writes each state's new bits into its tile's ring.",
      .scalars = joined(matrix_scalars(), {trellis_bits_scalar()}),
      .tensors =
          {{"states", kInput, kI16, {"k/16", "n/16", "256"}, "unsigned; only the lowest `bits` bits of each count"},
           trellis_tensor(kOutput)},
      .axes = joined(layout_shape_axes(), {trellis_bits_axis()}),
      .derive = derive_tiles,
      .generate = [](Data& data) -> TensorMap {
        const Tensor trellis = random_trellis(data, data.choices().integer("k"), data.choices().integer("n"));
        return {{"states", as_i16(exl3::unpack(to_matrix<int>(trellis)))
                               .reshaped({trellis.shape()[0], trellis.shape()[1], kTileValues})}};
      },
      .reference = [](const Problem& problem) -> TensorMap {
        const Shape& shape = problem.input("states").shape();
        const int bits = problem.scalars.small("bits");
        return {{"trellis",
                 as_i16(exl3::pack(problem.codes("states"), bits)).reshaped({shape[0], shape[1], bits * kTileSide})}};
      },
      .stages = {Stage::kWritesTrellis},
      .quick_cases = 32};
}

Contract exl3_reconstruct() {
  return {.name = "exl3.reconstruct",
          .summary = "Decodes the tiles to the inner matrix Q, before any rotation or scale.",
          .scalars = joined(matrix_scalars(), {trellis_bits_scalar(), codebook_scalar()}),
          .tensors = {trellis_tensor(kInput), {"inner", kOutput, kF16, {"k", "n"}, "Q"}},
          .axes = joined(layout_shape_axes(), {trellis_bits_axis(), codebook_axis()}),
          .derive = derive_tiles,
          .generate = [](Data& data) -> TensorMap {
            return {{"trellis", random_trellis(data, data.choices().integer("k"), data.choices().integer("n"))}};
          },
          .reference = [](const Problem& problem) { return expand_inner(problem, read_trellis(problem)); },
          .dequantizer = {{read_trellis, expand_inner}},
          .stages = {Stage::kReadsTrellis},
          .quick_cases = 32};
}

Contract exl3_dequantize() {
  return {.name = "exl3.dequantize",
          .summary =
              "Expands a layer to fp16, with a row for each output: Q rotated down, times suh, rotated across, "
              "times svh. Each step rounds to fp16, and rotations are fp32 butterflies from the stride 1 up.",
          .scalars = joined(matrix_scalars(), {trellis_bits_scalar(), codebook_scalar()}),
          .tensors = {trellis_tensor(kInput),
                      {"suh", kInput, kF16, {"k"}, "the inputs' scales"},
                      {"svh", kInput, kF16, {"n"}, "the outputs' scales"},
                      {"weight", kOutput, kF16, {"n", "k"}, "the result"}},
          .axes = {size_axis("k", {128, 256, 384}, {}, {kMostChannels, SizeRange::kAlways, kRunValues}),
                   size_axis("n", {128, 256, 384}, {}, {kMostColumns, SizeRange::kAlways, kRunValues}),
                   trellis_bits_axis(), codebook_axis()},
          .derive =
              [](Scalars& choices, const Acceptance& rules) {
                return rules.round_up(choices, "k", kRunValues) * rules.round_up(choices, "n", kRunValues) > 0;
              },
          .generate = [](Data& data) -> TensorMap {
            const Index k = data.choices().integer("k");
            const Index n = data.choices().integer("n");
            return {{"trellis", random_trellis(data, k, n)},
                    {"suh", as_f16(signed_scales(data, k, false)).reshaped({k})},
                    {"svh", as_f16(signed_scales(data, n, false)).reshaped({n})}};
          },
          .reference = [](const Problem& problem) { return expand_rotated(problem, read_trellis(problem)); },
          .dequantizer = {{read_trellis, expand_rotated}},
          .stages = {Stage::kReadsTrellis, Stage::kScalesRotations},
          .quick_cases = 24};
}

// An edge that large-batch kernels have got wrong: a few rows past 8192.
constexpr Index kManyRuns = 8193;

Contract exl3_hadamard() {
  return {
      .name = "exl3.hadamard",
      .summary = "Multiplies by the scales, rounds to fp16, and rotates each run of 128 values in fp32.",
      .scalars = {rows_scalar("rows"), {"k", "channels, a multiple of 128"}},
      .tensors = {{"x", kInput, kF16, {"m", "k"}, "activations"},
                  {"scales", kInput, kF16, {"k"}, "suh"},
                  {"y", kOutput, kF16, {"m", "k"}, "the result"}},
      .axes = {size_axis("m", {1, 2, 7, 16, 33}, {kManyRuns}, {kMostTokens, SizeRange::kAlways}),
               size_axis("k", {128, 256, 640}, {}, {kMostChannels, SizeRange::kAlways, kRunValues})},
      .derive = [](Scalars& choices, const Acceptance& rules) { return rules.round_up(choices, "k", kRunValues) > 0; },
      .generate = [](Data& data) -> TensorMap {
        const Index channels = data.choices().integer("k");
        return {{"x", as_f16(dense_rows(data, data.choices().integer("m")))},
                {"scales", as_f16(signed_scales(data, channels, false)).reshaped({channels})}};
      },
      .reference = [](const Problem& problem) -> TensorMap {
        return {{"y", as_f16(exl3::rotate_input(problem.floats("x"), problem.floats("scales")))}};
      },
      .judge =
          [](const Problem& problem, const TensorMap& outputs) {
            const Intervals scaled =
                Intervals::exactly(problem.doubles("x")).times(problem.floats("scales")).rounded(kHalfFormat);
            return judge_within("y", to_matrix<double>(tensor_named(outputs, "y")),
                                scaled.rotated(Intervals::Butterflies::kBeforeConstant).rounded(kHalfFormat));
          },
      .has_fresh_inputs = true,
      .judged_by = "the worst-case error of fp32 butterflies, and one rounding to fp16",
      .quick_cases = 16};
}

Contract exl3_encode() {
  return {
      .name = "exl3.encode",
      .summary = "Finds for each tile a ring of states whose values lie close to the tile's.",
      .scalars = {{"tiles", "how many"}, {"k", "the values of a tile: 256"}, trellis_bits_scalar(), codebook_scalar()},
      .tensors = {{"values", kInput, kF32, {"tiles", "k"}, "finite, in the order of the states; first rounded to fp16"},
                  {"states", kOutput, kI16, {"tiles", "k"}, "unsigned"}},
      .axes = {{"tiles", {1}, Axis::kSize, {3}},
               trellis_bits_axis(),
               codebook_axis(),
               {"spread", {1.0, 0.75}, Axis::kChoice, {0.1, 2.0}}},
      .derive = [](Scalars& choices, const Acceptance&) { return choices.insert_or_assign("k", kTileValues).second; },
      .generate = [](Data& data) -> TensorMap {
        Floats values = dense_rows(data, data.choices().integer("tiles"));
        if (data.is_real()) values = exl3::rotate_rows(values).rowwise().normalized() * kTileSide;
        return {{"values", as_f32(Floats(values * static_cast<float>(data.choices().real("spread"))))}};
      },
      .reference = [](const Problem& problem) -> TensorMap {
        return {{"states", as_i16(exl3::encode_tiles(problem.floats("values"), problem.scalars.small("bits"),
                                                     codebook_of(problem)))}};
      },
      .judge =
          [](const Problem& problem, const TensorMap& outputs) {
            judge_encoding(problem.floats("values"), to_matrix<int>(tensor_named(outputs, "states")),
                           problem.scalars.small("bits"), codebook_of(problem));
            return Certainty();
          },
      .keep_sample = keep_last_tile,
      .has_fresh_inputs = true,
      .judged_by = "a valid ring, and its error against the reference's",
      .quick_cases = 8};
}

}  // namespace

ScalarRole trellis_bits_scalar() { return {"bits", "1 to 8"}; }
ScalarRole codebook_scalar() { return {"codebook", "3inst, mcg or mul1"}; }
Axis trellis_bits_axis() { return {"bits", {4, 1, 2, 3, 5, 6, 7, 8}}; }
Axis codebook_axis() { return {"codebook", {"mul1", "3inst", "mcg"}}; }
exl3::Codebook codebook_of(const Problem& problem) { return exl3::parse_codebook(problem.scalars.text("codebook")); }

Tensor random_trellis(Data& data, Index rows, Index columns) {
  Tensor trellis(
      {kI16, {rows / exl3::kTileSide, columns / exl3::kTileSide, data.choices().integer("bits") * exl3::kTileSide}});
  for (Index i = 0; i < trellis.size(); ++i) trellis.set(i, data.random.below(exl3::kStates));
  return trellis;
}

Floats signed_scales(Data& data, Index count, bool powers_of_two) {
  return tabulate<float>(1, count, [&](Index, Index) {
    const double power = data.random.sign() * std::ldexp(1.0, -data.random.below(4));
    return round_to_half(static_cast<float>(powers_of_two ? power : power * (1 + data.random.uniform())));
  });
}

Floats dense_rows(Data& data, Index rows) {
  if (data.is_real()) return data.activations(rows);
  return tabulate<float>(rows, data.choices().integer("k"), [&](Index, Index) { return data.random.normal(); });
}

ScaledMatrix read_trellis(const Problem& problem) {
  return decode_trellis(problem.input("trellis"), codebook_of(problem));
}

std::vector<Contract> exl3_contracts() {
  return {exl3_pack(),   exl3_reconstruct(), with_independent_rows(exl3_hadamard(), "x"),
          exl3_encode(), exl3_product(),     exl3_dequantize()};
}

}  // namespace quantcheck
