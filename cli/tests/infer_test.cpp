#include "cli/tests/tiny_model.hpp"
#include "quant/infer/generate.hpp"
#include "quant/infer/perplexity.hpp"

namespace quantcheck {
namespace {

using Infer = TinyModel;

// The perplexities there are those of `transformers` in fp32; `ci/full transformers` checks them.
TEST_F(Infer, EveryArchitectureMatchesTransformers) {
  const nlohmann::ordered_json cases = read_json(QUANTCHECK_SOURCE_DIR "/quant/tests/tiny_models.json");
  for (const auto& [name, recorded] : cases.items()) {
    make(recorded.at("config").dump());
    EXPECT_NEAR(succeed(score(model, {"--length", "48"})).at("perplexity").get<double>() /
                    recorded.at("perplexity").get<double>(),
                1, 0.002)
        << name;
  }
}

TEST_F(Infer, TheCacheGivesTheTokensOfAWholePass) {
  for (const char* config : {R"({"model_type": "mistral", "sliding_window": 7})", R"({"model_type": "gpt2"})"}) {
    make(config);
    const std::vector<int> added =
        succeed({"infer", model, "--prompt-ids", "5,6,7", "-n", "20", "--ignore-eos"}).at("token_ids");
    Tensor ids({DType::kI64, {1, 23}});
    for (Index i = 0; i < ids.size(); ++i) ids.set(i, i < 3 ? 5.0 + static_cast<double>(i) : added.at(i - 3));
    write_file_atomically(tokens, serialize_safetensors({{"input_ids", ids}}, {}));
    succeed(score(model, {"--logits", scratch / "logits"}));
    const Floats logits = to_matrix<float>(SafetensorsFile(scratch / "logits").read("logits"));
    for (Index i = 0; i < 20; ++i)
      EXPECT_NEAR(logits(i + 2, added[i]), logits.row(i + 2).maxCoeff(), 0.02) << config << i;
  }
}

TEST_F(Infer, StopsAtAnEndTokenAndAtTheLastPosition) {
  make(R"({"model_type": "gpt2"})");
  const int first = succeed({"infer", model, "--prompt-ids", "5", "-n", "1"}).at("token_ids").at(0);
  edit_json(model + "/config.json", [&](auto& config) { config["eos_token_id"] = {0, first}; });
  EXPECT_EQ(succeed({"infer", model, "--prompt-ids", "5"}).at("token_ids").size(), 1);
  EXPECT_THAT(run({"infer", model, "--prompt-ids", "5,6"}), Ends(2, "only 64 positions"));
  EXPECT_THAT(run({"infer", model, "--prompt-ids", "136", "-n", "1"}), Ends(2, "136 is outside"));
}

TEST_F(Infer, SamplesByTheSeed) {
  make();
  const auto sampled = [&](const char* seed) {
    return succeed({"infer", model, "--prompt-ids", "5", "--temperature", "1", "--seed", seed, "--ignore-eos"})
        .at("token_ids");
  };
  EXPECT_EQ(sampled("1"), sampled("1"));
  EXPECT_NE(sampled("1"), sampled("2"));
}

TEST(Sampling, FollowsTheProbabilitiesWithinItsLimits) {
  const std::array logits{std::log(0.2F), std::log(0.5F), std::log(0.3F)};
  const auto counts = [&](const quant::Sampling& sampling) {
    std::vector<int> drawn(logits.size());
    for (int i = 0; i < 1000; ++i) ++drawn.at(sample_token(logits, sampling, (i + 0.5) / 1000));
    return drawn;
  };
  using testing::ElementsAre;
  EXPECT_THAT(counts({}), ElementsAre(0, 1000, 0));
  EXPECT_THAT(counts({.temperature = 1}), ElementsAre(200, 500, 300));
  EXPECT_THAT(counts({.temperature = 0.5}), ElementsAre(105, 658, 237));
  EXPECT_THAT(counts({.temperature = 1, .top_k = 2}), ElementsAre(0, 625, 375));
  EXPECT_THAT(counts({.temperature = 1, .top_p = 0.6}), ElementsAre(0, 625, 375));
  EXPECT_THAT(counts({.temperature = 1, .top_p = 0.4}), ElementsAre(0, 1000, 0));
}

TEST_F(Infer, NamesTheFirstLayerThatDeparts) {
  make();
  EXPECT_EQ(divergence(model), 0);
  succeed(convert({"--format", "gptq", "-b", "8"}));
  EXPECT_THAT(run(score(converted, {"--against", model})), Ends(0, "No layer departs"));
  edit_tensors(converted + "/model.safetensors", [](TensorMap& tensors) {
    Tensor& scales = tensors.at("model.layers.1.self_attn.v_proj.scales");
    for (Index i = 0; i < scales.size(); ++i) scales.set(i, 1.25 * scales.at(i));
  });
  EXPECT_THAT(run(score(converted, {"--against", model})), Ends(1, "The first layer that departs"));
  EXPECT_EQ(read_json(report).at("first_departure"), "model.layers.1.self_attn");
}

TEST(Departure, AttentionMagnifiesRoundingButHidesNoFault) {
  const auto departs = [](const std::vector<double>& attention, double mlp) {
    quant::Comparison comparison;
    for (const double error : attention)
      comparison.modules.insert(comparison.modules.end(), {{"", error, true}, {"", mlp}});
    comparison.modules.push_back({"lm_head", 0});
    return comparison.first_departure() != nullptr;
  };
  EXPECT_FALSE(departs({0.05, 0.24, 0.28, 0.48, 0.83}, 0.15));
  EXPECT_TRUE(departs({0.05, 0.24, 0.28, 0.48, 1}, 0.15));
  EXPECT_TRUE(departs({0.02, 0.02, 0.02, 0.02, 0.2}, 0.01));
  EXPECT_TRUE(departs({0.3, 0.3, 0.3, 0.3, 0.3}, 0.01));
  EXPECT_TRUE(departs({0.5, 0.5, 0.5, 0.5, 0.5}, 0.75));
}

TEST_F(Infer, SmallMTakesTheOtherPathToTheSameResult) {
  make();
  succeed(convert({"--format", "awq"}));
  const auto product_calls = [](const nlohmann::ordered_json& result) {
    return result.at("kernels").at(0).at("calls").get<int>();
  };
  const nlohmann::ordered_json whole = succeed(score(converted));
  const nlohmann::ordered_json pieces = succeed(score(converted, {"--small-m", "--verify"}));
  EXPECT_EQ(product_calls(pieces), 6 * product_calls(whole));
  EXPECT_NEAR(pieces.at("perplexity").get<double>() / whole.at("perplexity").get<double>(), 1, 0.002);
}

TEST_F(Infer, RunsEveryLayoutThatRepackWrites) {
  make(R"({"hidden_size": 256, "intermediate_size": 256, "num_key_value_heads": 4, "num_hidden_layers": 1})");
  succeed(convert({"--format", "gptq", "--sym", "--rtn"}));
  const double wanted = succeed(score(converted)).at("perplexity");
  for (const char* layout : {"gptq_v2", "awq", "marlin", "int8"}) {
    succeed({"repack", converted, "--to", layout, "-o", scratch / layout});
    EXPECT_NEAR(succeed(score(scratch / layout)).at("perplexity").get<double>() / wanted, 1, 0.002) << layout;
  }
}

TEST_F(Infer, RefusesOtherArchitecturesAndBadConfigsByName) {
  const auto with = [&](const char* key, const nlohmann::ordered_json& value) {
    make();
    edit_json(model + "/config.json", [&](auto& config) { config[key] = value; });
    return run(score(model));
  };
  EXPECT_THAT(with("model_type", "gemma2"), Ends(3, "gemma2"));
  EXPECT_THAT(with("architectures", {"LlamaForSequenceClassification"}), Ends(3, "LlamaForSequenceClassification"));
  EXPECT_THAT(with("rope_scaling", {{"type", "yarn"}}), Ends(3, "yarn"));
  EXPECT_THAT(with("partial_rotary_factor", 0.5), Ends(3, "partial_rotary_factor"));
  EXPECT_THAT(with("is_causal", false), Ends(3, "is_causal"));
  EXPECT_THAT(with("num_attention_heads", 0), Ends(2, "num_attention_heads"));
  EXPECT_THAT(with("intermediate_size", 96), Ends(2, "gate_proj.weight"));
  EXPECT_THAT(with("num_hidden_layers", 3), Ends(2, "model.layers.2."));
}

TEST_F(Infer, AStoredHeadThatIsNotTheEmbeddingIsUsedAndKept) {
  make();
  const double untied = succeed(score(model)).at("perplexity");
  edit_json(model + "/config.json", [](auto& config) { config["tie_word_embeddings"] = true; });
  EXPECT_THAT(run(score(model)), Ends(0, "lm_head.weight is not the embedding"));
  EXPECT_EQ(read_json(report).at("perplexity"), untied);
  succeed(convert({"--format", "gptq", "-b", "8"}));
  EXPECT_EQ(read_json(converted + "/config.json").at("tie_word_embeddings"), false);
  EXPECT_NEAR(succeed(score(converted)).at("perplexity").get<double>() / untied, 1, 0.01);
}

TEST_F(Infer, BiasesThatTheConfigDeniesAreIgnored) {
  make(R"({"attention_bias": true})");
  const double biased = succeed(score(model)).at("perplexity");
  edit_json(model + "/config.json", [](auto& config) { config["attention_bias"] = false; });
  EXPECT_THAT(run(score(model)), Ends(0, "q_proj.bias and its like are ignored"));
  const double ignored = read_json(report).at("perplexity");
  edit_tensors(weights,
               [](TensorMap& all) { std::erase_if(all, [](const auto& one) { return one.first.ends_with("bias"); }); });
  EXPECT_EQ(succeed(score(model)).at("perplexity"), ignored);
  EXPECT_NE(ignored, biased);
}

TEST_F(Infer, TheGenerationConfigHasTheEndTokensAndALongPromptIsNamed) {
  make();
  const int first = succeed({"infer", model, "--prompt-ids", "5", "-n", "1"}).at("token_ids").at(0);
  write_json(model + "/generation_config.json", {{"eos_token_id", {0, first}}});
  EXPECT_EQ(succeed({"infer", model, "--prompt-ids", "5"}).at("token_ids").size(), 1);
  edit_json(model + "/config.json", [](auto& config) { config["max_position_embeddings"] = 2; });
  EXPECT_THAT(run({"infer", model, "--prompt-ids", "5,6,7", "-n", "1"}),
              Ends(0, "3 tokens, beyond the model's context of 2"));
  EXPECT_THAT(run(score(model, {"--length", "8"})), Ends(0, "a row is 8 tokens, beyond"));
}

TEST(Architecture, AbsentKeysHaveTheDefaultsOfTheirType) {
  const auto sizes_of = [](const char* type) {
    const quant::Architecture parsed = quant::parse_architecture({{"model_type", type},
                                                                  {"hidden_size", 128},
                                                                  {"intermediate_size", 128},
                                                                  {"num_attention_heads", 64},
                                                                  {"num_hidden_layers", 1},
                                                                  {"vocab_size", 8},
                                                                  {"num_local_experts", 2}});
    return Shape{parsed.kv_heads, parsed.context, parsed.head_size};
  };
  EXPECT_EQ(sizes_of("llama"), Shape({64, 2048, 2}));
  EXPECT_EQ(sizes_of("mistral"), Shape({8, 131072, 2}));
  EXPECT_EQ(sizes_of("mixtral"), Shape({8, 131072, 2}));
  EXPECT_EQ(sizes_of("qwen2"), Shape({32, 32768, 2}));
  EXPECT_EQ(sizes_of("qwen3"), Shape({32, 32768, 128}));
}

class Text : public TinyModel {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(python)) GTEST_SKIP() << "ci/setup has not installed the Python helper's libraries";
    make();
  }
  Transcript read(const std::string& name, const std::string& content, const Arguments& options = {}) const {
    if (!content.empty()) write_file_atomically(scratch / name, content);
    return run(Arguments{"perplexity", model, "--text", scratch / name, "--length", "8"} + options);
  }

  std::string python = QUANTCHECK_SOURCE_DIR "/.tools/python/bin/python3";
};

TEST_F(Text, EveryFormOfATextGivesTheSameTokens) {
  const Transcript plain = read("a.txt", "To be, or not\nto be: that\n");
  ASSERT_THAT(plain, Ends(0, "on 3 rows of 8 tokens"));
  EXPECT_EQ(read("b.txt", "\xEF\xBB\xBFTo be, or not\r\nto be: that").text, plain.text);
  EXPECT_EQ(read("c.jsonl", "{\"text\": \"To be, or not\"}\n\n{\"text\": null}\n{\"text\": \"to be: that\\n\"}").text,
            plain.text);
  EXPECT_EQ(
      read("e.json", "\xEF\xBB\xBF[\r\n {\"text\":\r\n \"To be, or not\"},\r\n {\"text\": \"to be: that\"}\r\n]").text,
      plain.text);
  const char* script =
      "import sys, pyarrow, pyarrow.parquet as p; p.write_table(pyarrow.table({'body': ['To be, or not', 'to be: "
      "that']}), sys.argv[1])";
  ASSERT_THAT(execute({{python, "-c", script, scratch / "d.parquet"}}), Ends(0, ""));
  EXPECT_EQ(read("d.parquet", "", {"--column", "body"}).text, plain.text);
  EXPECT_THAT(read("d.parquet", ""), Ends(2, "d.parquet: it has no column 'text' (--column); it has: body"));
}

// Each ends in a byte that is refused if it is read.
TEST_F(Text, OnlyTheStartOfALongLineIsRead) {
  const std::string line(std::size_t{1} << 20, 'a');
  EXPECT_THAT(read("a.txt", line + "\xff"), Ends(0, "on 32 rows"));
  EXPECT_THAT(read("b.json", fmt::format(R"([{{"text": "{0}"}}, {{"text": "{0}{0}{0}{1}"}}])", line, "\xff")),
              Ends(0, "on 32 rows"));
}

TEST_F(Text, BadTextsAreNamed) {
  EXPECT_THAT(read("a.jsonl", R"({"body": "x"})"), Ends(2, "a.jsonl: line 1 has no column 'text'"));
  EXPECT_THAT(read("b.jsonl", "{\"text\": \"x\"}\n{"), Ends(2, "b.jsonl: line 2 is not JSON"));
  EXPECT_THAT(read("c.txt", "caf\xE9 au lait"), Ends(2, "c.txt: it is not UTF-8"));
  EXPECT_THAT(read("d.parquet", "no parquet"), Ends(2, "d.parquet: "));
  EXPECT_THAT(read("e.txt", "short"), Ends(2, "e.txt: too little text: it has 6 tokens"));
  EXPECT_THAT(run({"convert", "-i", model, "-c", scratch / "e.txt", "-o", out}), Ends(2, "e.txt: too little text"));
}

TEST_F(Text, APromptStaysText) {
  const std::string prompt = "\"$(x)\" \\n <b>";
  EXPECT_THAT(succeed({"infer", model, "--prompt", prompt, "-n", "3"}).at("text").get<std::string>(),
              testing::StartsWith(prompt));
}

}  // namespace
}  // namespace quantcheck
