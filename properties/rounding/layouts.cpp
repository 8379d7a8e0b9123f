#include "properties/rounding/layouts.hpp"

namespace quantcheck::rounding {

Contract with_rule_keys(Contract contract, std::vector<std::string> keys) {
  contract.axes.push_back({"arithmetic", {""}});
  contract.derive = [derive = contract.derive, keys](Scalars& choices, const Acceptance& rules) {
    parse_rules(choices.text("arithmetic"), keys);
    return derive(choices, rules);
  };
  for (const std::string& key : keys) {
    const DeclaredKey& described = *find_rule_key(key);
    contract.arithmetic_keys.push_back(described);
  }
  contract.rounding = {.keys = std::move(keys)};
  contract.stages.insert(Stage::kDeclaresRounding);
  return contract;
}

Element::Kind element_named(const std::string& name) {
  using enum Element::Kind;
  static const std::map<std::string, Element::Kind> kinds{
      {"e4m3", kE4M3}, {"e5m2", kE5M2}, {"e2m1", kE2M1}, {"int8", kInteger}};
  require(kinds.contains(name), "'{}' is none of the types e4m3, e5m2, e2m1 and int8", name);
  return kinds.at(name);
}

OperandScheme byte_scheme(const std::string& element, const std::string& scaling) {
  static const std::map<std::string, std::pair<Index, Index>> blocks{{"tensor", {kNoGroups, kNoGroups}},
                                                                     {"token", {1, kNoGroups}},
                                                                     {"channel", {1, kNoGroups}},
                                                                     {"group", {1, kFp8Block}},
                                                                     {"block", {kFp8Block, kFp8Block}}};
  require(blocks.contains(scaling), "'{}' is none of the scalings tensor, token, channel, group and block", scaling);
  return {element_named(element), blocks.at(scaling).first, blocks.at(scaling).second};
}

OperandScheme laid_out(OperandScheme scheme, const Scalars& scalars) {
  const std::string& layout = scalars.text("scale_layout");
  require(layout == "plain" || layout == "128x4", "the scale_layout is plain or 128x4, not '{}'", layout);
  scheme.is_swizzled = layout != "plain";
  return scheme;
}

ScalarRole scale_layout_scalar() { return {"scale_layout", "plain, which is row-major; or 128x4"}; }
Axis scale_layout_axis() { return {"scale_layout", {"plain", "128x4"}}; }

std::vector<ScalarRole> scale_extent_scalars(const std::string& operand) {
  return {{operand + "_scale_rows", "the rows of the scales; in the 128x4 layout, of their tiles"},
          {operand + "_scale_columns", "the scales in a row; in the 128x4 layout, 512 for each tile"}};
}

Shape scale_shape(const OperandScheme& scheme, Index rows, Index channels) {
  Shape plain{scheme.scale_rows(rows), scheme.scale_columns(channels)};
  if (!scheme.is_swizzled) return plain;
  const Shape tiles = swizzle::shape_of(plain[0], plain[1]);
  return {tiles[0], tiles[1] * swizzle::kTileBytes};
}

std::vector<Axis> matrix_axes(const std::string& rows, Index most_rows) {
  const auto range = [](Index most, const char* unit) {
    return SizeRange{.most = most, .repeats = SizeRange::kAlways, .is_padded = true, .unit_choice = unit};
  };
  return {size_axis(rows, {1, 2, 9, 33, 130}, {256, 300}, range(most_rows, "row_unit")),
          size_axis("k", {1, 32, 100, 128, 263, 640}, {1100, 4096}, range(kMostChannels, "channel_unit"))};
}

// Without tiles a row is never made of copies, which would hide a maximum that is taken over a part of it.
void derive_periods(Scalars& choices, bool has_tiles) {
  choices["row_unit"] = has_tiles ? swizzle::kTileRows : 1;
  choices["channel_unit"] = has_tiles ? kFp8Block : std::max<Index>(2, choices.integer("k"));
}

void derive_scales(Scalars& choices, const OperandScheme& scheme, const std::string& operand, const std::string& rows) {
  const Shape shape = scale_shape(scheme, choices.integer(rows), choices.integer("k"));
  choices[operand + "_scale_rows"] = shape[0];
  choices[operand + "_scale_columns"] = shape[1];
  derive_periods(choices, scheme.is_swizzled || scheme.block_rows > 1);
}

void fill_padding(Tensor& swizzled, Index rows, Index columns, const std::function<std::byte()>& fill) {
  const Shape tiles = swizzle::shape_of(rows, columns);
  require(std::ssize(swizzled.bytes()) == tiles[0] * tiles[1] * tiles[2], "{} does not hold [{}, {}] swizzled scales",
          swizzled.spec().describe(), rows, columns);
  for (Index row = 0; row < tiles[0] * swizzle::kTileRows; ++row) {
    for (Index column = row < rows ? columns : 0; column < tiles[1] * swizzle::kTileColumns; ++column)
      swizzled.bytes()[swizzle::position(row, column, columns)] = fill();
  }
}

}  // namespace quantcheck::rounding
