// Between row-major scales of one byte and the 128 x 4 layout (docs/formats/fp4.md).
#include "properties/rounding/layouts.hpp"

namespace quantcheck::rounding {
namespace {

// As if each scale were one channel, since k counts scales here.
constexpr OperandScheme kSwizzledBytes{.block_channels = 1, .is_swizzled = true};

Tensor draw_plain_scales(Data& data) {
  return as_u8(data.codes(data.choices().integer("n"), data.choices().integer("k"), kByteBits));
}

Tensor swizzle_scales(const Tensor& scales) {
  return swizzle::apply(scales).reshaped(scale_shape(kSwizzledBytes, scales.shape()[0], scales.shape()[1]));
}

// Without its name, its summary and what it computes.
Contract swizzle_base(Role of_plain, Role of_swizzled) {
  constexpr int kSwizzleCases = 16;
  constexpr Index kMostScales = kMostChannels / kNvfp4Block;
  const auto range = [](Index most, Index unit) {
    return SizeRange{.most = most, .repeats = SizeRange::kAlways, .unit = unit, .is_padded = true};
  };
  return {.scalars = joined<ScalarRole>({{"n", "rows: output channels or tokens"}, {"k", "the scales in a row"}},
                                        scale_extent_scalars("swizzled")),
          .tensors = {{"scales", of_plain, kU8, {"n", "k"}, "row-major; the bytes of e4m3 or e8m0"},
                      {"swizzled",
                       of_swizzled,
                       kU8,
                       {"swizzled_scale_rows", "swizzled_scale_columns"},
                       "in tiles of 128 rows by 4 columns"}},
          .axes = {size_axis("n", {1, 33, 128, 200, 384}, {1000}, range(kMostColumns, swizzle::kTileRows)),
                   size_axis("k", {1, 4, 6, 32, 67}, {448}, range(kMostScales, swizzle::kTileColumns))},
          .derive =
              [](Scalars& choices, const Acceptance&) {
                derive_scales(choices, kSwizzledBytes, "swizzled", "n");
                return true;
              },
          .quick_cases = kSwizzleCases};
}

Contract scales_swizzle() {
  const std::vector<std::string> keys{"padding"};
  Contract contract = with_rule_keys(with_stage(Stage::kSwizzlesScales, swizzle_base(kInput, kOutput)), keys);
  contract.name = "scales.swizzle";
  contract.summary = "Rearranges the scales of MXFP4 or NVFP4 into the 128 x 4 layout, padded with zeros.";
  contract.generate = [](Data& data) -> TensorMap { return {{"scales", draw_plain_scales(data)}}; };
  contract.reference = [](const Problem& problem) -> TensorMap {
    return {{"swizzled", swizzle_scales(matrix_named(problem.inputs, "scales"))}};
  };
  const auto clear_padding = [keys](const Problem& problem, TensorMap& outputs) {
    if (!parse_rules(problem.notes.arithmetic, keys).frees_padding || !outputs.contains("swizzled")) return;
    fill_padding(outputs.at("swizzled"), problem.scalars.integer("n"), problem.scalars.integer("k"),
                 [] { return std::byte{}; });
  };
  contract.rounding = {keys, clear_padding};
  return contract;
}

Contract scales_unswizzle() {
  Contract contract = with_stage(Stage::kSwizzlesScales, swizzle_base(kOutput, kInput));
  contract.name = "scales.unswizzle";
  contract.summary = "Takes scales out of the 128 x 4 layout, whose padding holds garbage.";
  contract.generate = [](Data& data) -> TensorMap {
    Tensor swizzled = swizzle_scales(draw_plain_scales(data));
    fill_padding(swizzled, data.choices().integer("n"), data.choices().integer("k"),
                 [&] { return static_cast<std::byte>(data.random.next()); });
    return {{"swizzled", std::move(swizzled)}};
  };
  contract.reference = [](const Problem& problem) -> TensorMap {
    return {{"scales",
             swizzle::undo(problem.input("swizzled"), problem.scalars.integer("n"), problem.scalars.integer("k"))}};
  };
  return contract;
}

}  // namespace
}  // namespace quantcheck::rounding

namespace quantcheck {

std::vector<Contract> swizzle_contracts() { return {rounding::scales_swizzle(), rounding::scales_unswizzle()}; }

}  // namespace quantcheck
