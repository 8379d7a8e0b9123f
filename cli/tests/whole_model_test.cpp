// What `inspect` says of a model as a whole, and `dequantize` and `repack` on layers of many strips.
#include "checkpoint/checkpoint.hpp"
#include "cli/tests/tiny_model.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

class WholeModel : public TinyModel {
 protected:
  void make_converted(const Arguments& format, const std::string& config = R"({"num_key_value_heads": 4})") {
    make(config);
    succeed(convert(format + Arguments{"-nr"}));
  }

  // Inspects a copy of the converted model, as `edit` leaves its tensors.
  Transcript inspect_edited(const std::function<void(TensorMap&)>& edit, const Arguments& options = {}) const {
    fs::remove_all(copy);
    fs::copy(converted, copy);
    edit_tensors(copy + "/model.safetensors", edit);
    return run(Arguments{"inspect", copy} + options);
  }

  static std::function<void(TensorMap&)> without(const std::string& prefix) {
    return [=](TensorMap& all) { std::erase_if(all, [&](const auto& one) { return one.first.starts_with(prefix); }); };
  }
  static void multiply(Tensor& tensor, double factor) {
    for (Index i = 0; i < tensor.size(); ++i) tensor.set(i, factor * tensor.at(i));
  }
  static std::function<void(TensorMap&)> times(const std::string& name, double factor) {
    return [=](TensorMap& all) { multiply(all.at(name), factor); };
  }

  std::string copy = scratch / "copy";
  std::string block = "model.layers.1.";
};

TEST_F(WholeModel, WhatIsAbsentIsNamed) {
  make_converted({"--format", "gptq"});
  EXPECT_THAT(run({"inspect", converted}), Ends(0, "Faults: 0. Warnings: 0."));
  for (const auto& [prefix, named] :
       std::map<std::string, std::string>{{block + "mlp.up_proj", block + "mlp.up_proj"},
                                          {block + "input_layernorm", block + "input_layernorm"},
                                          {block, "model.layers.1"},
                                          {"model.norm", "the final norm"},
                                          {"model.embed", "the embedding"},
                                          {"lm_head", "lm_head"}})
    EXPECT_THAT(inspect_edited(without(prefix)), Ends(0, "only part of a model. Absent: " + named + "\n"));

  inspect_edited(without(block));
  fs::rename(copy + "/model.safetensors", copy + "/model-00001-of-00002.safetensors");
  EXPECT_THAT(run({"inspect", copy, "--headers"}), Ends(0, "Absent: model-00002-of-00002.safetensors, model.layers.1"));
}

TEST_F(WholeModel, AnotherModelsConfigIsAFault) {
  make_converted({"--format", "gptq"});
  const nlohmann::ordered_json own = read_json(converted + "/config.json");
  for (const char* key :
       {"hidden_size", "intermediate_size", "vocab_size", "num_key_value_heads", "num_hidden_layers"}) {
    nlohmann::ordered_json other = own;
    other[key] = own.at(key).get<int>() / 2;
    write_json(converted + "/config.json", other);
    EXPECT_THAT(run({"inspect", converted, "--headers"}), Ends(1, "another model's?")) << key;
  }
}

TEST_F(WholeModel, ANormOfZerosAndScalesThatOverflowAreFaults) {
  make_converted({"--format", "gptq"});
  EXPECT_THAT(inspect_edited(times("model.norm.weight", 0)), Ends(1, "all_zero: model.norm.weight"));
  edit_json(copy + "/config.json", [](auto& config) { config["model_type"] = "gemma"; });
  EXPECT_THAT(run({"inspect", copy}), Ends(0, "warning    all_zero"));

  const auto with_scale = [&](double scale) {
    return inspect_edited([&](TensorMap& all) { all.at(block + "mlp.up_proj.scales").set(5, scale); });
  };
  EXPECT_THAT(with_scale(8000), Ends(0, "Faults: 0."));
  EXPECT_THAT(with_scale(30000), Ends(1, "overflow: " + block + "mlp.up_proj"));
  EXPECT_THAT(run({"dequantize", copy, "-o", scratch / "never"}), Ends(2, "overflow"));
}

TEST_F(WholeModel, AwqsFactorsMustBeUndoneByTheModel) {
  make_converted({"--format", "awq"});
  const Arguments against{"--against", model};
  EXPECT_THAT(run(Arguments{"inspect", converted} + against), Ends(0, "Faults: 0. Warnings: 0."));
  for (const char* name :
       {"self_attn.q_proj", "self_attn.v_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj"}) {
    for (const double factor : {100.0, 0.01}) {
      EXPECT_THAT(inspect_edited(times(block + name + ".scales", factor), against),
                  Ends(1, "unlike_original: " + block + name));
      EXPECT_EQ(read_json(report).at("faults").size(), 1);
    }
  }
  EXPECT_THAT(inspect_edited(times(block + "mlp.gate_proj.scales", 1.5), against), Ends(1, "times the original's"));
  EXPECT_THAT(inspect_edited(times(block + "input_layernorm.weight", 3), against), Ends(1, "unlike_original"));

  // Without the norms, the factors can only be fitted.
  const auto bare = [&](double factor) {
    return inspect_edited(
        [&](TensorMap& all) {
          std::erase_if(all, [](const auto& one) { return one.first.ends_with("norm.weight"); });
          multiply(all.at(block + "mlp.gate_proj.scales"), factor);
        },
        against);
  };
  EXPECT_THAT(bare(1), Ends(0, "fitted_factors"));
  EXPECT_THAT(bare(100), Ends(1, "unlike_original: " + block + "mlp.gate_proj"));
}

TEST_F(WholeModel, AnActivationsScalesAreNoLayer) {
  make_converted({"--format", "awq"}, R"({"model_type": "gpt2"})");
  const std::string scales = "transformer.h.1.mlp.act.scales";
  const auto add_scales = [&](TensorMap& all) {
    for (const char* number : {"0", "1"}) {
      all[replaced(scales, "1", number)] = to_tensor(DType::kF16, std::vector(128, 2.0));
      multiply(all.at(fmt::format("transformer.h.{}.mlp.c_proj.scales", number)), 2);
    }
  };
  EXPECT_THAT(inspect_edited(add_scales, {"--against", model}), Ends(0, "Faults: 0. Warnings: 0."));
  EXPECT_THAT(run({"dequantize", copy, "-o", scratch / "plain"}), Ends(0, "Wrote"));
  EXPECT_THAT(run({"repack", copy, "--to", "awq", "-o", scratch / "again"}), Ends(0, "Wrote"));
  EXPECT_EQ(SafetensorsFile(scratch / "again/model.safetensors").read(scales).at(0), 2);
  // No loader of GPTQ divides by them.
  succeed({"repack", copy, "--to", "gptq_v2", "-o", scratch / "gptq"});
  EXPECT_TRUE(read_json(scratch / "gptq/config.json").contains("experts_implementation"));
}

TEST_F(WholeModel, TensorsOfTheNewerTypesAreCarriedAlong) {
  make_converted({"--format", "gptq"});
  const std::map<std::string, Index> bytes_of_eight{
      {"F8_E8M0", 8}, {"F4", 4}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"C64", 64}};
  TensorMap added;
  for (const auto& [type, bytes] : bytes_of_eight) {
    Tensor& tensor = added["extra." + type] = Tensor({parse_dtype(type), {2, 4}});
    EXPECT_EQ(std::ssize(tensor.bytes()), bytes);
    tensor.bytes().back() = std::byte{7};
  }
  EXPECT_THAT(inspect_edited([&](TensorMap& all) { all.insert(added.begin(), added.end()); }), Ends(0, "Faults: 0."));
  ASSERT_THAT(run({"repack", copy, "--to", "awq", "-o", scratch / "awq"}), Ends(0, "Wrote"));
  for (const auto& [name, tensor] : added)
    EXPECT_TRUE(SafetensorsFile(scratch / "awq/model.safetensors").read(name) == tensor);
}

// Its widest layers are two strips and a part of a third, and a rank's part of them begins within a strip.
TEST_F(WholeModel, TheStripsGiveTheReferencesBits) {
  const auto expect_reference = [&](const std::string& folder) {
    ASSERT_THAT(run({"dequantize", folder, "-o", scratch / "plain"}), Ends(0, "Wrote"));
    const Checkpoint checkpoint(folder);
    for (const auto& [name, layer] : checkpoint.layers) {
      const Tensor found = SafetensorsFile(scratch / "plain").read(name + ".weight");
      const Floats wanted = dequantize(layer, read_layer(checkpoint.files, layer)).transpose();
      EXPECT_TRUE(found == to_tensor<float>(DType::kF16, wanted.topLeftCorner(found.shape()[0], found.shape()[1])))
          << folder << name;
    }
  };
  const std::string config = R"({"hidden_size": 128, "intermediate_size": 640, "num_hidden_layers": 1})";
  for (const Arguments& format : std::vector<Arguments>{{"-mr", "1", "-ml", "8"},
                                                        {"--format", "gptq", "-b", "3", "--asym", "--act-order"},
                                                        {"--format", "gptq", "--group-size", "32"}}) {
    make_converted(format, config);
    expect_reference(converted);
  }
  for (const Arguments& target : std::vector<Arguments>{{"awq"}, {"int8"}, {"marlin", "--reader", "gptq_marlin"}}) {
    succeed(Arguments{"repack", converted, "-o", scratch / target[0], "--to"} + target);
    expect_reference(scratch / target[0]);
  }

  succeed({"repack", scratch / "marlin", "--to", "awq", "--tp", "2", "--merge-gate-up", "-o", scratch / "ranks"});
  const auto weights_of = [](const fs::path& folder, const std::string& leaf) {
    const Checkpoint checkpoint(folder);
    const StoredLayer& layer = checkpoint.layers.at("model.layers.0.mlp." + leaf);
    return dequantize(layer, read_layer(checkpoint.files, layer));
  };
  const Floats merged = weights_of(scratch / "ranks/rank-1", "gate_up_proj");
  EXPECT_TRUE(merged.leftCols(320) == weights_of(converted, "gate_proj").rightCols(320));
  EXPECT_TRUE(merged.rightCols(320) == weights_of(converted, "up_proj").rightCols(320));
}

}  // namespace
}  // namespace quantcheck
