// inspect and dequantize.
#include "cli/tests/draft.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

class Inspect : public Program {
 protected:
  Transcript inspect(const Draft& draft, std::vector<std::string> more = {}) {
    more.insert(more.begin(), {"inspect", draft.save(model), "--json", report});
    return quantcheck(more);
  }
  Transcript against_original(const Draft& draft) {
    write_file_atomically(scratch / "original/model.safetensors", serialize_safetensors(draft.originals, {}));
    return inspect(draft, {"--against", scratch / "original"});
  }
  // Two shards and their index, as links into a hub cache.
  void save_as_shards(const Draft& draft, const std::string& left_out = "") {
    draft.save(model);
    std::filesystem::remove(model / "model.safetensors");
    std::array<TensorMap, 2> shards;
    ordered_json index;
    for (const auto& [name, tensor] : draft.tensors) {
      const std::size_t shard = index["weight_map"].size() % 2;
      index["weight_map"][name] = fmt::format("{}.safetensors", shard);
      if (name != left_out) shards.at(shard)[name] = tensor;
    }
    for (const int shard : {0, 1}) {
      write_file_atomically(scratch / fmt::format("blobs/{}", shard), serialize_safetensors(shards.at(shard), {}));
      std::filesystem::create_symlink(fmt::format("../blobs/{}", shard), model / fmt::format("{}.safetensors", shard));
    }
    write_json(model / "model.safetensors.index.json", index);
  }

  std::filesystem::path model = scratch / "model";
  std::string up = kUp;
};

TEST_F(Inspect, SoundCheckpointsRaiseNoFaultAndDequantize) {
  const std::vector<DraftOptions> all{{"gptq"},
                                      {"gptq", 3, 32, false, true},
                                      {"gptq", 8, -1, true, true},
                                      {"gptq", 2, 64, false},
                                      {"gptq", 4, 128, true, false, 192},
                                      {"gptq_v2", 3},
                                      {"gptq_v2", 4, 32, false, true},
                                      {"gemm", 4, 64, false},
                                      {"gemv", 4, 32, false},
                                      {"gemv", 4, 128, false},
                                      {"gemv_fast", 4, 64, false},
                                      {"marlin"},
                                      {"marlin", 4, -1},
                                      {"exl2", 3, 32, true, true}};
  for (const DraftOptions& options : all) {
    const Draft draft(options);
    SCOPED_TRACE(draft.config.dump());
    EXPECT_THAT(against_original(draft), Ends(0, "Quantized layers: 3. Faults: 0."));
    EXPECT_LT(read_json(report)["layers"][0]["error"], 2.0 / (1 << options.bits));
    EXPECT_THAT(quantcheck({"inspect", model, "--headers"}), Ends(0, "Faults: 0."));
    // The tensors alone say as much.
    for (const bool has_config : {true, false}) {
      if (!has_config && options.format == "gptq_v2" && !options.symmetric) continue;
      if (!has_config) std::filesystem::remove(model / "config.json");
      ASSERT_THAT(quantcheck({"dequantize", model, "-o", scratch / "plain.safetensors"}), Ends(0, "Wrote"));
      EXPECT_TRUE(SafetensorsFile(scratch / "plain.safetensors").read_all() == draft.expected) << has_config;
    }
  }
}

TEST_F(Inspect, ListsWhatFitsEachLayer) {
  ASSERT_THAT(inspect(Draft()), Ends(0, "Tensor-parallel sizes that fit every layer: 1, 2\n"));
  const ordered_json layers = read_json(report)["layers"];
  EXPECT_EQ(layers[2]["name"], kUp);
  EXPECT_EQ(layers[2]["tensor_parallel"], ordered_json({1, 2, 4, 8}));
  EXPECT_EQ(layers[2]["kernels"], ordered_json({"gptq", "exllama", "gptq_marlin", "marlin"}));
  EXPECT_DOUBLE_EQ(layers[2]["bits_per_weight"], 4 + (16 + 4) / 128.0 + 32 / 256.0);
  EXPECT_THAT(inspect(Draft({"gptq", 3, 32, false})), Ends(0, "kernels gptq\n"));
}

struct PlantedDamage {
  const char* format;
  std::function<void(Draft&)> plant;
  int status;
  std::string says;
};

void clear(Tensor& tensor) { tensor = Tensor(tensor.spec()); }
std::function<void(Draft&)> setting(const char* key, const ordered_json& value) {
  return [=](Draft& draft) { draft.config[key] = value; };
}

TEST_F(Inspect, NamesEachDamagedTensor) {
  const std::vector<PlantedDamage> all{
      {"gptq", [&](Draft& d) { d.tensors.erase(up + ".qweight"); }, 1, "missing_tensor: " + up + ".qweight"},
      {"gemm", [&](Draft& d) { d.tensors.erase(up + ".qzeros"); }, 1, "missing_tensor: " + up + ".qzeros"},
      {"gemm", [&](Draft& d) { d.tensors.erase(up + ".qweight"); }, 1, "missing_tensor: " + up + ".qweight"},
      {"marlin", [&](Draft& d) { d.tensors.erase(up + ".B"); }, 1, "missing_tensor: " + up + ".B"},
      {"exl2", [&](Draft& d) { d.tensors.erase(up + ".q_invperm"); }, 1, "missing_tensor: " + up + ".q_invperm"},
      {"gptq", [&](Draft& d) { d.tensors.erase(up + ".g_idx"); }, 0, "missing_tensor: " + up + ".g_idx"},
      {"gptq", [](Draft& d) { clear(d.up("qweight")); }, 1, "all_zero: " + up + ".qweight"},
      {"gemm", [](Draft& d) { clear(d.up("scales")); }, 1, "all_zero: " + up + ".scales"},
      {"gptq", [](Draft& d) { d.up("scales").set(300, HUGE_VAL); }, 1,
       "not_finite: " + up + ".scales: its element [1, 44]"},
      {"exl2", [](Draft& d) { d.up("q_scale_max").set(7, std::nan("")); }, 1, "not_finite: " + up + ".q_scale_max"},
      {"gptq", [](Draft& d) { d.tensors["model.embed_tokens.weight"].set(9, std::nan("")); }, 1,
       "not_finite: model.embed_tokens.weight"},
      {"gptq", [](Draft& d) { d.up("scales") = d.up("scales").reshaped({256, 2}); }, 1, "misshapen: " + up + ".scales"},
      {"gptq", [](Draft& d) { d.up("qweight") = Tensor({kI32, {31, 256}}); }, 1, "misshapen: " + up + ".qweight"},
      {"gptq", [](Draft& d) { d.up("bias") = Tensor({kF16, {255}}); }, 1, "misshapen: " + up + ".bias"},
      {"gptq", [](Draft& d) { d.up("g_idx").set(5, 2); }, 1, "bad_g_idx: " + up + ".g_idx: its element [5] is 2"},
      {"gptq", [](Draft& d) { clear(d.up("g_idx")); }, 1, "bad_g_idx"},
      {"exl2", [](Draft& d) { d.up("q_invperm").set(5, 4); }, 1, "bad_permutation: " + up + ".q_invperm"},
      {"exl2", [](Draft& d) { d.up("q_groups").set(2, 7); }, 1, "bad_groups"},
      {"exl2", [](Draft& d) { d.up("q_groups").set(0, 4), d.up("q_groups").set(2, 5), d.up("q_groups").set(3, 4); }, 1,
       "misread_upstream"},
      {"gptq", [&](Draft& d) { d.tensors[up + ".weight"] = d.originals[up + ".weight"]; }, 0,
       "unused_tensor: " + up + ".weight"}};
  for (const PlantedDamage& damage : all) {
    Draft draft({damage.format});
    damage.plant(draft);
    EXPECT_THAT(inspect(draft), Ends(damage.status, damage.says));
    EXPECT_EQ(read_json(report)["faults"].size(), damage.status) << damage.says;
    if (damage.status == 0) continue;
    EXPECT_THAT(quantcheck({"dequantize", model, "-o", scratch / "never"}), Ends(2, damage.says));
    EXPECT_FALSE(std::filesystem::exists(scratch / "never"));
  }
}

TEST_F(Inspect, NamesEachConfigThatContradictsTheTensors) {
  const std::vector<PlantedDamage> all{
      {"gptq", setting("bits", 8), 1, "says bits = 8"},
      {"gptq", setting("group_size", 64), 1, "says group_size = 64"},
      {"gemv", setting("group_size", 256), 1, "says group_size = 256"},
      {"gemv", setting("version", "GEMM"), 1, "says that the format is awq;"},
      {"gemm", setting("version", "marlin"), 1, "says that the format is marlin"},
      {"marlin", setting("checkpoint_format", nullptr), 1, "says that the format is gptq"},
      {"marlin", [](Draft& d) { d.config.erase("checkpoint_format"), d.config["is_marlin_format"] = true; }, 0,
       "old_spelling"},
      {"marlin", setting("format", "gptq"), 1, "'format' says gptq"},
      {"gptq", setting("checkpoint_format", "gptq_v2"), 1, "symmetric v1 (gptq) layer"},
      {"gptq_v2", setting("checkpoint_format", "GPTQ"), 1, "symmetric v2 (gptq_v2) layer"},
      {"gptq", setting("dynamic", {{"-:.*up_", ordered_json::object()}}), 1,
       up + ": config.json leaves the layer unquantized"},
      {"gptq", setting("dynamic", {{"-:up_", ordered_json::object()}}), 0, "Warnings: 0"},
      {"gptq", setting("dynamic", {{"+:.*up_", {{"bits", 4}}}, {"-:.*up_", ordered_json::object()}}), 0, "rule_order"},
      {"gptq", setting("modules_in_block_to_quantize", ordered_json::parse(R"([["mlp.up_proj"], ["mlp.gate_proj"]])")),
       1, "down_proj: config.json leaves"},
      {"gemm", setting("modules_to_not_convert", {"gate"}), 1, "gate_proj: config.json leaves"},
      {"gptq", [](Draft& d) { d.add_layer("lm_head"); }, 1, "does not set lm_head"},
      {"gptq", [](Draft& d) { d.add_layer("lm_head"), d.config["lm_head"] = true; }, 0, "Quantized layers: 4"},
      {"gptq", [](Draft& d) { d.add_layer("model.layers.0.self_attn.q_proj"), d.config["qkv_quantized"] = false; }, 1,
       "q_proj: config.json leaves"},
      {"gptq", [](Draft& d) { d.add_layer("model.layers.0.mlp.gate"); }, 0, "no autoround_version"},
      {"gptq", [](Draft& d) { d.options.symmetric = false, d.add_layer(kUp); }, 1, "says sym = true"},
      {"gptq", [](Draft& d) { d.order = d.random.permutation(256), d.add_layer(kUp); }, 1, "says desc_act = false"}};
  for (const PlantedDamage& damage : all) {
    Draft draft({damage.format});
    damage.plant(draft);
    EXPECT_THAT(inspect(draft), Ends(damage.status, damage.says));
    EXPECT_THAT(quantcheck({"dequantize", model, "-o", scratch / "plain"}), Ends(damage.status, "Wrote"));
    EXPECT_TRUE(SafetensorsFile(scratch / "plain").read_all() == draft.expected) << damage.says;
  }
}

TEST_F(Inspect, FindsWhatOnlyTheOtherLayersShow) {
  Draft draft({"gptq", 4, 32, true, true});
  draft.config.erase("desc_act");
  draft.tensors.erase(up + ".g_idx");
  EXPECT_THAT(inspect(draft), Ends(1, "other layers have activation order"));
  draft.tensors = draft.originals;
  EXPECT_THAT(inspect(draft), Ends(1, "no layer is quantized"));
}

TEST_F(Inspect, AnAsymmetricLayersConventionIsCertainOnlyAgainstTheOriginal) {
  for (const auto& [truth, label] : {std::pair("gptq", "gptq_v2"), std::pair("gptq_v2", "gptq")}) {
    Draft draft({truth, 4, 32, false});
    EXPECT_THAT(inspect(draft), Ends(0, "Warnings: 0"));
    draft.config["checkpoint_format"] = label;
    EXPECT_THAT(inspect(draft), Ends(0, "warning    zero_convention"));
    EXPECT_THAT(against_original(draft), Ends(1, "fault      zero_convention"));
    const std::string best = read_json(report)["layers"][0]["best_reader"];
    ASSERT_THAT(quantcheck({"dequantize", model, "--zeros", best, "-o", scratch / "plain"}), Ends(0, "Wrote"));
    EXPECT_TRUE(SafetensorsFile(scratch / "plain").read_all() == draft.expected);
  }
  Draft draft({"gptq", 4, 32, false});
  draft.up("qzeros").set(0, -1);
  EXPECT_THAT(inspect(draft), Ends(0, "a zero point of 16 to vLLM"));
  std::swap(draft.originals[up + ".weight"], draft.originals[std::string(kGate) + ".weight"]);
  EXPECT_THAT(against_original(draft), Ends(1, "unlike_original: " + up));
  draft = Draft();
  draft.originals.erase(up + ".weight");
  EXPECT_THAT(against_original(draft), Ends(3, "no_original: " + up));
}

TEST_F(Inspect, ReadsShardsThroughLinksAndFindsWhatTheyLack) {
  const Draft draft;
  save_as_shards(draft);
  EXPECT_THAT(quantcheck({"inspect", model}), Ends(0, "Quantized layers: 3. Faults: 0. Warnings: 0"));
  save_as_shards(draft, up + ".qweight");
  EXPECT_THAT(quantcheck({"inspect", model}), Ends(1, "missing_tensor: " + up + ".qweight: the index puts it in"));
  save_as_shards(draft);
  for (const char* outside : {"../blobs/0", "/etc/passwd", ".."}) {
    write_json(model / "model.safetensors.index.json", {{"weight_map", {{"x", outside}}}});
    EXPECT_THAT(quantcheck({"inspect", model}), Ends(2, "outside the folder"));
  }
  std::filesystem::remove(model / "model.safetensors.index.json");
  EXPECT_THAT(quantcheck({"inspect", model}), Ends(0, "Quantized layers: 3"));
  EXPECT_THAT(quantcheck({"dequantize", model, "-o", scratch / "blobs/0"}), Ends(2, "no earlier output"));
  std::filesystem::resize_file(scratch / "blobs/0", std::filesystem::file_size(scratch / "blobs/0") - 10);
  EXPECT_THAT(quantcheck({"inspect", model}), Ends(1, "10 of its"));
}

TEST_F(Inspect, RefusesOtherFormatsByNameAndInputPastItsLimits) {
  const auto with_file = [&](const char* name, const std::string& content) {
    std::filesystem::remove_all(model);
    write_file_atomically(model / name, content);
    return quantcheck({"inspect", model});
  };
  const auto with_header = [&](const std::string& header) {
    const std::uint64_t length = header.size();
    return with_file("a.safetensors", std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header);
  };
  EXPECT_THAT(with_file("config.json", R"({"quantization_config": {"quant_method": "bitsandbytes"}})"),
              Ends(3, "bitsandbytes"));
  EXPECT_THAT(with_file("pytorch_model.bin", "PK"), Ends(3, "pickle"));
  EXPECT_THAT(with_file("notes.txt", ""), Ends(2, "no .safetensors file"));
  EXPECT_THAT(with_file("a.safetensors", "version https://git-lfs"), Ends(2, "Git LFS"));
  EXPECT_THAT(with_file("a.safetensors", std::string(8, '\x7f')), Ends(2, "the limit is"));
  EXPECT_THAT(with_file("quant_config.json", R"({"w_bit": "four"})"), Ends(2, "'w_bit' must be a whole number"));
  EXPECT_THAT(with_file("config.json", std::string(100'000, '[')), Ends(2, "deeper than 64"));
  EXPECT_THAT(with_header("{" + std::string(600'000, ':')), Ends(2, "more than 500000 keys"));
  EXPECT_THAT(with_header(R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})"),
              Ends(2, "too large"));
  Draft draft;
  draft.config["dynamic"] = {{"(.*.*)*[!?]", ordered_json::object()}};
  EXPECT_THAT(inspect(draft), Ends(2, "match limit"));
}

std::string shouted(std::string text) {
  for (const char* word : {"\"gptq\",", "\"awq\"", "\"gemm\"", "\"auto-round\"", ":auto_gptq", "\"int32\""}) {
    std::string upper = word;
    std::ranges::transform(upper, upper.begin(), [](char c) { return static_cast<char>(std::toupper(c)); });
    if (text.find(word) != std::string::npos) text = replaced(text, word, upper);
  }
  return text;
}

// The configs are not in the repository.
TEST_F(Inspect, ReadsPublicConfigsHoweverTheyAreSaved) {
  const char* folder = std::getenv("QUANTCHECK_PUBLIC_CONFIGS");
  if (folder == nullptr) GTEST_SKIP() << "QUANTCHECK_PUBLIC_CONFIGS is not set";
  const std::map<std::string, std::string> all{
      {"autogptq-3bit-actorder/quantize_config.json", "gptq, bits 3, group_size 128, desc_act true, sym true\n"},
      {"autogptq-8bit-nogroups/quantize_config.json", "gptq, bits 8, group_size -1, desc_act true, sym true\n"},
      {"optimum-4bit/quantize_config.json", "gptq, bits 4, group_size 128, desc_act false, sym true\n"},
      {"autoawq-old-spelling/quant_config.json", "awq, bits 4, group_size 128\n"},
      {"awq-qwen2-vl/config.json", "awq, bits 4, group_size 128, modules_to_not_convert [\"visual\"]\n"},
      {"autoround-4bit/quantization_config.json", "gptq, bits 4, group_size 128, sym true, by AutoRound\n"},
      {"gptqmodel-5.6/quantize_config.json", "gptq, bits 4, group_size 128, desc_act false, sym true\n"},
      {"dynamic-lm-head/quantize_config.json",
       "gptq, bits 4, group_size 128, desc_act false, sym true, with lm_head, 11 rules\n"}};
  for (const auto& [file, summary] : all) {
    const std::string text = read_file(std::filesystem::path(folder) / file);
    std::string crlf;
    for (const char c : text) crlf += c == '\n' ? "\r\n" : std::string(1, c);
    for (const std::string& copy :
         {text, "\xef\xbb\xbf" + text, crlf, nlohmann::json::parse(text).dump(), shouted(text)}) {
      write_file_atomically(scratch / file, copy);
      EXPECT_THAT(quantcheck({"inspect", (scratch / file).parent_path()}), Ends(3, ".json: " + summary));
    }
  }
  Draft draft;
  draft.config = read_json(std::filesystem::path(folder) / "dynamic-lm-head/quantize_config.json");
  draft.options.bits = 8;
  draft.add_layer("lm_head");
  EXPECT_THAT(inspect(draft), Ends(0, "Faults: 0"));
}

TEST_F(Inspect, CheckRunsKernelsOnAQuantizedModelsOwnCodes) {
  for (const auto& [options, contract] :
       std::vector<std::pair<DraftOptions, const char*>>{{{"gptq", 3, 64, false, true}, "gptq.matmul.cpu"},
                                                         {{"gemv", 4, 64, false}, "awq.matmul.cpu"},
                                                         {{"exl2", 3, 32, true, true}, "exl2.matmul.cpu"}}) {
    EXPECT_THAT(
        quantcheck({"check", contract, "--device", "cpu", "--model", Draft(options).save(model), "--layers", "1"}),
        Ends(0, "1 from the model (1 with its own codes)"));
  }
}

}  // namespace
}  // namespace quantcheck
