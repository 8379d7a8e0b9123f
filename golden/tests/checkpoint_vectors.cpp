// The vectors in compressed-tensors/, and those in fp8-fp4/ that hold a checkpoint's tensors. The program reads them.
#include "checkpoint/config.hpp"
#include "device/runner/testing.hpp"
#include "golden/tests/vector_file.hpp"
#include "io/files.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;
using nlohmann::ordered_json;

class CheckpointVectors : public testing::Test {
 protected:
  void SetUp() override {
    if (vectors_root() != committed_vectors() && !(fs::exists(folder) && fs::exists(narrow_floats)))
      GTEST_SKIP() << vectors_root() << " lacks compressed-tensors/ or fp8-fp4/";
  }

  // Those whose names start with "ckpt_", or all others.
  [[nodiscard]] std::set<fs::path> entries(bool of_checkpoints, const std::string& extension) const {
    std::set<fs::path> found;
    for (const fs::path& path : fs::directory_iterator(folder)) {
      const std::string name = path.filename();
      if (path.extension() == extension && name.starts_with("ckpt_") == of_checkpoints && !name.starts_with('.'))
        found.insert(path);
    }
    EXPECT_FALSE(found.empty()) << folder;
    return found;
  }

  // The checkpoint must have no fault, and no warning but of that kind.
  TensorMap dequantize_model(const fs::path& model, const std::vector<std::string>& options = {},
                             const std::string& warning = "") const {
    std::vector<std::string> words{built_installation().program, "dequantize", model, "-o", scratch / "plain", "--json",
                                   scratch / "report.json"};
    words.insert(words.end(), options.begin(), options.end());
    const auto [ending, text] = run_and_transcribe({words});
    if (ending.code != 0 || ending.signal != 0) throw std::runtime_error(text);
    const ordered_json report = read_json(scratch / "report.json");
    for (const ordered_json& remark : report.at("warnings"))
      EXPECT_TRUE(!warning.empty() && json_text(remark, "kind").starts_with(warning)) << remark;
    return SafetensorsFile(scratch / "plain").read_all();
  }

  // Each name is appended to the layer's.
  [[nodiscard]] fs::path save_layer(const TensorMap& stored, const ordered_json& config,
                                    const std::string& prefix = "layer.") const {
    TensorMap tensors;
    for (const auto& [leaf, tensor] : stored) tensors[prefix + leaf] = tensor;
    fs::remove_all(scratch / "model");
    write_file_atomically(scratch / "model/model.safetensors", serialize_safetensors(tensors, {}));
    if (config.contains("quantization")) {
      write_json(scratch / "model/hf_quant_config.json", config);
    } else if (!config.empty()) {
      write_json(scratch / "model/config.json", {{"quantization_config", config}});
    }
    return scratch / "model";
  }

  static ordered_json config_of(const SafetensorsFile& file) {
    return {{"quant_method", "compressed-tensors"},
            {"config_groups", {{"only", parse_json(metadata_named(file.metadata(), "scheme"))}}}};
  }

  static TensorMap stored_part(const SafetensorsFile& file) {
    TensorMap stored = file.read_all();
    stored.erase("W");
    stored.erase("dequant");
    return stored;
  }

  ScratchFolder scratch;
  fs::path folder = vectors_root() / "compressed-tensors";
  fs::path narrow_floats = vectors_root() / "fp8-fp4";
};

TEST_F(CheckpointVectors, EachLayerIsReadAsUpstreamReadsIt) {
  for (const fs::path& path : entries(false, ".safetensors")) {
    const SafetensorsFile file(path);
    const TensorMap wanted{{"layer.weight", file.read("dequant")}};
    EXPECT_TRUE(dequantize_model(save_layer(stored_part(file), config_of(file))) == wanted) << path;
    // The tensors alone say as much.
    EXPECT_TRUE(dequantize_model(save_layer(stored_part(file), {}), {}, "no_config") == wanted) << path;
  }
}

TEST_F(CheckpointVectors, EachLayerIsWrittenAsUpstreamWritesIt) {
  for (const fs::path& path : entries(false, ".safetensors")) {
    const SafetensorsFile file(path);
    const ModelConfig config{.quantization = {parse_quant_config(config_of(file))}};
    const ModuleScheme& scheme = *config.scheme_of("layer");
    const RowFormat& format = *scheme.format->as_row_format();
    const Tensor weights = file.read("W");
    TensorMap wanted = stored_part(file);
    std::erase_if(wanted, [](const auto& entry) { return entry.first.starts_with("input_"); });

    StoredLayer layer = format.layer_for(weights.shape()[1], weights.shape()[0], scheme.weights, weights.dtype());
    layer.has_g_idx = scheme.has_act_order;
    layer.row.has_padded_words = path.stem().string().ends_with("padded_words");
    const Indices g_idx =
        layer.has_g_idx ? indices_in(wanted, kGroupIndexName) : consecutive_groups(layer.k, layer.group_size);
    const TensorMap found = format.write(layer, to_matrix<float>(weights).transpose(), weights.dtype(), g_idx);
    EXPECT_EQ(found.size(), wanted.size()) << path;
    for (const auto& [leaf, tensor] : wanted) EXPECT_TRUE(tensor_named(found, leaf) == tensor) << path << ": " << leaf;
  }
}

TEST_F(CheckpointVectors, EachCheckpointGivesItsExpectedWeights) {
  for (const fs::path& model : entries(true, "")) {
    const TensorMap wanted = SafetensorsFile(model.string() + ".expected.safetensors").read_all();
    // Each of its NVFP4 modules has global scales of its own.
    const bool is_nvfp4 = read_file(model / "config.json").find("nvfp4") != std::string::npos;
    EXPECT_TRUE(dequantize_model(model, {}, is_nvfp4 ? "fused_" : "") == wanted) << model;
  }
}

TEST_F(CheckpointVectors, ModulesGetUpstreamsGroups) {
  const ordered_json table = read_json(folder / "targets.json");
  ASSERT_FALSE(table.at("cases").empty());
  for (const ordered_json& entry : table.at("cases")) {
    ordered_json fields{{"quant_method", "compressed-tensors"}, {"ignore", entry.at("ignore")}};
    for (const auto& group : entry.at("targets").items())
      fields["config_groups"][group.key()]["targets"] = group.value();
    const Schemes schemes = parse_schemes(fields).value_or(Schemes());
    ordered_json found;
    for (const ordered_json& module : table.at("modules")) {
      const SchemeGroup* group = schemes.group_of(module[0]);
      found.push_back(group == nullptr ? ordered_json() : ordered_json(group->name));
    }
    EXPECT_EQ(found, entry.at("group")) << fields;
  }
}

TEST_F(CheckpointVectors, ModelOptsNvfp4IsReadUnderEitherConfig) {
  const SafetensorsFile file(narrow_floats / "nvfp4.safetensors");
  TensorMap stored{{"input_scale", as_f32(std::vector{1 / file.read("x.global_scale").at(0)}).reshaped({})}};
  for (const char* leaf : {"weight", "weight_scale", "weight_scale_2"}) stored[leaf] = file.read(leaf);
  for (const ordered_json& config : {ordered_json{{"quantization", {{"quant_algo", "NVFP4"}, {"group_size", 16}}}},
                                     ordered_json{{"quant_method", "modelopt"}, {"quant_algo", "NVFP4"}}})
    EXPECT_TRUE(dequantize_model(save_layer(stored, config)).at("layer.weight") == file.read("dequant")) << config;
}

TEST_F(CheckpointVectors, GptOssIsReadUnderEitherNaming) {
  const SafetensorsFile file(narrow_floats / "mxfp4_gpt_oss.safetensors");
  const TensorMap stored{{"blocks", file.read("blocks")}, {"scales", file.read("scales")}};
  const std::string original = "block.0.mlp.mlp1_weight";
  EXPECT_TRUE(dequantize_model(save_layer(stored, {}, original + "."), {}, "partial_model").at(original + ".weight") ==
              file.read("dequant"));
  const std::string hub = "model.layers.0.mlp.experts.down_proj";
  EXPECT_TRUE(dequantize_model(save_layer(stored, {{"quant_method", "mxfp4"}}, hub + "_")).at(hub + ".weight") ==
              file.read("dequant"));
}

// These files have no dequantized weights, so the formula of docs/formats/fp8.md stands in.
TEST_F(CheckpointVectors, TheScalesOfFp8BlocksMultiply) {
  for (const char* name : {"fp8_block.safetensors", "fp8_block_ue8m0.safetensors"}) {
    const SafetensorsFile file(narrow_floats / name);
    const TensorMap stored{{"weight", file.read("weight")}, {"weight_scale_inv", file.read("weight_scale_inv")}};
    const Floats codes = floats_in(stored, "weight");
    const Floats scales = floats_in(stored, "weight_scale_inv");
    const Floats wanted = tabulate<float>(codes.rows(), codes.cols(),
                                          [&](Index n, Index k) { return codes(n, k) * scales(n / 128, k / 128); });
    const Floats original = to_matrix<float>(file.read("W"));
    EXPECT_LT((wanted - original).norm(), original.norm() / 16);
    const fs::path model = save_layer(stored, {{"quant_method", "fp8"}, {"weight_block_size", {128, 128}}});
    EXPECT_TRUE(dequantize_model(model).at("layer.weight") == as_f32(wanted)) << name;
    EXPECT_TRUE(dequantize_model(model, {"--dtype", "bf16"}).at("layer.weight") == to_tensor(DType::kBF16, wanted))
        << name;
  }
}

}  // namespace
}  // namespace quantcheck
