// A small checkpoint that a test puts together from the references' packers, damages, and saves.
#pragma once

#include "cli/tests/fixture.hpp"
#include "io/safetensors.hpp"
#include "properties/contracts/exl2.hpp"
#include "properties/contracts/gptq.hpp"
#include "reference/algorithm/exl2_quantize.hpp"
#include "reference/algorithm/gptq_quantize.hpp"
#include "reference/formats/marlin/layout.hpp"

namespace quantcheck {

constexpr const char* kUp = "model.layers.0.mlp.up_proj";
constexpr const char* kGate = "model.layers.0.mlp.gate_proj";
constexpr const char* kDown = "model.layers.0.mlp.down_proj";

struct DraftOptions {
  std::string format = "gptq";
  int bits = 4;
  Index group_size = 128;
  bool symmetric = true;
  bool act_order = false;
  Index side = 256;
  std::uint64_t seed = 1;
};

struct Draft {
  explicit Draft(DraftOptions given = {}) : options(std::move(given)), random(options.seed) {
    const std::string& format = options.format;
    config = {{"quant_method", "gptq"},        {"bits", options.bits},     {"group_size", options.group_size},
              {"desc_act", options.act_order}, {"sym", options.symmetric}, {"checkpoint_format", format}};
    if (format.starts_with("gem"))
      config = {{"quant_method", "awq"},
                {"bits", 4},
                {"group_size", options.group_size},
                {"zero_point", true},
                {"version", format}};
    if (format == "exl2") config = {{"quant_method", "exl2"}, {"bits", 4.25}};
    order = options.act_order ? random.permutation(options.side) : identity_order(options.side);
    for (const char* name : {kGate, kUp, kDown}) add_layer(name);
    tensors["model.embed_tokens.weight"] = as_f16(normal_matrix(8, options.side));
  }

  Floats normal_matrix(Index rows, Index columns) {
    return tabulate<float>(rows, columns,
                           [&](Index, Index) { return round_to_half(static_cast<float>(random.normal() / 16)); });
  }

  void add_layer(const std::string& name) {
    const Floats weights = normal_matrix(options.side, options.side);
    originals[name + ".weight"] = as_f16(Floats(weights.transpose()));
    tensors[name + ".bias"] = as_f16(normal_matrix(1, options.side)).reshaped({options.side});
    if (options.format == "exl2") {
      const exl2::Groups groups =
          exl2::lay_out_groups({options.bits + 1, options.bits}, {32, 32}, {1, options.side / 32 - 1}, options.side);
      const exl2::Layer layer = exl2::quantize_rtn(weights, order, groups, {.grid_steps = 2}).layer;
      return put(name, tensors_of(exl2::pack(layer)), exl2::dequantize(layer));
    }
    ScaledMatrix layer =
        gptq::quantize_rtn(gather_rows(weights, order), {options.bits, options.group_size, options.symmetric}).layer;
    layer.scales = layer.scales.unaryExpr(&round_to_half);
    add_affine(name, in_channel_order(layer, order));
  }

  void add_affine(const std::string& name, const ScaledMatrix& layer) {
    const std::string& format = options.format;
    if (format == "gemm") return put(name, tensors_of(awq::pack_gemm(layer)), dequantize(layer));
    if (format == "gemv") {
      const awq::Gemv packed = awq::pack_gemv(layer);
      return put(
          name,
          {{"qweight", as_i32(packed.qweight)}, {"qzeros", as_i32(packed.qzeros)}, {"scales", as_f16(packed.scales)}},
          dequantize(layer));
    }
    if (format == "gemv_fast") {
      const awq::GemvFast packed = awq::pack_gemv_fast(layer);
      return put(
          name,
          {{"qweight", as_i16(packed.qweight)}, {"qzeros", as_f16(packed.offsets)}, {"scales", as_f16(packed.scales)}},
          awq::dequantize_gemv_fast(packed, options.group_size));
    }
    if (format == "marlin") {
      const marlin::Packed packed = marlin::pack_symmetric(layer, order);
      return put(name, {{"B", as_i32(packed.qweight)}, {"s", as_f16(packed.scales)}}, dequantize(layer));
    }
    put(name, tensors_of(gptq::pack(layer, format == "gptq" ? ZeroWriter::kField : ZeroWriter::kV2)),
        dequantize(layer));
  }

  void put(const std::string& name, const TensorMap& parts, const Floats& values) {
    for (const auto& [leaf, tensor] : parts) tensors[fmt::format("{}.{}", name, leaf)] = tensor;
    expected[name + ".weight"] = as_f16(Floats(values.transpose()));
  }

  Tensor& up(const char* leaf) { return tensors.at(fmt::format("{}.{}", kUp, leaf)); }

  std::string save(const std::filesystem::path& folder) const {
    std::filesystem::remove_all(folder);
    write_file_atomically(folder / "model.safetensors", serialize_safetensors(tensors, {}));
    write_json(folder / "config.json", {{"quantization_config", config}});
    return folder;
  }

  DraftOptions options;
  Random random;
  Indices order;
  nlohmann::ordered_json config;
  TensorMap tensors;
  TensorMap originals;
  TensorMap expected;  // Dequantized.
};

}  // namespace quantcheck
