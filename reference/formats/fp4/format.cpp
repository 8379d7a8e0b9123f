// Checkpoints with two e2m1 codes in a byte: MXFP4 and NVFP4.
#include "reference/algorithm/min_max.hpp"
#include "reference/formats/operand.hpp"
#include "reference/formats/registry.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

class Fp4Format : public RowFormat {
 public:
  Fp4Format(std::string given_name, const OperandScheme& scheme)
      : RowFormat({.name = std::move(given_name), .has_integer_codes = false, .has_common_fields = false},
                  {scheme.element, scheme.bits(), {1, scheme.block_channels}, true, scheme.scale_type}) {}

 protected:
  void read_codes(const FoundLayer& found, StoredLayer& layer) const override {
    const char* leaf = names(layer.row.convention).codes;
    layer.n = found.extent(leaf, 0);
    layer.k = 2 * found.extent(leaf, 1);
  }

  [[nodiscard]] TensorForm codes_form(const StoredLayer& layer) const override {
    return {names(layer.row.convention).codes,
            DType::kU8,
            {"n", "k/2"},
            "the even channel in the low nibble",
            Content::kPackedCodes,
            0};
  }
};

class Mxfp4Format : public Fp4Format {
 public:
  Mxfp4Format() : Fp4Format("mxfp4", kMxfp4Scheme) {}

  [[nodiscard]] RowNames names(Convention convention) const override {
    if (convention == Convention::kGptOss) return {"blocks", "scales"};
    require(convention == Convention::kCompressedTensors, "{} has no convention '{}'", name, name_of(convention));
    return {"weight_packed", "weight_scale"};
  }

 protected:
  void read_codes(const FoundLayer& found, StoredLayer& layer) const override {
    if (!found.has("blocks") && !found.has("scales")) return Fp4Format::read_codes(found, layer);
    layer.row.convention = Convention::kGptOss;
    layer.row.experts = found.extent("blocks", 0);
    layer.n = layer.row.experts * found.extent("blocks", 1);
    layer.k = kMxfp4Block * found.extent("blocks", 2);
  }

  [[nodiscard]] TensorForm codes_form(const StoredLayer& layer) const override {
    TensorForm form = Fp4Format::codes_form(layer);
    if (layer.row.convention == Convention::kGptOss) form.shape = {"experts", "n/experts", "groups", "k/groups/2"};
    return form;
  }
};

class Nvfp4Format : public Fp4Format {
 public:
  Nvfp4Format() : Fp4Format("nvfp4", kNvfp4Scheme) {}

  [[nodiscard]] RowNames names(Convention convention) const override {
    if (convention == Convention::kModelOpt) return {"weight", "weight_scale", "weight_scale_2"};
    require(convention == Convention::kCompressedTensors, "{} has no convention '{}'", name, name_of(convention));
    return {"weight_packed", "weight_scale", "weight_global_scale"};
  }

  [[nodiscard]] ScaledMatrix decode_outputs(const StoredLayer& layer, const TensorMap& stored, Index first,
                                            Index count) const override {
    ScaledMatrix matrix = RowFormat::decode_outputs(layer, stored, first, count);
    const float global = stored_global_scale(layer, stored);
    matrix.global_scale = layer.row.convention == Convention::kModelOpt ? global : 1 / global;
    return matrix;
  }

  // Both readers round each block's whole scale to fp32 before they multiply the codes.
  [[nodiscard]] Floats weights_of_outputs(const StoredLayer& layer, const TensorMap& stored, Index first,
                                          Index count) const override {
    ScaledMatrix matrix = RowFormat::decode_outputs(layer, stored, first, count);
    if (layer.row.convention == Convention::kModelOpt) {
      matrix.scales *= stored_global_scale(layer, stored);
      // Its table of values has no -0.
      matrix.codes = (matrix.codes.array() == kE2M1Float.sign_bit()).select(0, matrix.codes);
    } else {
      matrix.scales /= stored_global_scale(layer, stored);
    }
    return quantcheck::dequantize(matrix, kSingleFormat);
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    TensorMap stored = RowFormat::encode(layer, values);
    const float global = layer.row.convention == Convention::kModelOpt ? values.global_scale : 1 / values.global_scale;
    stored[names(layer.row.convention).global_scale] = as_f32(std::vector{global});
    return stored;
  }

  // The divisor is stored as it is, since the reciprocal of its reciprocal may be another number.
  [[nodiscard]] TensorMap write(const StoredLayer& layer, const Floats& weights, DType type,
                                const Indices& g_idx) const override {
    const float divisor = nvfp4_global_divisor(weights, type);
    TensorMap stored = encode(layer, quantize_min_max(weights, usual, type, g_idx, {.global_divisor = divisor}));
    stored.at("weight_global_scale").set(0, divisor);
    return stored;
  }

 protected:
  void read_codes(const FoundLayer& found, StoredLayer& layer) const override {
    const bool is_modelopt = found.has("weight_scale_2") || found.has_type("weight", DType::kU8);
    if (is_modelopt && !found.has("weight_packed")) layer.row.convention = Convention::kModelOpt;
    Fp4Format::read_codes(found, layer);
  }

 private:
  [[nodiscard]] float stored_global_scale(const StoredLayer& layer, const TensorMap& stored) const {
    return static_cast<float>(tensor_named(stored, names(layer.row.convention).global_scale).at(0));
  }
};

}  // namespace

const WeightFormat& mxfp4_format() {
  static const Mxfp4Format format;
  return format;
}

const WeightFormat& nvfp4_format() {
  static const Nvfp4Format format;
  return format;
}

}  // namespace quantcheck
