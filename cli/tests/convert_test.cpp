#include "cli/tests/tiny_model.hpp"
#include "quant/convert/quantizers.hpp"
#include "quant/runtime.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

using Convert = TinyModel;

double mean_error(const nlohmann::ordered_json& result) {
  double sum = 0;
  for (const auto& layer : result.at("layers")) sum += layer.at("error").get<double>();
  return sum / static_cast<double>(result.at("layers").size());
}

TEST_F(Convert, EveryFormatOfEveryFamilyPassesInspectAndStaysClose) {
  const std::vector<Arguments> formats{{"-b", "6"},
                                       {"--format", "gptq", "--asym", "--act-order", "--group-size", "32"},
                                       {"--format", "gptq", "--sym", "-b", "8"},
                                       {"--format", "awq"}};
  for (const char* config :
       {R"({"model_type": "qwen2", "torch_dtype": "bfloat16"})", R"({"model_type": "gpt2"})",
        R"({"model_type": "qwen3", "head_dim": 16})",
        R"({"num_key_value_heads": 4, "attention_bias": true, "mlp_bias": true, "tie_word_embeddings": true})"}) {
    make(config);
    for (const Arguments& format : formats) {
      SCOPED_TRACE(config + format[1] + format.back());
      const nlohmann::ordered_json result = succeed(convert(format + Arguments{"-nr", "--verify", "--allow-misread"}));
      EXPECT_THAT(run({"inspect", converted, "--against", model}), Ends(0, "Faults: 0."));
      const nlohmann::ordered_json scored = succeed(score(converted, {"--against", model}));
      EXPECT_EQ(scored.at("perplexity"), result.at("perplexity_after"));
      EXPECT_EQ(scored.at("original_perplexity"), result.at("perplexity_before"));
      EXPECT_LT(scored.at("kl_divergence"), 0.2);
      EXPECT_EQ(read_file(converted + "/tokenizer.json"), read_file(model + "/tokenizer.json"));
    }
  }
}

TEST_F(Convert, RefusesAModelThatItsOnlyLoaderWouldMisread) {
  make(R"({"model_type": "qwen3", "head_dim": 16})");
  EXPECT_THAT(run(convert()), Ends(3, "exllamav2, the only one for EXL2, gives Qwen3 a LayerNorm"));
  EXPECT_FALSE(std::filesystem::exists(out + "/job.json"));
  EXPECT_THAT(run(convert({"--allow-misread", "-mr", "1"})), Ends(0, "no loader would read this model rightly"));
  EXPECT_THAT(run({"convert", "-o", out}), Ends(3, "--allow-misread"));

  make(R"({"model_type": "mistral", "sliding_window": 7})");
  for (const char* format : {"exl2", "exl3"})
    EXPECT_THAT(run(convert({"-nr", "--format", format})), Ends(3, "gets texts of over 7 tokens wrong"));
  // A window as long as the context hides nothing.
  make(R"({"model_type": "mistral", "sliding_window": 64, "max_position_embeddings": 64})");
  EXPECT_THAT(run(convert({"-nr", "-mr", "1"})), Ends(0, "Model: "));
}

TEST_F(Convert, GptqIsSymmetricUnlessAskedAndRopeHasBothSpellings) {
  make(R"({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 500000.0}})");
  succeed(convert({"--format", "gptq", "--damp", "1"}));
  nlohmann::ordered_json config = read_json(converted + "/config.json");
  EXPECT_EQ(config["quantization_config"]["sym"], true);
  EXPECT_EQ(config["quantization_config"]["checkpoint_format"], "gptq");
  EXPECT_FALSE(config["quantization_config"].contains("damp_percent"));
  EXPECT_EQ(config["rope_theta"], 500000);
  EXPECT_EQ(config["rope_scaling"].dump(), R"({"rope_type":"linear","factor":2.0})");

  make(R"({"rope_theta": 300.0})");
  succeed(convert({"--format", "gptq", "--asym", "-nr"}));
  EXPECT_THAT(run(convert({"--format", "gptq"})), Ends(2, "the job has --asym"));
  config = read_json(converted + "/config.json");
  EXPECT_EQ(config["quantization_config"]["checkpoint_format"], "gptq_v2");
  EXPECT_EQ(config["rope_parameters"].dump(), R"({"rope_theta":300.0,"rope_type":"default"})");
  EXPECT_THAT(run(convert({"--format", "awq", "--asym", "-nr"})), Ends(2, "--asym has no meaning"));

  edit_json(converted + "/config.json", [](auto& stored) { stored.erase("rope_theta"); });
  succeed({"repack", converted, "--to", "awq", "-o", scratch / "awq"});
  EXPECT_EQ(read_json(scratch / "awq/config.json")["rope_theta"], 300);
}

// `ci/full loaders` holds these verdicts to the loaders' own code.
TEST_F(Convert, SaysWhoLoadsTheResultAndStopsThoseWhoWouldMisreadIt) {
  const auto verdicts = [&](const Arguments& command) {
    const nlohmann::ordered_json result = succeed(command);
    std::string initials;  // Of vLLM, transformers, GPTQModel, exllamav2 and exllamav3.
    for (const auto& loader : result.at("loaders")) initials += json_text(loader, "verdict")[0];
    return initials;
  };
  const auto repacked = [&](const Arguments& options) {
    std::filesystem::remove_all(scratch / "repacked");
    return verdicts(Arguments{"repack", converted, "-o", scratch / "repacked", "--to"} + options);
  };
  make(R"({"hidden_size": 128, "rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}})");
  EXPECT_EQ(verdicts(convert({"--format", "gptq"})), "llllr");
  EXPECT_THAT(run({"inspect", converted}), Ends(0, "vLLM 0.36.0"));
  for (const Arguments& target : std::vector<Arguments>{{"marlin"}, {"int8"}, {"awq", "--merge-gate-up"}}) {
    EXPECT_EQ(repacked(target), "rrrrr");
    EXPECT_EQ(read_json(scratch / "repacked/config.json").at("experts_implementation"), "quantized");
  }
  EXPECT_EQ(verdicts({"repack", scratch / "repacked", "--to", "gptq", "-o", scratch / "still-merged"}), "rrrrr");
  edit_json(converted + "/config.json", [](auto& config) { config.erase("rope_theta"); });
  EXPECT_EQ(verdicts({"inspect", converted}), "lllmr");

  std::filesystem::remove_all(out);
  EXPECT_EQ(verdicts(convert({"--format", "gptq", "--asym"})), "rlllr");
  EXPECT_EQ(repacked({"gptq", "--reader", "carry"}), "rlllr");
  make(R"({"model_type": "mixtral", "num_local_experts": 2})");
  EXPECT_EQ(verdicts(convert({"--format", "awq", "-nr"})), "lrrrr");
  make(R"({"model_type": "gpt2"})");
  EXPECT_EQ(verdicts(convert({"-nr", "-mr", "1"})), "rrrlr");
}

TEST_F(Convert, HugeActivationsOfAFewTokensHideNoErrors) {
  const auto first_error = [&] {
    succeed(convert({"-om", scratch / "measured.json", "-nr"}));
    return 1 - read_json(scratch / "measured.json")["measurement"]["model.layers.1.mlp"][0]["accuracy"].get<double>();
  };
  make();
  const double usual = first_error();
  const auto token = static_cast<Index>(SafetensorsFile(tokens).read("input_ids").at(0));
  edit_tensors(weights, [&](TensorMap& all) {
    Tensor& embedding = all.at("model.embed_tokens.weight");
    embedding.set(token * embedding.shape()[1], 30000);
  });
  EXPECT_NEAR(first_error() / usual, 1, 0.1);
}

TEST_F(Convert, FeedbackAndScalingBeatPlainRounding) {
  make();
  for (const char* format : {"exl2", "gptq", "awq"}) {
    const double plain = mean_error(succeed(convert({"--format", format, "--rtn", "-nr"})));
    EXPECT_LT(mean_error(succeed(convert({"--format", format, "-nr"}))), 0.95 * plain) << format;
  }
}

TEST_F(Convert, MeetsItsTargetAndImprovesWithBits) {
  make();
  const std::string measurement = scratch / "measurement.json";
  succeed(convert({"-om", measurement, "-mr", "2", "-ml=32"}));
  EXPECT_FALSE(std::filesystem::exists(converted));
  double worse = HUGE_VAL;
  for (const double bits : {4.0, 5.0, 7.0}) {
    const double found =
        succeed(convert({"-m", measurement, "-b", std::to_string(bits), "-hb", "8", "-nr"})).at("bits");
    EXPECT_THAT(found, testing::AllOf(testing::Le(bits), testing::Gt(bits - 0.1)));
    const double error = divergence(converted);
    EXPECT_LT(error, std::exchange(worse, error));
  }
  const Transcript refused = run(convert({"-b", "2", "-nr"}));
  ASSERT_THAT(refused, Ends(2, "cannot be met; the lowest possible is "));
  const std::string lowest = refused.text.substr(refused.text.rfind(' ') + 1, 5);
  EXPECT_THAT(run(convert({"-b", std::to_string(std::stod(lowest) - 0.002), "-m", measurement, "-nr"})),
              Ends(2, lowest));
  EXPECT_THAT(run(convert({"-b", lowest, "-m", measurement, "-nr"})), Ends(0, "Model:"));
}

TEST_F(Convert, ReadsUpstreamsMeasurements) {
  make();
  succeed(convert({"-b", "5"}));
  const auto own = contents_of(converted);
  const std::string measurement = out + "/measurement.json";
  edit_json(measurement, [](auto& document) {
    document.erase("format");
    document.erase("version");
  });
  succeed(convert({"-b", "5", "-m", measurement, "-nr"}));
  EXPECT_TRUE(contents_of(converted) == own);

  // Only one matrix gains from more bits.
  nlohmann::ordered_json early;
  const SafetensorsFile file(weights);
  for (const auto& [name, entry] : file.entries()) {
    if (!name.ends_with("proj.weight")) continue;
    auto& record = early["measurement"].emplace_back(
        nlohmann::ordered_json{{"key", replaced(name, ".weight", "")}, {"numel", entry.spec.elements()}});
    for (const int bits : {3, 6}) {
      record["options"].push_back(
          {{"err", bits == 6 && name.find("1.mlp.up") != std::string::npos ? 0.01 : 0.1},
           {"total_bits", 0.5},
           {"qparams", {{"group_size", 32}, {"bits", {bits}}, {"bits_prop", {1}}, {"scale_bits", 4}}}});
    }
  }
  write_json(scratch / "early.json", early);
  const nlohmann::ordered_json layers = succeed(convert({"-m", scratch / "early.json", "-nr"})).at("layers");
  for (const auto& layer : layers)
    EXPECT_EQ(layer.at("bits") > 6, layer.at("name") == "model.layers.1.mlp.up_proj" || layer.at("name") == "lm_head")
        << layer;

  make(R"({"intermediate_size": 192})");
  EXPECT_THAT(run(convert({"-m", scratch / "early.json"}, "other")),
              Ends(2, "early.json: model.layers.0.mlp.gate_proj: it has 8192 weights"));
}

TEST_F(Convert, ShardsAsEachFormatDoes) {
  make();
  for (const char* format : {"exl2", "gptq"}) {
    const std::string folder = scratch / format;
    const double wanted =
        succeed(convert({"--format", format, "-nr", "-ss", "0.03", "-cf", folder})).at("perplexity_after");
    EXPECT_EQ(succeed(score(folder)).at("perplexity"), wanted);
  }
  EXPECT_THAT(contents_of(scratch / "exl2"),
              testing::Contains(testing::Key(testing::StartsWith("output-00002-of-0000"))));
  EXPECT_THAT(contents_of(scratch / "gptq"), testing::Contains(testing::Key("model.safetensors.index.json")));
}

// The catalogue's missing-tensor-loads-as-zero.
TEST_F(Convert, AMissingShardOrTensorStopsItAtOnce) {
  make();
  write_json(model + "/model.safetensors.index.json",
             {{"weight_map", {{"lm_head.weight", "model.safetensors"}, {"model.norm.weight", "model-2.safetensors"}}}});
  edit_tensors(weights, [](TensorMap& tensors) { tensors.erase("model.norm.weight"); });
  EXPECT_THAT(run(convert()), Ends(2, "model-2.safetensors, and there is no such file"));
  std::filesystem::remove(model + "/model.safetensors.index.json");
  EXPECT_THAT(run(convert()), Ends(2, "'model.norm.weight' is in none of its files"));
  EXPECT_FALSE(std::filesystem::exists(out + "/job.json"));

  make();
  succeed(convert({"--format", "gptq"}));
  edit_tensors(converted + "/model.safetensors",
               [](TensorMap& tensors) { tensors.erase("model.layers.1.mlp.up_proj.qweight"); });
  EXPECT_THAT(run(score(converted)), Ends(2, "model.layers.1.mlp.up_proj.qweight"));
}

// nonfinite-hessian-retried. Each weight is finite, and the product is not.
TEST_F(Convert, ANonFiniteActivationNamesItsLayer) {
  make();
  edit_tensors(weights, [](TensorMap& tensors) { tensors.at("model.layers.1.mlp.up_proj.weight").set(5, kHalfMax); });
  for (const char* format : {"exl2", "gptq", "awq"})
    EXPECT_THAT(run(convert({"--format", format, "-nr"})),
                Ends(2, "model.layers.1.mlp.down_proj: its input in calibration row 0 is not finite"));
  EXPECT_THAT(run(score(model)), Ends(2, "model.layers.1.mlp: its output in row 0 is not finite"));
  edit_tensors(weights, [](TensorMap& tensors) { tensors.at("model.layers.0.self_attn.k_proj.weight").set(5, NAN); });
  EXPECT_THAT(run(convert({"-nr"})), Ends(2, "model.layers.0.self_attn.k_proj.weight: its element [0, 5] is NaN"));
}

// unwritten-scales-saved, and all-zero-group-nan: v reads only a channel that the norm clears, so nothing reaches o.
TEST_F(Convert, ALayerWithoutCalibrationIsRoundedPlainly) {
  make(R"({"num_key_value_heads": 4})");
  edit_tensors(weights, [](TensorMap& tensors) {
    Tensor& values = tensors.at("model.layers.0.self_attn.v_proj.weight");
    for (Index i = 0; i < values.size(); ++i) values.set(i, i % 64 == 0 ? values.at(i) : 0);
    tensors.at("model.layers.0.input_layernorm.weight").set(0, 0);
  });
  const std::string name = "model.layers.0.self_attn.o_proj.weight";
  const Floats wanted = to_matrix<float>(SafetensorsFile(weights).read(name));
  for (const char* format : {"exl2", "gptq", "awq"}) {
    EXPECT_THAT(run(convert({"--format", format, "-nr"})), Ends(0, "o_proj: no calibration token reached it"));
    succeed({"dequantize", converted, "-o", scratch / "plain"});
    const SafetensorsFile plain(scratch / "plain");
    EXPECT_LT((to_matrix<float>(plain.read(name)) - wanted).norm(), 0.5 * wanted.norm()) << format;
    EXPECT_LT(to_matrix<float>(plain.read("model.layers.0.self_attn.v_proj.weight")).rightCols(32).norm(), 0.02)
        << format;
  }
}

TEST_F(Convert, AnExpertThatSawNoTokenIsStillStored) {
  // With equal logits, the first expert gets every token.
  make(R"({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 1, "num_hidden_layers": 1})");
  const std::string block = "model.layers.0.block_sparse_moe.";
  edit_tensors(weights, [&](TensorMap& tensors) {
    Tensor& router = tensors.at(block + "gate.weight");
    for (Index i = 0; i < router.size(); ++i) router.set(i, 0.125);
  });
  const Floats wanted = to_matrix<float>(SafetensorsFile(weights).read(block + "experts.1.w2.weight"));
  for (const char* format : {"exl2", "exl3", "gptq", "awq"}) {
    EXPECT_THAT(run(convert({"--format", format, "-nr"})), Ends(0, "experts.1.w2: no calibration token reached it"));
    EXPECT_EQ(succeed({"inspect", converted}).dump().find("moe.gate"), std::string::npos);
    succeed({"dequantize", converted, "-o", scratch / "plain"});
    EXPECT_LT(
        (to_matrix<float>(SafetensorsFile(scratch / "plain").read(block + "experts.1.w2.weight")) - wanted).norm(),
        0.3 * wanted.norm())
        << format;
  }
}

TEST_F(Convert, Exl3RunsOnEveryDevice) {
  make(R"({"model_type": "gpt2", "n_layer": 1})");
  const nlohmann::ordered_json result =
      succeed(convert({"--format", "exl3", "-b", "4.7", "--codebook", "mcg", "--verify"}));
  const nlohmann::ordered_json layers = succeed({"inspect", converted, "--against", model}).at("layers");
  for (const auto& layer : layers) {
    const std::string name = layer.at("name");
    EXPECT_LT(layer.at("error"), 0.15) << name;
    EXPECT_EQ(layer.at("bits"),
              name == "lm_head" ? 6 : 4 + static_cast<int>(name.find("self_attn") != std::string::npos))
        << name;
  }
  const nlohmann::ordered_json config = read_json(converted + "/quantization_config.json");
  EXPECT_EQ(config.at("bits"), 4.67);
  EXPECT_EQ(config.at("tensor_storage").at("lm_head").at("mcg_multiplier"), 0xCBAC1FED);
  const nlohmann::ordered_json scored = succeed(score(converted, {"--against", model}));
  EXPECT_EQ(scored.at("perplexity"), result.at("perplexity_after"));
  EXPECT_LT(scored.at("kl_divergence"), 0.02);
  EXPECT_EQ(succeed({"infer", converted, "--prompt-ids", "5,6", "-n", "3", "--ignore-eos"}).at("token_ids").size(), 3);
  if (!built_installation().installed({"cuda_kernels.so"}).empty()) {
    const double on_cuda =
        succeed(score(converted, {"--verify", "--device", device_under_test() == DeviceKind::kGpu ? "gpu" : "sim"}))
            .at("perplexity");
    EXPECT_NEAR(on_cuda / scored.at("perplexity").get<double>(), 1, 0.002);
  }
  EXPECT_THAT(run({"repack", converted, "--to", "gptq", "-o", scratch / "other"}),
              Ends(2, "EXL3 has no codes on a grid"));
  edit_tensors(converted + "/model.safetensors", [](TensorMap& tensors) {
    tensors["lm_head.mul1"] = tensors.at("lm_head.mcg");
    tensors.erase("model.layers.0.mlp.c_fc.svh");
  });
  EXPECT_THAT(run({"inspect", converted}), testing::AllOf(Ends(1, "two_codebooks: lm_head.mul1"),
                                                          Ends(1, "missing_tensor: model.layers.0.mlp.c_fc.svh")));
}

TEST_F(Convert, TheProductGoesByTheCardAndTheRows) {
  if (built_installation().installed({"hopper_kernels.so"}).empty()) GTEST_SKIP() << "this build has no CUDA";
  make();
  succeed(convert({"--format", "gptq", "--rtn"}));
  const auto report_on = [&](const char* card) {
    const std::string inferred = scratch / "inferred.json";
    const Arguments words{"infer",    converted,  "--prompt-ids", "5,6",    "-n",    "2",
                          "--verify", "--device", "sim",          "--json", inferred};
    EXPECT_THAT(quantcheck(words, {{"QUANTCHECK_SIM_CARD", card}}), Ends(0, ""));
    return read_file(inferred);
  };
  EXPECT_THAT(report_on("a100"),
              testing::AllOf(testing::HasSubstr("gptq.matmul.mma"), testing::Not(testing::HasSubstr(".wgmma"))));
  EXPECT_THAT(report_on("h100"),
              testing::AllOf(testing::HasSubstr("gptq.matmul.wgmma"), testing::Not(testing::HasSubstr(".mma"))));

  const quant::Runtime runtime({.installation = built_installation(), .device = DeviceKind::kCpu});
  const auto expansion = std::ranges::find(runtime.kernels.entries, "gptq.matmul.cublas",
                                           [](const auto& entry) { return entry.kernel.info.name; });
  const auto is_tried = [&](int architecture, Index m) {
    Scalars scalars;
    scalars["m"] = m;
    return expansion->is_suitable(architecture, scalars);
  };
  EXPECT_TRUE(is_tried(90, 1024));
  EXPECT_FALSE(is_tried(90, 1023) || is_tried(80, 4096));
}

TEST_F(Convert, BadOptionsAreNamed) {
  make();
  for (const auto& [options, cause] : std::vector<std::pair<Arguments, std::string>>{
           {{"-r", "5"}, "tokens.safetensors: too little text: it has 4 rows of 48 tokens"},
           {{"-b", "nan"}, "--bits"},
           {{"-hb", "7"}, "--head_bits must be"},
           {{"--format", "gptq", "-b", "4.5"}, "--bits must be 2, 3, 4 or 8"},
           {{"--format", "awq", "--group-size", "128"}, "does not divide K = 64; 64 does"},
           {{"--sym"}, "--sym has no meaning with --format exl2"},
           {{"-om", "a", "-cf", "b"}, "--compile_full has no meaning"},
           {{"-om", "/dev/null/a"}, "--output_measurement: cannot write"},
           {{"-cf", "/dev/null/b"}, "--compile_full: cannot write"},
           {{"-cf", model}, "is in the way"},
           {{"--kernel", "none"}, "no built-in kernel is named 'none'"}}) {
    EXPECT_THAT(run(convert(options)), Ends(2, cause));
  }
  succeed(convert({"--format", "awq"}));
  EXPECT_THAT(run({"convert", "-i", converted, "-c", tokens, "-o", scratch / "again"}), Ends(2, "already quantized"));
}

TEST(Factoring, OnTheHostPermutesToTheSameFactor) {
  quant::Runtime runtime({.installation = built_installation(), .device = DeviceKind::kCpu});
  Random random(1);
  const Floats x = tabulate<float>(100, 40, [&](Index, Index) { return random.normal(); });
  const Tensor hessian = to_tensor<float>(DType::kF32, x.transpose() * x);
  const auto order_calls = [&] {
    return std::ranges::find(runtime.kernels.entries, "hessian.order.cpu",
                             [](const auto& entry) { return entry.kernel.info.name; })
        ->calls;
  };
  const quant::Factor on_host = quant::factor_hessian(runtime.engine(), hessian, {.most_entries_to_permute = 0});
  EXPECT_EQ(order_calls(), 0);
  const quant::Factor usual = quant::factor_hessian(runtime.engine(), hessian, {});
  EXPECT_EQ(order_calls(), 1);
  EXPECT_TRUE(on_host.perm == usual.perm && on_host.upper == usual.upper);
}

}  // namespace
}  // namespace quantcheck
