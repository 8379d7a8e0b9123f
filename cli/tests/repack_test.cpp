#include "transcode/repack.hpp"

#include <rapidcheck.h>

#include "cli/tests/draft.hpp"

namespace quantcheck {
namespace {

class Repack : public Program {
 protected:
  Transcript repack_to(const std::string& source, const std::string& target, std::vector<std::string> more = {}) {
    std::filesystem::remove_all(output);
    more.insert(more.begin(), {"repack", source, "--to", target, "-o", output});
    return quantcheck(more);
  }
  static TensorMap tensors_in(const std::filesystem::path& folder) {
    return SafetensorsFile(folder / "model.safetensors").read_all();
  }
  TensorMap dequantized_from(const std::filesystem::path& folder) {
    write_dequantized(Checkpoint(folder), scratch / "plain", DType::kF16, {}, InspectOptions().on_progress);
    return SafetensorsFile(scratch / "plain").read_all();
  }

  std::filesystem::path model = scratch / "model";
  std::filesystem::path output = scratch / "output";
  std::string up = kUp;
};

// Written from the formats' descriptions, for layers whose zero points are not 0.
bool can_hold(const std::string& target, const DraftOptions& layer, int bits) {
  const bool in_order = !layer.act_order || layer.group_size == -1;
  const bool whole_groups = layer.group_size == -1 || layer.side % layer.group_size == 0;
  if (target == "awq") return bits == 4 && in_order && whole_groups;
  if (target == "compressed-tensors") return in_order && whole_groups;
  if (target == "exllama") return bits == 4 && whole_groups;
  if (target == "marlin")
    return bits == 4 && in_order && (layer.symmetric || bits != layer.bits) && layer.side % 128 == 0 &&
           std::abs(layer.group_size) % 127 == 1;
  return target != "int8" || (in_order && (layer.bits < 8 || layer.symmetric));
}

TEST_F(Repack, AFormatWithoutIntegerCodesIsReadButNotRepacked) {
  Random random(1);
  const Floats weights = tabulate<float>(128, 200, [&](Index, Index) { return random.normal(); });
  const TensorMap stored = nf4_format().quantize(weights, {}, {});
  TensorMap tensors;
  for (const auto& [leaf, tensor] : stored) tensors[up + "." + leaf] = tensor;
  write_file_atomically(model / "model.safetensors", serialize_safetensors(tensors, {}));

  EXPECT_THAT(quantcheck({"inspect", model}), Ends(0, "nf4, 4 bits, K = 128, N = 200, groups of 64"));
  const Floats found = to_matrix<float>(dequantized_from(model).at(up + ".weight")).transpose();
  EXPECT_EQ(found, dequantize(Checkpoint(model).layers.at(up), stored));
  EXPECT_LT((found - weights).norm(), 0.1 * weights.norm());
  EXPECT_THAT(repack_to(model, "gptq"), Ends(2, "NF4 has no codes on a grid"));
}

TEST_F(Repack, EveryChainOfLayoutsKeepsEveryBitOrIsRefused) {
  int chains = 0;
  rc::detail::TestParams seeded;
  seeded.seed = 1;
  seeded.maxSuccess = 30;
  const auto property = [&] {
    const DraftOptions options{"gptq_v2",
                               *rc::gen::element(4, 4, 4, 2, 3, 8),
                               *rc::gen::element<Index>(128, 128, -1, 32, 64),
                               *rc::gen::arbitrary<bool>(),
                               *rc::gen::element(false, false, true),
                               *rc::gen::element<Index>(256, 256, 160),
                               *rc::gen::arbitrary<std::uint64_t>()};
    const Draft draft(options);
    draft.save(model);
    for (const std::string first : kRepackTargets) {
      for (const std::string& second : {std::string("gptq_v2"), std::string(*rc::gen::elementOf(kRepackTargets))}) {
        std::filesystem::path source = model;
        int bits = options.bits;
        for (const std::string& target : {first, second}) {
          const std::filesystem::path next = scratch / (source == model ? "first" : "second");
          std::filesystem::remove_all(next);
          const RepackOptions asked{target, target == "gptq" || target == "exllama" ? "wrap" : ""};
          if (!can_hold(target, options, bits)) {
            RC_ASSERT_THROWS_AS(repack(Checkpoint(source), next, asked), InputError);
            break;
          }
          repack(Checkpoint(source), next, asked);
          RC_ASSERT(dequantized_from(next) == draft.expected);
          if (target == "int8") bits = 8;
          if (target == "gptq_v2" && bits == options.bits && first != "int8")
            RC_ASSERT(tensors_in(next) == draft.tensors);
          chains += source == model ? 0 : 1;
          source = next;
        }
      }
    }
  };
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), seeded);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
  EXPECT_GT(chains, 100);
}

TEST_F(Repack, GivesUpstreamsTensors) {
  using Names = std::map<std::string, std::string>;
  int compared = 0;
  const auto expect = [&](const SafetensorsFile& file, const nlohmann::ordered_json& config, const Names& inputs,
                          const std::vector<std::string>& target, const Names& outputs) {
    TensorMap tensors;
    for (const auto& [leaf, name] : inputs) tensors["layer." + leaf] = file.read(name);
    write_file_atomically(model / "model.safetensors", serialize_safetensors(tensors, {}));
    write_json(model / "quantize_config.json", config);
    ASSERT_THAT(repack_to(model, target[0], {target.begin() + 1, target.end()}), Ends(0, "same bits")) << file.path();
    for (const auto& [leaf, name] : outputs)
      EXPECT_TRUE(tensors_in(output).at("layer." + leaf) == file.read(name)) << file.path() << " " << name;
    ++compared;
  };
  for (const auto& entry : std::filesystem::directory_iterator(QUANTCHECK_SOURCE_DIR "/golden/upstream/gptq-awq")) {
    if (entry.path().extension() != ".safetensors") continue;
    const SafetensorsFile file(entry.path());
    const std::string name = entry.path().filename();
    const bool has_zero = name.find("_z0") != std::string::npos;
    if (name.starts_with("gptq_")) {
      const Names v2{{"qweight", "qweight"}, {"qzeros", "qzeros_v2"}, {"scales", "scales"}, {"g_idx", "g_idx"}};
      const char* v1 = name.starts_with("gptq_b3") ? "qzeros_v1_field" : "qzeros_v1_borrow";
      expect(file, {{"format", "gptq_v2"}}, v2, {"gptq", "--reader", has_zero ? "carry" : "plain"},
             {{"qweight", "qweight"}, {"qzeros", has_zero ? v1 : "qzeros_v1"}});
    } else if (name.starts_with("awq2exl_")) {
      expect(file, {{"version", "gemm"}},
             {{"qweight", "gemm.qweight"}, {"qzeros", "gemm.qzeros"}, {"scales", "scales"}},
             {"exllama", "--reader", "wrap"}, {{"qweight", "qweight"}, {"qzeros", "qzeros_v1_field"}});
    } else if (name.starts_with("awq_")) {
      expect(file, {{"version", "gemv"}},
             {{"qweight", "gemv.qweight"}, {"qzeros", "gemv.qzeros"}, {"scales", "gemv.scales"}}, {"awq"},
             {{"qweight", "gemm.qweight"}, {"qzeros", "gemm.qzeros"}, {"scales", "scales"}});
    } else if ((name.starts_with("marlin_") || name.starts_with("gptqmarlin_")) &&
               name.find("_act") == std::string::npos) {
      const Names marlin{{"B", "marlin.qweight"}, {"s", "marlin.scales"}};
      expect(file, {{"format", "marlin"}}, marlin, {"gptq"}, {{"scales", "scales"}});
      EXPECT_TRUE(!file.entries().contains("qweight") || tensors_in(output).at("layer.qweight") == file.read("qweight"))
          << name;
      std::filesystem::remove_all(scratch / "gptq");
      std::filesystem::rename(output, scratch / "gptq");
      ASSERT_THAT(repack_to(scratch / "gptq", "marlin", {"--reader", "gptq_marlin"}), Ends(0, "same bits"));
      for (const auto& [leaf, wanted] : marlin)
        EXPECT_TRUE(tensors_in(output).at("layer." + leaf) == file.read(wanted)) << name;
    }
  }
  EXPECT_EQ(compared, 24);
}

TEST_F(Repack, RefusesWithTheLayerAndTheReasonAndLeavesNothing) {
  Draft with_zero({"gptq_v2", 4, 128, false});
  with_zero.up("qzeros").set(3, 0x77777770);
  const std::vector<std::tuple<Draft, const char*, std::string>> all{
      {with_zero, "gptq", up + ": its zero point [0, 24] is 0, which the plain reader takes for 16"},
      {with_zero, "exllama", "--reader wrap"},
      {Draft({"gptq", 4, 64, true, true}), "awq", "down_proj: it has activation order"},
      {Draft({"gemv"}), "exllama", "GEMV"},
      {Draft({"gptq", 3}), "exllama", "exllama has 4 bits, not 3"},
      {Draft({"gptq", 4, 128, false}), "marlin", "not symmetric"},
      {Draft({"gemv_fast", 4, 128, false}), "awq", "would become"},
      {Draft({"exl2"}), "gptq", "only EXL2"}};
  for (const auto& [draft, target, reason] : all) {
    EXPECT_THAT(repack_to(draft.save(model), target), Ends(2, reason));
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch / ""), {}), 1) << reason;
  }
  with_zero.save(model);
  for (const char* reader : {"wrap", "carry"}) {
    ASSERT_THAT(repack_to(model, "gptq", {"--reader", reader}), Ends(0, "same bits"));
    EXPECT_TRUE(dequantized_from(output) == dequantized_from(model));
  }
  EXPECT_THAT(quantcheck({"repack", model, "--to", "gptq_v2", "-o", model}), Ends(2, "exists already"));
  EXPECT_THAT(quantcheck({"repack", model, "--to", "gptq_v2", "-o", model / "new"}), Ends(2, "within the input"));
  EXPECT_THAT(repack_to(model, "awq", {"--tp", "4"}), Ends(2, "would cut its groups"));
  EXPECT_TRUE(tensors_in(model) == with_zero.tensors);
}

TEST_F(Repack, RanksGetTheirSlicesWithGateAndUpSideBySide) {
  for (const auto& [options, target] :
       std::vector<std::pair<DraftOptions, const char*>>{{{"gptq", 3, 32, false, true}, "gptq_v2"},
                                                         {{"gptq", 4, 64, false}, "awq"},
                                                         {{"gemm"}, "marlin"},
                                                         {{"gptq", 8, -1}, "int8"}}) {
    Draft draft(options);
    draft.add_layer("model.layers.0.self_attn.k_proj");
    const Floats plain = draft.normal_matrix(16, 32);
    draft.tensors["model.layers.0.self_attn.o_proj.weight"] = as_f16(plain);
    draft.save(model);
    write_json(model / "config.json",
               {{"num_attention_heads", 4}, {"num_key_value_heads", 1}, {"quantization_config", draft.config}});
    write_file_atomically(model / "tokenizer.json", "{}");
    ASSERT_THAT(repack_to(model, target, {"--tp", "2", "--merge-gate-up"}), Ends(0, "same bits"));
    const auto whole = [&](const char* name) {
      return to_matrix<float>(draft.expected.at(std::string(name) + ".weight"));
    };
    for (const Index rank : {0, 1}) {
      const std::filesystem::path folder = output / fmt::format("rank-{}", rank);
      EXPECT_THAT(quantcheck({"inspect", folder, "--headers"}), Ends(0, "Faults: 0. Warnings: 0"));
      EXPECT_TRUE(std::filesystem::exists(folder / "tokenizer.json"));
      const TensorMap found = dequantized_from(folder);
      const Floats merged = to_matrix<float>(found.at("model.layers.0.mlp.gate_up_proj.weight"));
      EXPECT_TRUE(merged.topRows(128) == whole(kGate).middleRows(128 * rank, 128) &&
                  merged.bottomRows(128) == whole(kUp).middleRows(128 * rank, 128));
      EXPECT_TRUE(to_matrix<float>(found.at(std::string(kDown) + ".weight")) ==
                  whole(kDown).middleCols(128 * rank, 128));
      EXPECT_TRUE(to_matrix<float>(found.at("model.layers.0.self_attn.k_proj.weight")) ==
                  whole("model.layers.0.self_attn.k_proj"));
      const TensorMap stored = tensors_in(folder);
      EXPECT_TRUE(to_matrix<float>(stored.at("model.layers.0.self_attn.o_proj.weight")) ==
                  plain.middleCols(16 * rank, 16));
      EXPECT_EQ(stored.at("model.layers.0.mlp.gate_up_proj.bias").at(128), draft.up("bias").at(128 * rank));
      EXPECT_EQ(stored.contains(std::string(kDown) + ".bias"), rank == 0);
    }
  }
}

TEST_F(Repack, MendsAWrongLabelAndDescribesMixedLayers) {
  Draft draft({"gptq_v2"});
  draft.config["checkpoint_format"] = "gptq";
  draft.options.bits = 8;
  draft.add_layer(kUp);
  ASSERT_THAT(repack_to(draft.save(model), "gptq"), Ends(1, "going by the tensors"));
  EXPECT_THAT(quantcheck({"inspect", output}), Ends(0, "1 rules"));
  EXPECT_TRUE(dequantized_from(output) == draft.expected);
}

}  // namespace
}  // namespace quantcheck
