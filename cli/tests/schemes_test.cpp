// Checkpoints in compressed-tensors, FP8, ModelOpt's NVFP4 and gpt-oss's MXFP4.
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"
#include "cli/tests/tiny_model.hpp"
#include "reference/algorithm/min_max.hpp"
#include "reference/formats/operand.hpp"
#include "reference/formats/row_format.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;
using nlohmann::ordered_json;

struct SchemeDraft {
  TensorMap tensors;
  ordered_json config;  // The quantization_config.

  Tensor& up(const std::string& leaf) { return tensors.at("model.layers.0.mlp.up_proj." + leaf); }
  ordered_json& group() { return config["config_groups"]["all"]; }
};

struct SchemeDamage {
  const char* kind;  // Of checkpoint.
  std::function<void(SchemeDraft&)> plant;
  int status;
  std::string says;
};

class SchemeModels : public TinyModel {
 protected:
  void SetUp() override { make(R"({"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1})"); }

  static ordered_json config_for(const std::string& kind) {
    const std::map<std::string, const char*> groups{
        {"packed", R"({"format": "pack-quantized", "weights": {"num_bits": 4, "symmetric": false, "group_size": 32}})"},
        {"w8a8", R"({"format": "int-quantized", "weights": {"strategy": "channel"},
                     "input_activations": {"strategy": "token", "dynamic": true}})"},
        {"mxfp4",
         R"({"format": "mxfp4-pack-quantized", "weights": {"num_bits": 4, "type": "float", "group_size": 32}})"},
        {"nvfp4", R"({"format": "nvfp4-pack-quantized",
                      "weights": {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}})"}};
    if (kind == "fp8")
      return {{"quant_method", "fp8"}, {"activation_scheme", "dynamic"}, {"weight_block_size", {128, 128}}};
    if (kind == "modelopt") return {{"quant_method", "modelopt"}, {"quant_algo", "NVFP4"}, {"ignore", {"lm_head"}}};
    ordered_json config{{"quant_method", "compressed-tensors"}, {"ignore", {"lm_head"}}};
    config["config_groups"]["all"] = parse_json(groups.at(kind));
    config["config_groups"]["all"]["targets"] = {"Linear"};
    return config;
  }

  // All modules share one global scale, as fused ones must.
  static TensorMap quantize_module(const ModuleScheme& scheme, const Floats& values) {
    constexpr float kGlobalDivisor = 2100;
    const RowFormat& format = *scheme.format->as_row_format();
    StoredLayer layer = format.layer_for(values.rows(), values.cols(), scheme.weights, DType::kF16);
    layer.row.convention = scheme.convention;
    const Indices groups = consecutive_groups(layer.k, layer.group_size);
    if (!layer.is(nvfp4_format())) return format.write(layer, values, DType::kF16, groups);
    ScaledMatrix codes =
        quantize_min_max(values, scheme.weights, DType::kF16, groups, {.global_divisor = kGlobalDivisor});
    codes.global_scale = 1 / kGlobalDivisor;
    TensorMap stored = encode(layer, codes);
    if (scheme.is_calibrated) stored["input_scale"] = as_f32(std::vector{0.01});
    return stored;
  }

  const SchemeDraft& draft_of(const std::string& kind) {
    if (drafts.contains(kind)) return drafts.at(kind);
    SchemeDraft& draft = drafts[kind] = {{}, config_for(kind)};
    const ModelConfig config{.quantization = {parse_quant_config(draft.config)}};
    for (const auto& [name, tensor] : SafetensorsFile(weights).read_all()) {
      if (!name.ends_with("_proj.weight")) {
        draft.tensors[name] = tensor;
        continue;
      }
      const std::string module = parent_of(name);
      for (const auto& [leaf, part] : quantize_module(*config.scheme_of(module), to_matrix<float>(tensor).transpose()))
        draft.tensors[child_of(module, leaf)] = part;
    }
    return draft;
  }

  std::string save(const SchemeDraft& draft) const {
    fs::remove_all(copy);
    write_file_atomically(copy + "/model.safetensors", serialize_safetensors(draft.tensors, {}));
    ordered_json config = read_json(model + "/config.json");
    config.update({{"architectures", {"LlamaForCausalLM"}}, {"quantization_config", draft.config}});
    write_json(copy + "/config.json", config);
    return copy;
  }

  void expect_each_named(const std::vector<SchemeDamage>& all) {
    for (const SchemeDamage& damage : all) {
      SchemeDraft draft = draft_of(damage.kind);
      damage.plant(draft);
      EXPECT_THAT(run({"inspect", save(draft)}), Ends(damage.status, damage.says));
    }
  }

  [[nodiscard]] std::string verdict_of(std::size_t loader) const {
    return read_json(report)["loaders"][loader]["verdict"];
  }

  std::map<std::string, SchemeDraft> drafts;
  std::string copy = scratch / "copy";
  std::string plain = scratch / "plain.safetensors";
  std::string up = "model.layers.0.mlp.up_proj";
};

TEST_F(SchemeModels, SoundOnesRaiseNoAlarmAndScoreAsTheirWeightsDo) {
  for (const std::string kind : {"packed", "w8a8", "fp8", "mxfp4", "nvfp4", "modelopt"}) {
    SCOPED_TRACE(kind);
    EXPECT_THAT(run({"inspect", save(draft_of(kind)), "--against", model}),
                Ends(0, "Quantized layers: 7. Faults: 0. Warnings: 0."));
    EXPECT_LT(read_json(report)["layers"][0]["error"], 0.13);
    const ordered_json scored = succeed(score(copy));

    // The same model with plain weights differs only where activations are quantized.
    succeed({"dequantize", copy, "-o", plain});
    fs::copy(model + "/config.json", copy, fs::copy_options::overwrite_existing);
    fs::copy(weights, copy, fs::copy_options::overwrite_existing);
    edit_tensors(copy + "/model.safetensors", [&](TensorMap& all) {
      for (const auto& [name, tensor] : SafetensorsFile(plain).read_all()) all.at(name) = tensor;
    });
    const double ratio = scored.at("perplexity").get<double>() / succeed(score(copy)).at("perplexity").get<double>();
    const bool quantizes_activations = kind == "w8a8" || kind == "fp8" || kind == "modelopt";
    EXPECT_EQ(scored.contains("activations"), quantizes_activations);
    EXPECT_EQ(ratio != 1, quantizes_activations);
    EXPECT_NEAR(ratio, 1, kind == "modelopt" ? 0.1 : 0.02);
  }
}

TEST_F(SchemeModels, CheckTakesTheirLayers) {
  EXPECT_THAT(quantcheck({"check", "codes.dequantize.cpu", "--device", "cpu", "--model", save(draft_of("modelopt")),
                          "--layers", "1"}),
              Ends(0, "1 from the model"));
  EXPECT_THAT(
      quantcheck({"check", "awq.matmul.cpu", "--device", "cpu", "--model", save(draft_of("packed")), "--layers", "1"}),
      Ends(0, "1 from the model (1 with its own codes)"));
}

TEST_F(SchemeModels, WhatStaysUnquantizedInAScoreIsSaid) {
  SchemeDraft draft = draft_of("modelopt");
  draft.config["kv_cache_quant_algo"] = "FP8";
  draft.tensors.erase(up + ".input_scale");
  const Transcript scored = run(score(save(draft)));
  EXPECT_THAT(scored, Ends(0, "Activations are quantized as the checkpoint says in 6 of its 7 layers"));
  EXPECT_THAT(scored, Ends(0, "Activations stay 16-bit in 1 of its 7 layers"));
  EXPECT_THAT(scored, Ends(0, "quantizes them: the KV cache"));
  edit_json(copy + "/config.json",
            [](auto& config) { config.update({{"model_type", "gpt_oss"}, {"architectures", {"GptOssForCausalLM"}}}); });
  EXPECT_THAT(run(score(copy)), Ends(3, "GptOssForCausalLM"));
}

TEST_F(SchemeModels, FaultsOfTheTensorsAreNamed) {
  const auto set = [](const char* leaf, double value) { return [=](SchemeDraft& d) { d.up(leaf).set(0, value); }; };
  const auto invert = [](const char* leaf) { return [=](SchemeDraft& d) { d.up(leaf).set(0, 1 / d.up(leaf).at(0)); }; };
  const auto reshape = [](const char* leaf, const Shape& shape) {
    return [=](SchemeDraft& d) { d.up(leaf) = d.up(leaf).reshaped(shape); };
  };
  const auto drop = [&](const char* leaf) {
    return [this, leaf](SchemeDraft& d) { d.tensors.erase(up + "." + leaf); };
  };
  const auto swizzle_keys = [](SchemeDraft& d) {
    Tensor& scales = d.tensors.at("model.layers.0.self_attn.k_proj.weight_scale");
    scales = swizzle::apply(scales).reshaped({128, 8});
  };
  const double nan = std::nan("");
  expect_each_named(
      {{"fp8", set("weight", nan), 1, "not_finite: " + up + ".weight: its element [0, 0]"},
       {"fp8", set("weight_scale_inv", HUGE_VAL), 1, "not_finite: " + up + ".weight_scale_inv"},
       {"fp8", set("weight_scale_inv", -0.01), 1, "bad_scale: " + up + ".weight_scale_inv"},
       {"fp8", set("weight_scale_inv", 1000), 1, "overflow: " + up},
       {"fp8", reshape("weight_scale_inv", {1, 2}), 1, "misshapen: " + up + ".weight_scale_inv"},
       {"fp8", drop("weight_scale_inv"), 1, "missing_tensor: " + up + ".weight_scale_inv"},
       {"w8a8", set("weight_scale", nan), 1, "not_finite: " + up + ".weight_scale"},
       {"w8a8", drop("weight"), 1, "missing_tensor: " + up + ".weight:"},
       {"mxfp4", set("weight_scale", kE8M0Nan), 1, "is 255, which is e8m0's NaN"},
       {"nvfp4", set("weight_scale", nan), 1, "not_finite: " + up + ".weight_scale"},
       {"nvfp4", set("weight_scale", -1), 1, "bad_scale: " + up + ".weight_scale"},
       {"nvfp4", set("weight_global_scale", 0), 1, "bad_scale: " + up + ".weight_global_scale"},
       {"nvfp4", invert("weight_global_scale"), 1, "global_scale_convention: " + up + ".weight_global_scale"},
       {"nvfp4", drop("weight_global_scale"), 1, "missing_tensor: " + up + ".weight_global_scale"},
       {"nvfp4", reshape("weight_scale", {8, 256}), 1, "misshapen: " + up + ".weight_scale"},
       {"nvfp4", swizzle_keys, 1, "swizzled_scales: model.layers.0.self_attn.k_proj.weight_scale"},
       {"modelopt", invert("weight_scale_2"), 1, "global_scale_convention: " + up + ".weight_scale_2"},
       {"modelopt", invert("input_scale"), 1, "global_scale_convention: " + up + ".input_scale"},
       {"modelopt", drop("input_scale"), 1, "missing_tensor: " + up + ".input_scale"},
       {"modelopt", set("input_scale", 0.02), 0, "fused_input_scales"},
       {"packed", drop("weight_zero_point"), 1, "missing_tensor: " + up + ".weight_zero_point"},
       {"packed", drop("weight_shape"), 1, "missing_tensor: " + up + ".weight_shape"},
       {"packed", set("weight_shape", 255), 1, "misshapen: " + up + ".weight_packed"},
       {"packed", set("weight_shape", -1), 1, "misshapen: " + up},
       {"packed", reshape("weight_scale", {4, 256}), 1, "misshapen: " + up + ".weight_scale"},
       {"packed", set("weight_scale", -0.01), 0, "warning    bad_scale"}});
  SchemeDraft draft = draft_of("nvfp4");
  invert("weight_global_scale")(draft);
  EXPECT_THAT(run({"dequantize", save(draft), "-o", plain}), Ends(2, "global_scale_convention"));
}

TEST_F(SchemeModels, SwizzledScalesOfTheRightShapeShowInTheirValues) {
  Random random(1);
  SchemeDraft draft = draft_of("nvfp4");
  Tensor& scales = draft.up("weight_scale");
  // As in a trained layer, some outputs have larger weights than others.
  for (Index row = 0; row < scales.shape()[0]; ++row) {
    const double factor = std::exp2(-2 * random.uniform());
    for (Index i = row * scales.shape()[1]; i < (row + 1) * scales.shape()[1]; ++i)
      scales.set(i, factor * scales.at(i));
  }
  EXPECT_THAT(run({"inspect", save(draft)}), Ends(0, "Warnings: 0."));
  scales = swizzle::apply(scales).reshaped(scales.shape());
  EXPECT_THAT(run({"inspect", save(draft)}), Ends(0, "swizzled_scales: " + up));
}

TEST_F(SchemeModels, FaultsOfTheConfigAreNamed) {
  const auto weights_say = [](const char* key, const ordered_json& value) {
    return [=](SchemeDraft& d) { d.group()["weights"][key] = value; };
  };
  const auto config_says = [](const char* key, const char* value) {
    return [=](SchemeDraft& d) { d.config[key] = parse_json(value); };
  };
  const auto add_earlier_pattern = [](SchemeDraft& d) {
    ordered_json other = d.group();
    other.update({{"targets", {"re:.*down_proj"}}, {"weights", {{"num_bits", 8}}}});
    d.group()["targets"].push_back("model.layers.0.mlp.down_proj");
    d.config["config_groups"] = {{"other", other}, {"all", d.group()}};
  };
  expect_each_named(
      {{"packed", weights_say("num_bits", 8), 1, "says num_bits = 8"},
       {"packed", weights_say("group_size", 64), 1, "says groups of 64"},
       {"packed", weights_say("symmetric", true), 1, "says symmetric = true"},
       {"packed", weights_say("actorder", "group"), 1, "missing_tensor: " + up + ".weight_g_idx"},
       {"packed", weights_say("actorder", "weight"), 0, "Warnings: 0."},
       {"packed", config_says("ignore", "[]"), 1, "lm_head: config.json has it quantized"},
       {"packed", config_says("ignore", R"(["lm_head", "re:.*down"])"), 1,
        "down_proj: config.json leaves the layer unquantized"},
       {"packed", add_earlier_pattern, 0, "rule_order: model.layers.0.mlp.down_proj"},
       {"packed", config_says("ignore", R"-(["re:("])-"), 2, "no regular expression"},
       {"packed", weights_say("num_bits", "four"), 2, "the group 'all': the field 'num_bits'"},
       {"nvfp4", [](SchemeDraft& d) { d.config = config_for("modelopt"); }, 1,
        "calls for the names weight and weight_scale_2"},
       {"mxfp4", [](SchemeDraft& d) { d.config = config_for("nvfp4"); }, 1, "says that the format is nvfp4"},
       {"fp8", config_says("activation_scheme", R"("static")"), 1, "missing_tensor: " + up + ".input_scale"},
       {"fp8", config_says("modules_to_not_convert", R"(["mlp.gate", "model.layers.1*"])"), 0, "Warnings: 0."},
       {"fp8", config_says("ignored_layers", R"(["model.layers.*.mlp"])"), 1, "leaves the layer unquantized"},
       // What cannot be read.
       {"packed", [](SchemeDraft& d) { d.group()["format"] = "mxfp8-quantized"; }, 3, "mxfp8-quantized"},
       {"packed", config_says("format", R"("marlin-24")"), 3, "marlin-24"},
       {"packed", config_says("sparsity_config", R"({"format": "sparse-24-bitmask"})"), 3, "sparse-24-bitmask"},
       {"packed", config_says("transform_config", R"({"config_groups": {"u": {}}})"), 3, "transform_config"},
       {"mxfp4", weights_say("num_bits", 6), 3, "float of 6 bits"},
       {"modelopt", config_says("quant_algo", R"("NVFP4_AWQ")"), 3, "NVFP4_AWQ"},
       {"fp8", [](SchemeDraft& d) { d.up("weight") = Tensor({DType::kF8E4M3Fnuz, {256, 128}}); }, 3, "F8_E4M3FNUZ"}});
}

TEST_F(SchemeModels, FusedLayersThatDifferAreFaultsButCanBeRead) {
  SchemeDraft draft = draft_of("nvfp4");
  draft.up("weight_global_scale").set(0, 1024);
  EXPECT_THAT(run({"inspect", save(draft)}), Ends(1, "fused_global_scales: model.layers.0.mlp.gate_up_proj"));
  EXPECT_EQ(verdict_of(0), "misreads");
  EXPECT_EQ(verdict_of(1), "loads");
  EXPECT_THAT(run({"dequantize", copy, "-o", plain}), Ends(0, "warning    fused_global_scales"));

  draft = draft_of("packed");
  std::erase_if(draft.tensors, [&](const auto& entry) { return entry.first.starts_with(up); });
  draft.tensors[up + ".weight"] = SafetensorsFile(weights).read(up + ".weight");
  draft.config["ignore"].push_back(up);
  EXPECT_THAT(run({"inspect", save(draft)}), Ends(1, "fused_schemes: model.layers.0.mlp.gate_up_proj"));
  EXPECT_EQ(verdict_of(0), "refuses");
}

TEST_F(SchemeModels, DequantizeRoundsOnceAndRefusesToOverflow) {
  const auto weights_in = [&](const std::string& folder, const Arguments& options) {
    succeed(Arguments{"dequantize", folder, "-o", plain} + options);
    return SafetensorsFile(plain).read(up + ".weight");
  };
  succeed(convert({"--format", "gptq", "--asym", "--rtn"}));
  for (const std::string& folder : {converted, save(draft_of("modelopt"))}) {
    const Floats exact = to_matrix<float>(weights_in(folder, {"--dtype", "f32"}));
    EXPECT_TRUE(exact != exact.unaryExpr(&round_to_half));
    EXPECT_TRUE(weights_in(folder, {"--dtype", "f16"}) == as_f16(exact));
    EXPECT_TRUE(weights_in(folder, {"--dtype", "bf16"}) == to_tensor(DType::kBF16, exact));
    EXPECT_EQ(weights_in(folder, {}).dtype(), folder == converted ? DType::kF16 : DType::kF32);
  }

  SchemeDraft draft = draft_of("mxfp4");
  draft.up("weight_scale").set(0, kE8M0Bias + 20);
  EXPECT_EQ(weights_in(save(draft), {}).dtype(), DType::kBF16);
  EXPECT_THAT(run({"dequantize", copy, "-o", scratch / "never", "--dtype", "f16"}),
              Ends(2, up + " is too large for F16"));
  EXPECT_FALSE(fs::exists(scratch / "never"));
}

TEST_F(SchemeModels, AnAsymmetricModelGetsIntoVllmByRepacking) {
  const auto repack_from = [&](const Arguments& format) {
    succeed(convert(format + Arguments{"-nr"}));
    fs::remove_all(copy);
    return run({"repack", converted, "--to", "compressed-tensors", "-o", copy});
  };
  for (const Arguments& format : {Arguments{"--format", "awq"}, Arguments{"--format", "gptq", "--asym"}}) {
    ASSERT_THAT(repack_from(format), Ends(0, "It dequantizes to the same bits"));
    EXPECT_EQ(verdict_of(0), "loads");
    EXPECT_THAT(run({"inspect", copy, "--against", model}), Ends(0, "Faults: 0. Warnings: 0."));
    const double before = succeed(score(converted)).at("perplexity");
    EXPECT_NEAR(succeed(score(copy)).at("perplexity").get<double>() / before, 1, 1e-3);
  }
  EXPECT_THAT(run({"inspect", converted}), Ends(0, "repack --to compressed-tensors"));
  EXPECT_THAT(repack_from({"--format", "gptq", "--act-order", "--group-size", "32"}),
              Ends(2, "it has activation order"));
  EXPECT_THAT(repack_from({"--format", "gptq", "--group-size", "96"}), Ends(2, "no short last group"));
  EXPECT_THAT(run({"repack", save(draft_of("packed")), "--to", "compressed-tensors", "--tp", "2", "--merge-gate-up",
                   "-o", scratch / "ranks"}),
              Ends(0, "Faults: 0. Warnings: 0."));
  EXPECT_THAT(run({"repack", save(draft_of("w8a8")), "--to", "gptq", "-o", scratch / "never"}),
              Ends(2, "quantized activations"));
}

}  // namespace
}  // namespace quantcheck
