// Checkpoints with a byte for each weight: FP8, and the int8 of W8A8.
#include "reference/formats/operand.hpp"
#include "reference/formats/registry.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

class ByteFormat : public RowFormat {
 public:
  ByteFormat(std::string given_name, Element::Kind element)
      : RowFormat({.name = std::move(given_name), .has_integer_codes = false, .has_common_fields = false},
                  {.element = element}) {}

  [[nodiscard]] RowNames names(Convention convention) const override {
    if (convention == Convention::kDeepSeek) return {"weight", "weight_scale_inv"};
    require(convention == Convention::kCompressedTensors, "{} has no convention '{}'", name, name_of(convention));
    return {"weight", "weight_scale"};
  }

 protected:
  void read_codes(const FoundLayer& found, StoredLayer& layer) const override {
    const bool expects_inverse_name = found.stated_convention == Convention::kDeepSeek && !found.has("weight_scale");
    if (found.has("weight_scale_inv") || expects_inverse_name) layer.row.convention = Convention::kDeepSeek;
    if (found.has_type("weight", DType::kF8E5M2)) layer.row.element = Element::Kind::kE5M2;
    layer.n = found.extent("weight", 0);
    layer.k = found.extent("weight", 1);
  }

  [[nodiscard]] TensorForm codes_form(const StoredLayer& layer) const override {
    return {"weight", OperandScheme{layer.row.element}.code_type(), {"n", "k"}, "codes", Content::kValues, 0};
  }
};

}  // namespace

const WeightFormat& fp8_format() {
  static const ByteFormat format("fp8", Element::Kind::kE4M3);
  return format;
}

const WeightFormat& w8a8_format() {
  static const ByteFormat format("w8a8", Element::Kind::kInteger);
  return format;
}

}  // namespace quantcheck
