// EXL3's product: the common one, between two rotations.
#include <bit>

#include "properties/contracts/exl3.hpp"
#include "properties/products/arithmetic_keys.hpp"
#include "properties/products/contract.hpp"
#include "properties/products/strides.hpp"

namespace quantcheck {
namespace {

constexpr const char* kStridesChoice = "strides";  // Only some variations make it.

DType activations_type(const Scalars& scalars) { return scalars.text("dtype") == "bf16" ? kBF16 : kF16; }

Product read_rotated_product(const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  const Index columns = scalars.integer("n");
  RowGroup all{read_trellis(problem), scalars.flag("has_bias") ? problem.doubles("bias") : Doubles::Zero(1, columns),
               Rotations{problem.floats("suh"), problem.floats("svh")}};
  require(exl3::padded(scalars.integer("k")) == all.weights.codes.rows() &&
              exl3::padded(columns) == all.weights.codes.cols(),
          "padded_k and padded_n do not fit k and n");
  require(problem.input("x").dtype() == activations_type(scalars),
          "x_dtype must be bf16 if dtype is, and otherwise f16");
  Product product{.x = plain_activations(problem.doubles("x")),
                  .arithmetic = Arithmetic::of_rotated(problem.notes.arithmetic, float_dtype(scalars.text("dtype")))};
  product.groups.push_back(std::move(all));
  return product;
}

// Each is a row of the rotation over suh, so that it rotates to one channel, and y shows one row of Q.
Floats rows_that_rotate_to_one(const Floats& suh, const Indices& channels, Index rows, Index length) {
  return tabulate<float>(rows, length, [&](Index row, Index k) -> float {
    const Index channel = channels[row % std::ssize(channels)];
    if (channel / exl3::kRunValues != k / exl3::kRunValues) return 0;
    // An entry of a Hadamard matrix is -1 where its row and its column share an odd number of bits.
    const auto shared_bits = static_cast<std::uint64_t>((channel & k) % exl3::kRunValues);
    const float sign = std::popcount(shared_bits) % 2 == 0 ? 1 : -1;
    return sign / suh(k) / exl3::kTileSide;
  });
}

TensorMap generate_rotated_product(Data& data) {
  const Scalars& choices = data.choices();
  const Index rows = choices.integer("padded_k");
  const Index columns = choices.integer("padded_n");
  const bool one_hot = parse_probe(choices.text("probe")) == ProbeKind::kOneHot;
  const Floats suh = signed_scales(data, rows, one_hot);
  TensorMap inputs{{"trellis", random_trellis(data, rows, columns)},
                   {"suh", as_f16(suh).reshaped({rows})},
                   {"svh", as_f16(signed_scales(data, columns, false)).reshaped({columns})}};
  if (choices.flag("has_bias"))
    inputs["bias"] = as_f16(signed_scales(data, choices.integer("n"), false)).reshaped({choices.integer("n")});
  const Indices channels = data.random.permutation(rows);
  const Index tokens = choices.integer("m");
  const Floats x =
      one_hot ? rows_that_rotate_to_one(suh, channels, tokens, choices.integer("k")) : dense_rows(data, tokens);
  inputs["x"] = to_tensor(activations_type(choices), x);
  return inputs;
}

bool derive_rotated_product(Scalars& choices, const Acceptance& rules) {
  constexpr Index kMostCovered = 512;
  choices["padded_k"] = exl3::padded(choices.integer("k"));
  choices["padded_n"] = exl3::padded(choices.integer("n"));
  // With the rows that are needed, every channel of a small layer gets its turn.
  const bool covers = choices.text("rows") == "needed" && choices.text("probe") == "one_hot" &&
                      choices.integer("padded_k") <= kMostCovered &&
                      !rules.broken_rule({{"m", choices.at("padded_k")}});
  if (covers) choices["m"] = choices.at("padded_k");

  choices.erase("x_dtype");
  if (activations_type(choices) == kBF16) choices["x_dtype"] = "bf16";
  if (!choices.contains(kStridesChoice)) return true;
  const StrideKind& kind = StrideKind::named(choices.text(kStridesChoice));
  choices["strided"] = kind.strided();
  choices["row_stride"] = kind.row_stride(choices.integer("k"));
  // A single row has no stride to get wrong.
  return choices.integer("m") > 1;
}

TensorMap draw_rotated_activations(const Scalars& choices, const Problem& layer, bool exact, std::uint64_t seed) {
  Data data(choices, seed, nullptr);
  const auto draw = [&](Index rows) -> Doubles {
    if (!exact) return dense_rows(data, rows).cast<double>();
    const Floats suh = layer.floats("suh");
    return rows_that_rotate_to_one(suh, data.random.permutation(suh.size()), rows, choices.integer("k")).cast<double>();
  };
  return {{"x", draw_many_rows(activations_type(choices), choices.integer("m"), draw)}};
}

ProductAbilities rotated_abilities() {
  return {.read = read_rotated_product,
          .arithmetic = Arithmetic::of_rotated,
          .notes = [](const Scalars& choices) { return Notes{choices.text("arithmetic")}; },
          .read_activations = read_plain_activations,
          .keep_rows =
              [](Problem& problem, const Indices& rows) {
                problem.inputs["x"] = pick_rows(problem.input("x"), rows);
                problem.scalars["m"] = std::ssize(rows);
                for (const char* of_strides : {"strided", "row_stride"}) problem.scalars.erase(of_strides);
              },
          .draw_activations = draw_rotated_activations,
          // Its rotations read x and the scales in passes of their own, which its counts must show.
          .weights = {"trellis", "suh", "svh", "x", "bias"},
          .first_accepts = "dtype=f16,f32 strided=0"};
}

}  // namespace

Contract exl3_product() {
  constexpr int kStridedCases = 4;
  return with_product_judge(
      {.name = "exl3.matmul",
       .summary = "y = (((x * suh) A) Q A) * svh + bias, with A the rotation. x is padded with zeros, and y is cut.",
       .scalars = joined(matrix_scalars(), {{"padded_k", "k, rounded up to a multiple of 128"},
                                            {"padded_n", "likewise"},
                                            trellis_bits_scalar(),
                                            codebook_scalar(),
                                            rows_scalar("rows of x and y, from 0"),
                                            {"has_bias", "if 0, there is no bias"},
                                            {"dtype", "of y: f16, f32 or bf16"},
                                            {"x_dtype", "bf16 if dtype is, and otherwise f16", Purpose::kOther, "f16"},
                                            {"strided", kStridedMeaning, Purpose::kOther, 0},
                                            {"row_stride", "of x, in elements, if it is strided", Purpose::kOther, 0}}),
       .tensors = joined(stored_tensors({.format = &exl3_format()}, kInput),
                         {{"x", kInput, kF16, {"m", "k"}, "activations", "", "x_dtype", {"row_stride"}, "strided"},
                          {"bias", kInput, kF16, {"n"}, "not rotated", "has_bias"},
                          {"y", kOutput, kF16, {"m", "n"}, "the result", "", "dtype"}}),
       .axes = {size_axis("m", {1, 0, 2, 16, 17, 33, 70}, {}, {kMostRows, SizeRange::kAlways}),
                size_axis("k", {128, 100, 256, 384, 1152}, {4096}, {kMostChannels}),
                size_axis("n", {128, 75, 256}, {640}, {kMostColumns, SizeRange::kAlways, exl3::kRunValues}),
                trellis_bits_axis(),
                codebook_axis(),
                {"has_bias", {0, 1}},
                {"dtype", {"f16", "f32", "bf16"}},
                {"probe", {"one_hot", "dense"}},
                {"rows", {"given", "needed"}},
                {"arithmetic", {""}}},
       .derive = derive_rotated_product,
       .generate = generate_rotated_product,
       .product = rotated_abilities(),
       .stages = {Stage::kReadsTrellis, Stage::kScalesRotations},
       .variations = {{"padded rows", {{kStridesChoice, "padded"}}, kStridedCases},
                      {"odd strides", {{kStridesChoice, "odd"}}, kStridedCases}},
       .large_choices = {{{"probe", "one_hot"}}},
       // Upstream's kernels take dense fp16 alone, and so do most that follow them.
       .usual_rules = {"dtype=f16,f32", "strided=0"},
       .judged_by = "intervals that follow its declared roundings through each step",
       .quick_cases = 48,
       .arithmetic_keys = keys_without(rotated_product_keys())});
}

}  // namespace quantcheck
