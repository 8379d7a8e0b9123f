#include "properties/judges/exl3.hpp"

#include <bit>

#include "properties/contracts/common.hpp"
#include "reference/algorithm/viterbi.hpp"

namespace quantcheck {
namespace {

using exl3::kRunValues;
using exl3::kTileSide;
using exl3::kTileValues;

ScalarRole trellis_bits_scalar() { return {"bits", "1 to 8"}; }
ScalarRole codebook_scalar() { return {"codebook", "3inst, mcg or mul1"}; }
Axis trellis_bits_axis() { return {"bits", {4, 1, 2, 3, 5, 6, 7, 8}}; }
Axis codebook_axis() { return {"codebook", {"mul1", "3inst", "mcg"}}; }
exl3::Codebook codebook_of(const Problem& problem) { return exl3::parse_codebook(problem.scalars.text("codebook")); }

TensorRole trellis_tensor(Role role, const std::string& prefix = "") {
  return {"trellis", role, kI16, {prefix + "k/16", prefix + "n/16", "bits*16"}, "a ring of bits for each tile"};
}

bool derive_tiles(Scalars& choices, const Acceptance& rules) {
  return rules.round_up(choices, "k", kTileSide) * rules.round_up(choices, "n", kTileSide) > 0;
}

// Every bit string is valid.
Tensor random_trellis(Data& data, Index rows, Index columns) {
  Tensor trellis({kI16, {rows / kTileSide, columns / kTileSide, data.choices().integer("bits") * kTileSide}});
  for (Index i = 0; i < trellis.size(); ++i) trellis.set(i, data.random.below(exl3::kStates));
  return trellis;
}

Floats inner_of(const Problem& problem) {
  return exl3::from_tiles(exl3::decode(exl3::unpack(problem.codes("trellis")), codebook_of(problem)),
                          problem.input("trellis").shape()[1] * kTileSide);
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
          .reference = [](const Problem& problem) -> TensorMap { return {{"inner", as_f16(inner_of(problem))}}; },
          .quick_cases = 32};
}

// Of both signs, from 1/8 to 2.
Floats signed_scales(Data& data, Index count, bool powers_of_two) {
  return tabulate<float>(1, count, [&](Index, Index) {
    const double power = data.random.sign() * std::ldexp(1.0, -data.random.below(4));
    return round_to_half(static_cast<float>(powers_of_two ? power : power * (1 + data.random.uniform())));
  });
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
          .reference = [](const Problem& problem) -> TensorMap {
            const exl3::Layer layer{inner_of(problem), problem.floats("suh"), problem.floats("svh")};
            return {{"weight", as_f16(Floats(exl3::dequantize(layer).transpose()))}};
          },
          .quick_cases = 24};
}

Floats dense_rows(Data& data, Index rows) {
  if (data.is_real()) return data.activations(rows);
  return tabulate<float>(rows, data.choices().integer("k"), [&](Index, Index) { return data.random.normal(); });
}

// An edge that large-batch kernels have got wrong: a few rows past 8192.
constexpr Index kManyRuns = 8193;

Contract exl3_hadamard() {
  return {
      .name = "exl3.hadamard",
      .summary = "Multiplies by the scales, rounds to fp16, and rotates each run of 128 values in fp32.",
      .scalars = {{"m", "rows"}, {"k", "channels, a multiple of 128"}},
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
            const Doubles scaled = problem.doubles("x") * problem.doubles("scales").row(0).asDiagonal();
            return judge_within("y", to_matrix<double>(tensor_named(outputs, "y")),
                                Intervals::exactly(scaled).rounded(kHalfFormat).rotated().rounded(kHalfFormat));
          },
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
      .judged_by = "a valid ring, and its error against the reference's",
      .quick_cases = 8};
}

// With the padding: x and the bias get zeros.
struct TrellisProblem {
  explicit TrellisProblem(const Problem& problem)
      : layer{inner_of(problem), problem.floats("suh"), problem.floats("svh")},
        x(Floats::Zero(problem.scalars.integer("m"), layer.inner.rows())),
        bias(Floats::Zero(1, layer.inner.cols())),
        columns(problem.scalars.integer("n")),
        half_output(problem.scalars.text("dtype") == "f16") {
    require(exl3::padded(problem.scalars.integer("k")) == x.cols() && exl3::padded(columns) == bias.cols(),
            "padded_k and padded_n do not fit k and n");
    require(problem.scalars.text("dtype") != "bf16", "dtype must be f16 or f32");
    x.leftCols(problem.scalars.integer("k")) = problem.floats("x");
    if (problem.scalars.flag("has_bias")) bias.leftCols(columns) = problem.floats("bias");
  }

  exl3::Layer layer;
  Floats x;
  Floats bias;
  Index columns;
  bool half_output;
};

// The probe "one_hot" is a row of the rotation over suh, so that it rotates to one channel, and y shows one row of Q.
// With rows "needed", every channel of a small layer gets its turn.
TensorMap generate_trellis_product(Data& data) {
  const Scalars& choices = data.choices();
  const Index rows = choices.integer("padded_k");
  const Index columns = choices.integer("padded_n");
  const bool one_hot = choices.text("probe") == "one_hot";
  const Floats suh = signed_scales(data, rows, one_hot);
  TensorMap inputs{{"trellis", random_trellis(data, rows, columns)},
                   {"suh", as_f16(suh).reshaped({rows})},
                   {"svh", as_f16(signed_scales(data, columns, false)).reshaped({columns})}};
  if (choices.flag("has_bias"))
    inputs["bias"] = as_f16(signed_scales(data, choices.integer("n"), false)).reshaped({choices.integer("n")});
  const Indices channels = data.random.permutation(rows);
  const auto probe = [&](Index row, Index k) {
    const Index channel = channels[row % rows];
    const int sign = std::popcount(static_cast<std::uint64_t>(channel & k) % kRunValues) % 2 == 0 ? 1 : -1;
    return channel / kRunValues == k / kRunValues ? static_cast<float>(sign) / suh(k) / kTileSide : 0;
  };
  inputs["x"] = as_f16(one_hot ? tabulate<float>(choices.integer("m"), choices.integer("k"), probe)
                               : dense_rows(data, choices.integer("m")));
  return inputs;
}

bool derive_trellis_product(Scalars& choices, const Acceptance& rules) {
  constexpr Index kMostCovered = 512;
  choices["padded_k"] = exl3::padded(choices.integer("k"));
  choices["padded_n"] = exl3::padded(choices.integer("n"));
  const bool covers = choices.text("rows") == "needed" && choices.text("probe") == "one_hot" &&
                      choices.integer("padded_k") <= kMostCovered &&
                      !rules.broken_rule({{"m", choices.at("padded_k")}});
  if (covers) choices["m"] = choices.at("padded_k");
  return true;
}

// The wrong weight lies where the first row of x is largest after its rotation.
std::vector<Decoy> trellis_decoys(const Problem& problem, Random& random) {
  const TrellisProblem right(problem);
  const auto outputs_of = [&](const exl3::Layer& layer) -> TensorMap {
    const Floats y = forward(layer, right.x, right.bias, right.half_output).leftCols(right.columns);
    return {{"y", to_tensor(right.half_output ? kF16 : kF32, y)}};
  };
  Index channel = 0;
  exl3::rotate_input(right.x.topRows(1), right.layer.input_scales).row(0).cwiseAbs().maxCoeff(&channel);
  const Index column = random.below(right.columns);
  exl3::Layer wrong_weight = right.layer;
  wrong_weight.inner(channel, column) += 1;
  exl3::Layer wrong_scale = right.layer;
  wrong_scale.output_scales(0, column) = right.layer.output_scales(0, column ^ 1);
  return {{"one wrong code", outputs_of(wrong_weight)}, {"a neighbour's scale", outputs_of(wrong_scale)}};
}

Contract exl3_matmul() {
  return {.name = "exl3.matmul",
          .summary = "y = (((x * suh) A) Q A) * svh + bias, with A the rotation. x is padded with zeros, and y is cut.",
          .scalars = joined(matrix_scalars(), {{"padded_k", "k, rounded up to a multiple of 128"},
                                               {"padded_n", "likewise"},
                                               trellis_bits_scalar(),
                                               codebook_scalar(),
                                               {"m", "rows of x and y, from 0"},
                                               {"has_bias", "if 0, there is no bias"},
                                               {"dtype", "of y: f16 or f32"}}),
          .tensors = {trellis_tensor(kInput, "padded_"),
                      {"suh", kInput, kF16, {"padded_k"}, "a signed scale for each input"},
                      {"svh", kInput, kF16, {"padded_n"}, "and for each output"},
                      {"x", kInput, kF16, {"m", "k"}, "activations"},
                      {"bias", kInput, kF16, {"n"}, "not rotated", "has_bias"},
                      {"y", kOutput, kF16, {"m", "n"}, "the result", "", "dtype"}},
          .axes = {size_axis("m", {1, 0, 2, 16, 17, 33, 70}, {}, {kMostRows, SizeRange::kAlways}),
                   size_axis("k", {128, 100, 256, 384, 1152}, {4096}, {kMostChannels}),
                   size_axis("n", {128, 75, 256}, {640}, {kMostColumns, SizeRange::kAlways, kRunValues}),
                   trellis_bits_axis(),
                   codebook_axis(),
                   {"has_bias", {0, 1}},
                   {"dtype", {"f16", "f32"}},
                   {"probe", {"one_hot", "dense"}},
                   {"rows", {"given", "needed"}},
                   {"arithmetic", {""}}},
          .derive = derive_trellis_product,
          .generate = generate_trellis_product,
          .notes = {"arithmetic"},
          .reference = [](const Problem& problem) -> TensorMap {
            const TrellisProblem own(problem);
            const TrellisArithmetic declared(problem.notes.text("arithmetic"));
            // The middle of an interval of fp16 values rounds into it.
            const Doubles y =
                trellis_product(own.layer, own.x.cast<double>(), own.bias.cast<double>(), declared, own.half_output)
                    .middles;
            const bool is_upstreams =
                declared.rounds_input && (!own.half_output || (declared.rounds_sums && declared.rounds_stepwise));
            return {{"y", to_tensor<float>(own.half_output ? kF16 : kF32,
                                           (is_upstreams ? forward(own.layer, own.x, own.bias, own.half_output)
                                                         : Floats(y.cast<float>()))
                                               .leftCols(own.columns))}};
          },
          .judge =
              [](const Problem& problem, const TensorMap& outputs) {
                const TrellisProblem own(problem);
                return judge_within(
                    "y", to_matrix<double>(tensor_named(outputs, "y")),
                    trellis_product(own.layer, own.x.cast<double>(), own.bias.cast<double>(),
                                    TrellisArithmetic(problem.notes.text("arithmetic")), own.half_output));
              },
          .has_layer = true,
          .large_choices = {{{"probe", "one_hot"}}},
          .decoys = trellis_decoys,
          .judged_by = "intervals that follow its declared roundings through each step",
          .quick_cases = 48};
}

}  // namespace

std::vector<Contract> exl3_contracts() {
  return {exl3_pack(),
          exl3_reconstruct(),
          with_independent_rows(exl3_hadamard(), "x"),
          exl3_encode(),
          with_independent_rows(exl3_matmul(), "x"),
          exl3_dequantize()};
}

}  // namespace quantcheck
