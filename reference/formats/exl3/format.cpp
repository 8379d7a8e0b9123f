// EXL3's checkpoints.
#include "reference/formats/exl3/format.hpp"

#include "reference/algorithm/exl3_quantize.hpp"
#include "reference/algorithm/viterbi.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

TensorMap store_trellis(const Codes& states, int bits, exl3::Codebook codebook, const Floats& input_scales,
                        const Floats& output_scales) {
  const Index k = input_scales.size();
  const Index n = output_scales.size();
  require(k == exl3::padded(k) && n == exl3::padded(n), "EXL3 needs multiples of {} rows and columns, not {} x {}",
          exl3::kRunValues, k, n);
  require_shape(states, k * n / exl3::kTileValues, exl3::kTileValues, "states");
  const Shape tiles{k / exl3::kTileSide, n / exl3::kTileSide, bits * exl3::kTileSide};
  TensorMap stored{{"trellis", as_i16(exl3::pack(states, bits)).reshaped(tiles)},
                   {"suh", as_f16(input_scales).reshaped({k})},
                   {"svh", as_f16(output_scales).reshaped({n})}};
  if (codebook != exl3::Codebook::k3Inst)
    stored[std::string(name_of(codebook))] = as_i32(std::vector{exl3::multiplier_of(codebook)}).reshaped({});
  return stored;
}

TensorMap scale_vectors(const StoredLayer& layer, const TensorMap& stored) {
  return {{"suh", as_f16(exl3_input_scales(stored)).reshaped({layer.k})},
          {"svh", as_f16(exl3_output_scales(stored)).reshaped({layer.n})}};
}

class Exl3Format : public WeightFormat {
 public:
  Exl3Format()
      : WeightFormat({.name = "exl3",
                      .method = "exl3",
                      .has_integer_codes = false,
                      .has_common_fields = false,
                      .describes_itself = true,
                      .padding = {exl3::kRunValues, exl3::kRunValues},
                      .tile_columns = exl3::kRunValues}) {}

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override {
    using enum Content;
    std::vector<TensorForm> forms{{"trellis",
                                   DType::kI16,
                                   {"padded_k/16", "padded_n/16", "bits*16"},
                                   "a ring of bits for each tile",
                                   kPackedCodes,
                                   1},
                                  {"suh", DType::kF16, {"padded_k"}, "a signed scale for each input"},
                                  {"svh", DType::kF16, {"padded_n"}, "and for each output", kValues, 0}};
    if (layer.has_input_signs) forms[1] = {"su", DType::kI16, {"padded_k/16"}, "a sign for each input", kSignBits};
    if (layer.has_output_signs) forms[2] = {"sv", DType::kI16, {"padded_n/16"}, "a sign for each output", kSignBits, 0};
    if (layer.codebook != exl3::Codebook::k3Inst)
      forms.push_back({std::string(name_of(layer.codebook)), DType::kI32, {}, "marks the codebook"});
    return forms;
  }

  [[nodiscard]] Scalars sizes(const StoredLayer& layer) const override {
    return {{"padded_k", layer.k}, {"padded_n", layer.n}, {"bits", layer.bits}};
  }

  [[nodiscard]] Multiples shard_multiples(const StoredLayer& /*layer*/) const override { return padding; }

  [[nodiscard]] std::string describe_scales(const StoredLayer& layer) const override {
    return fmt::format("codebook {}", name_of(layer.codebook));
  }

  [[nodiscard]] Claim claim(const FoundLayer& found) const override {
    return found.has("trellis") || found.has("suh") || found.has("svh") ? Claim::kOwnNames : Claim::kNone;
  }

  [[nodiscard]] StoredLayer outline(const FoundLayer& found) const override {
    StoredLayer layer{.format = this,
                      .has_input_signs = found.has("su") && !found.has("suh"),
                      .has_output_signs = found.has("sv") && !found.has("svh")};
    if (found.has("mul1")) layer.codebook = exl3::Codebook::kMul1;
    if (found.has("mcg")) layer.codebook = exl3::Codebook::kMcg;
    return layer;
  }

  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    const Index bits = std::clamp<Index>(found.extent("trellis", 2) / exl3::kTileSide, 1, exl3::kMostBits);
    return {{.bits = static_cast<int>(bits),
             .k = {found.extent("trellis", 0) * exl3::kTileSide, found.extent("suh", 0)},
             .n = {found.extent("trellis", 1) * exl3::kTileSide, found.extent("svh", 0)},
             .groups = {1},
             .multiples = padding}};
  }

  // The rotations and their scales are steps around this matrix.
  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override {
    return decode_trellis(tensor_named(stored, "trellis"), layer.codebook);
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& /*layer*/, const ScaledMatrix& /*values*/) const override {
    reject("EXL3's states overlap, so it cannot hold another format's layer");
  }

  [[nodiscard]] Floats dequantize(const StoredLayer& layer, const TensorMap& stored) const override {
    return exl3::dequantize(
        {quantcheck::dequantize(decode(layer, stored)), exl3_input_scales(stored), exl3_output_scales(stored)});
  }

  [[nodiscard]] std::optional<ProductForm> own_product(const StoredLayer& layer, const TensorMap& stored, Index rows,
                                                       Index columns) const override {
    ProductForm form{"exl3.matmul", sizes(layer), scale_vectors(layer, stored), false};
    form.scalars.insert({{"k", rows}, {"n", columns}, {"codebook", std::string(name_of(layer.codebook))}});
    form.tensors["trellis"] = tensor_named(stored, "trellis");
    return form;
  }

  [[nodiscard]] TensorMap quantize(const Floats& weights, const Floats& hessian,
                                   const LayerOptions& options) const override {
    const int bits = options.single_bits();
    exl3::require_width(bits);
    require(weights.rows() == exl3::padded(weights.rows()) && weights.cols() == exl3::padded(weights.cols()),
            "EXL3 needs multiples of {} rows and columns: pad the weights with zeros", exl3::kRunValues);
    Random random(options.seed);
    const auto signs = [&](Index count) {
      return tabulate<float>(1, count, [&](Index, Index) { return random.sign(); });
    };
    const exl3::Codebook codebook = options.codebook;
    const exl3::Encoder encoder{codebook,
                                [&](const Floats& tiles) { return exl3::encode_tiles(tiles, bits, codebook); }};
    const exl3::FinalHessian finalised = exl3::finalise(hessian, signs(weights.rows()));
    const exl3::Layer unscaled =
        exl3::regularise(weights, finalised, signs(weights.cols()), exl3::OutputScales::kAuto).layer;
    const exl3::Layer layer = exl3::with_global_scale(unscaled, exl3::search_scale(unscaled.inner, encoder).best);
    return store_trellis(exl3::encode_with_feedback(layer.inner, finalised, encoder), bits, codebook,
                         layer.input_scales, layer.output_scales);
  }

  [[nodiscard]] NamedValues unpack(const StoredLayer& layer, const TensorMap& stored) const override {
    NamedValues fields{{{"bits", layer.bits}, {"codebook", std::string(name_of(layer.codebook))}},
                       scale_vectors(layer, stored)};
    fields.tensors["states"] = as_i32(exl3::unpack(codes_in(stored, "trellis")));
    return fields;
  }

  [[nodiscard]] TensorMap pack(const TensorMap& fields, const LayerOptions& options) const override {
    const int bits = options.single_bits(0);
    require(bits > 0, "bits must be given, and be positive");
    return store_trellis(to_matrix<int>(matrix_named(fields, "states")), bits, options.codebook,
                         floats_in(fields, "suh"), floats_in(fields, "svh"));
  }
};

}  // namespace

ScaledMatrix decode_trellis(const Tensor& trellis, exl3::Codebook codebook) {
  const Index columns = trellis.shape().at(1) * exl3::kTileSide;
  const Codes states = exl3::from_tiles(exl3::unpack(to_matrix<int>(trellis)), columns);
  return {.bits = exl3::kStateBits,
          .codes = states,
          .scales = Floats::Ones(1, columns),
          .g_idx = Indices(states.rows(), 0),
          .element = Element(exl3::values_of(codebook))};
}

Floats exl3_input_scales(const TensorMap& stored) {
  return stored.contains("suh") ? floats_in(stored, "suh") : exl3::unpack_signs(codes_in(stored, "su"));
}

Floats exl3_output_scales(const TensorMap& stored) {
  return stored.contains("svh") ? floats_in(stored, "svh") : exl3::unpack_signs(codes_in(stored, "sv"));
}

const WeightFormat& exl3_format() {
  static const Exl3Format format;
  return format;
}

}  // namespace quantcheck
