// The int8 checkpoints that `repack` writes.
#include "reference/formats/int8/layout.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {
namespace {

class Int8Format : public WeightFormat {
 public:
  Int8Format() : WeightFormat({.name = "int8", .method = "quantcheck_int8", .is_always_symmetric = true}) {}

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& /*layer*/) const override {
    return {{"weight", DType::kI8, {"k", "n"}, "code - zero point", Content::kValues, 1},
            {"wide_scales", DType::kF32, {"groups", "n"}, "of consecutive groups", Content::kValues, 1}};
  }

  [[nodiscard]] Multiples shard_multiples(const StoredLayer& /*layer*/) const override { return {}; }

  [[nodiscard]] Claim claim(const FoundLayer& found) const override {
    const bool is_stated = found.stated_format == this && found.has_type("weight", DType::kI8);
    return is_stated || found.has("wide_scales") ? Claim::kOwnNames : Claim::kNone;
  }

  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    return {{.bits = kByteBits,
             .k = {found.extent("weight", 0)},
             .n = {found.extent("weight", 1), found.extent("wide_scales", 1)},
             .groups = {found.extent("wide_scales", 0)}}};
  }

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override {
    return int8::to_affine({codes_in(stored, "weight"), floats_in(stored, "wide_scales")}, layer.group_size);
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    const int8::Layer packed = int8::from_affine(values, layer.group_size);
    return {{"weight", to_tensor(DType::kI8, packed.weight)}, {"wide_scales", as_f32(packed.scales)}};
  }

  // A layer's scale_type is the one that its scales get in other formats.
  [[nodiscard]] NamedValues unpack(const StoredLayer& layer, const TensorMap& stored) const override {
    StoredLayer wide = layer;
    wide.scale_type = DType::kF32;
    return WeightFormat::unpack(wide, stored);
  }
};

}  // namespace

const WeightFormat& int8_format() {
  static const Int8Format format;
  return format;
}

}  // namespace quantcheck
