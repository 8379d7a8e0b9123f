// Checkpoints that are stored in Marlin's tile order.
#include "reference/formats/marlin/format.hpp"

#include "reference/formats/marlin/layout.hpp"

namespace quantcheck {
namespace {

class MarlinFormat : public WeightFormat {
 public:
  MarlinFormat()
      : WeightFormat(
            {.name = "marlin", .method = "marlin", .is_always_symmetric = true, .tile_columns = marlin::kTileColumns}) {
  }

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override {
    const MarlinNames names(layer);
    return {{names.weights,
             DType::kI32,
             {"k/16", "n*bits/2"},
             "codes, in the order of tensor-core fragments",
             Content::kPackedCodes,
             1},
            {names.scales, layer.scale_type, {"groups", "n"}, "permuted along each row", Content::kValues, 1}};
  }

  // Its kernel takes this many rows at a time.
  [[nodiscard]] Multiples shard_multiples(const StoredLayer& /*layer*/) const override {
    constexpr Index kKernelRows = 128;
    return {kKernelRows, marlin::kTileColumns};
  }

  [[nodiscard]] Claim claim(const FoundLayer& found) const override {
    if (found.has_type("B", DType::kI32) || (found.has("s") && found.stated_format == this)) return Claim::kOwnNames;
    return found.has_shared_names() ? Claim::kSharedNames : Claim::kNone;
  }

  [[nodiscard]] StoredLayer outline(const FoundLayer& found) const override {
    StoredLayer layer{.format = this, .has_awq_names = !found.has("B") && !found.has("s")};
    layer.scale_type = found.scale_type(MarlinNames(layer).scales);
    return layer;
  }

  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    // Under AWQ's names, only the lack of zero points sets it apart.
    if (claim(found) != Claim::kOwnNames && found.has("qzeros")) return {};
    const auto [weights, scales] = MarlinNames(outline(found));
    std::vector<Reading> all;
    for (const int bits : {4, 8}) {
      all.push_back({.bits = bits,
                     .k = {found.extent(weights, 0) * marlin::kTileRows},
                     .n = {found.extent(weights, 1) * kWordBits / bits / marlin::kTileRows, found.extent(scales, 1)},
                     .groups = {found.extent(scales, 0)},
                     .multiples = {marlin::kTileRows, marlin::kTileColumns}});
    }
    return all;
  }

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override {
    const MarlinNames names(layer);
    return marlin::unpack({layer.bits, words_in(stored, names.weights), floats_in(stored, names.scales)},
                          layer.group_size);
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    const MarlinNames names(layer);
    const marlin::Packed packed = marlin::pack_symmetric(values, identity_order(layer.k));
    return {{names.weights, as_i32(packed.qweight)}, {names.scales, to_tensor(layer.scale_type, packed.scales)}};
  }
};

}  // namespace

const WeightFormat& marlin_format() {
  static const MarlinFormat format;
  return format;
}

}  // namespace quantcheck
