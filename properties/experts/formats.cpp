// The product of one expert. Most formats have a contract for it; the rest of the registry gets one here.
#include <fmt/ranges.h>

#include <numeric>
#include <sstream>

#include "properties/contracts/common.hpp"
#include "properties/experts/contracts.hpp"
#include "properties/products/contract.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

constexpr std::string_view kProductSuffix = ".matmul";
constexpr const char* kHasZeroPoint = "has_zero_point";

using LayerOf = std::function<StoredLayer(const Scalars& scalars)>;

// Completes a format whose codes, zero points and scales the registry packs and reads.
Contract registry_product(ProductFormat product, const LayerOf& layer_of, Multiples multiples,
                          const std::function<float(float)>& fit_scale) {
  for (const TensorRole& tensor : product.tensors) product.matrices.push_back(tensor.name);
  product.scalars = joined(joined(grouped_scalars(), {{"bits", "of a code"}}), product.scalars);
  product.own_codes = OwnCodes::kNone;
  product.derive = [=](Scalars& choices, const Acceptance& rules) {
    const Index group_size = std::max<Index>(1, choices.integer("group_size"));
    derive_groups(choices, rules, std::lcm(multiples.rows, group_size), multiples.columns);
    const StoredLayer layer = layer_of(choices);
    for (const auto& [name, size] : layer.format->sizes(layer)) {
      if (name != "experts") choices[name] = size;
    }
    return true;
  };
  product.generate = [=](Data& data, const Probe& probe) {
    const Scalars& choices = data.choices();
    const bool is_symmetric = choices.contains(kHasZeroPoint) && !choices.flag(kHasZeroPoint);
    ScaledMatrix values = data.affine_layer(choices.small("bits"), is_symmetric);
    probe.choose_scales(data, values.scales);
    values.scales = values.scales.unaryExpr(fit_scale).eval();
    TensorMap stored = encode(layer_of(choices), values);
    stored.erase(kShapeName);
    return stored;
  };
  product.read = [=](const Problem& problem) { return decode(layer_of(problem.scalars), problem.inputs); };
  return make_product_contract(product);
}

// One layout stores the products of scales and zero points. With so few bits, they fit fp16.
float with_few_bits(float scale) {
  constexpr FloatFormat kShort{7, 0x1p-18, kHalfMax, Rounding::kTowardZero};
  constexpr float kLargest = 2048;
  return static_cast<float>(kShort.round(std::clamp(scale, -kLargest, kLargest)));
}

Contract packed_integer_product() {
  const auto layer_of = [](const Scalars& scalars) {
    const CodeScheme scheme{.bits = scalars.small("bits"),
                            .blocks = {1, scalars.integer("group_size")},
                            .is_symmetric = !scalars.flag(kHasZeroPoint)};
    require(scheme.bits >= 1 && scheme.bits <= kByteBits, "bits must be from 1 to 8");
    return compressed_tensors_format().as_row_format()->layer_for(scalars.integer("k"), scalars.integer("n"), scheme,
                                                                  float_dtype(scalars.text("dtype")));
  };
  return registry_product(
      {.name = "compressed-tensors.matmul",
       .weights = "the packed integers of compressed-tensors",
       .scalars = {{kHasZeroPoint, "if 0, every zero point is the middle code"},
                   {"code_words", "the words of one output's codes"},
                   {"zero_words", "the words of one group's zero points"}},
       .tensors =
           {holding(Content::kPackedCodes, {"weight_packed",
                                            kInput,
                                            kI32,
                                            {"n", "code_words"},
                                            "codes without a sign, packed along k from the lowest bits"}),
            {"weight_scale", kInput, kF16, {"n", "groups"}, "the step between two codes", "", "dtype"},
            holding(
                Content::kPackedZeroPoints,
                {kZeroPointsName, kInput, kI32, {"zero_words", "groups"}, "likewise, packed along n", kHasZeroPoint})},
       .axes = {{"bits", {4, 8, 2, 3}}, group_size_axis(true), {kHasZeroPoint, {0, 1}}}},
      layer_of, {kNibblesPerWord, kNibblesPerWord}, [](float scale) { return scale; });
}

Contract awq_gemv_product(const WeightFormat& format, Multiples multiples) {
  const auto layer_of = [&format](const Scalars& scalars) {
    const Index rows = scalars.integer("k");
    const Index group_size = scalars.integer("group_size");
    awq::require_whole_groups(rows, group_size);
    return StoredLayer{.format = &format,
                       .bits = awq::kBits,
                       .k = rows,
                       .n = scalars.integer("n"),
                       .groups = rows / group_size,
                       .group_size = group_size};
  };
  return registry_product({.name = format.name + std::string(kProductSuffix),
                           .weights = fmt::format("weights in the layout {}", format.name),
                           .scalars = {{"padded_groups", "the groups with the layout's padding"}},
                           .tensors = stored_tensors({.format = &format}, kInput),
                           .axes = {{"bits", {awq::kBits}}, {"group_size", {32, 64, 128}}}},
                          layer_of, multiples, with_few_bits);
}

Contract gptq_v2_product() {
  Contract contract = find_contract("gptq.matmul");
  std::ranges::find(contract.axes, "zero_reader", &Axis::name)->values = {"v2"};
  return contract;
}

}  // namespace

DenseProduct dense_product_for(const std::string& format) {
  const std::map<std::string, std::function<Contract()>> without_contract{
      {gptq_v2_format().name, gptq_v2_product},
      {compressed_tensors_format().name, packed_integer_product},
      {awq_gemv_format().name, [] { return awq_gemv_product(awq_gemv_format(), {1, 1}); }},
      {awq_gemv_fast_format().name,
       [] { return awq_gemv_product(awq_gemv_fast_format(), {awq::kFastTileRows, awq::kFastTileColumns}); }}};
  std::istringstream words(format);
  std::string name;
  std::string rest;
  std::getline(words >> name >> std::ws, rest, '\0');

  std::vector<std::string> known;
  for (const Contract& contract : all_contracts()) {
    if (!contract.product || contract.experts) continue;
    known.push_back(contract.name.substr(0, contract.name.size() - kProductSuffix.size()));
    if (known.back() == name)
      return std::make_shared<const Contract>(contract_of({.contract = contract.name, .format = rest}));
  }
  for (const auto& [other, make] : without_contract) {
    if (other == name && rest.empty()) return std::make_shared<const Contract>(make());
    known.push_back(other);
  }
  reject("experts have no format '{}'; known are {}", format, fmt::join(known, ", "));
}

}  // namespace quantcheck
