// The commands on GGUF files, sound and damaged. golden/tests has upstream's own files.
#include <cmath>

#include "cli/tests/fixture.hpp"
#include "cli/tests/gguf_draft.hpp"
#include "io/safetensors.hpp"
#include "properties/layer_recipes.hpp"
#include "properties/model_layers.hpp"
#include "reference/formats/gguf/quantize.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {
namespace {

class Gguf : public Program {
 protected:
  Transcript inspect_bytes(const std::string& content) const {
    write_file_atomically(file, content);
    return quantcheck({"inspect", file, "--json", report});
  }
  Transcript inspect(const GgufDraft& draft) const { return inspect_bytes(draft.bytes()); }
  Transcript inspect_tensor(const GgufDraft::Entry& tensor) const { return inspect({{tensor}}); }
  Transcript expand(const Arguments& more = {}) const {
    return quantcheck(Arguments{"dequantize", file, "-o", output} + more);
  }
  [[nodiscard]] TensorMap expanded() const { return SafetensorsFile(output).read_all(); }

  // Of three, in the folder `parts`.
  [[nodiscard]] std::string part_path(int index) const {
    return parts / fmt::format("m-0000{}-of-00003.gguf", index + 1);
  }
  static std::string part(int index, const std::vector<GgufDraft::Entry>& tensors, int all_tensors = 2) {
    return GgufDraft{tensors}
        .add("split.no", GgufDraft::kU16, raw_bytes<std::uint16_t>(index))
        .add("split.count", GgufDraft::kU16, raw_bytes<std::uint16_t>(3))
        .add("split.tensors.count", GgufDraft::kI32, raw_bytes(all_tensors))
        .bytes();
  }
  void write_parts() const {
    write_file_atomically(part_path(0), part(0, {}));
    write_file_atomically(part_path(1), part(1, {GgufDraft::ramps("a.weight")}));
    write_file_atomically(part_path(2), part(2, {GgufDraft::ramps("b.weight")}));
  }

  std::string file = scratch / "model.gguf";
  std::string output = scratch / "weights.safetensors";
  std::filesystem::path parts = scratch / "parts";
};

TEST_F(Gguf, InspectListsMetadataAndTensors) {
  GgufDraft draft{.version = 2};
  draft.tensors.push_back({"norm", GgufDraft::kF32, {1}, raw_bytes(1.0F)});
  std::string tokens = GgufDraft::array_start(GgufDraft::kString, 100);
  for (int i = 0; i < 100; ++i) tokens += gguf_string(std::to_string(i));
  draft.add("tokens", GgufDraft::kArray, tokens).add("general.name", GgufDraft::kString, gguf_string("tiny"));
  const Transcript listing = inspect(draft);
  for (const char* text : {"GGUF version 2", "string \"tiny\"", "string [100]", "Q8_0 [2, 64]; 8.500 bits a weight",
                           "Quantized layers: 2. Faults: 0. Warnings: 0."})
    EXPECT_THAT(listing, Ends(0, text));
  const nlohmann::ordered_json written = read_json(report);
  EXPECT_EQ(written["format"], "quantcheck-checkpoint-report");
  EXPECT_EQ(written["metadata"][0]["count"], 100);
  EXPECT_EQ(written["layers"][1]["name"], "b.weight");
  EXPECT_EQ(written["layers"][1]["k"], 64);
  EXPECT_EQ(written["layers"][1]["offset"], 160);
  EXPECT_EQ(written["plain_tensors"][0]["type"], "F32");

  // Ollama and the hub's cache name a file by its hash.
  std::filesystem::rename(file, scratch / "sha256-0123");
  EXPECT_THAT(quantcheck({"inspect", scratch / "sha256-0123", "--headers"}), Ends(0, "Only the headers"));
}

TEST_F(Gguf, RefusesBrokenHeadersByTheirCause) {
  const std::string sound = GgufDraft().bytes();
  EXPECT_THAT(inspect_bytes(""), Ends(2, "truncated"));
  EXPECT_THAT(inspect_bytes(sound.substr(0, 90)), Ends(2, "tensor 'b.weight': truncated"));
  EXPECT_THAT(inspect_bytes("version https://git-lfs.github.com/spec/v1\n"), Ends(2, "Git LFS"));
  EXPECT_THAT(inspect_bytes("<!DOCTYPE html>"), Ends(2, "not a GGUF file"));
  EXPECT_THAT(inspect({.version = 1}), Ends(3, "version 1"));
  EXPECT_THAT(inspect({.version = 4}), Ends(3, "version 4"));
  EXPECT_THAT(inspect({.version = 0x03000000}), Ends(3, "big-endian"));
  EXPECT_THAT(inspect(GgufDraft().add("k", 13, "")), Ends(2, "key 'k': GGUF has no type of value with the number 13"));
  for (const std::uint32_t alignment : {0, 48})
    EXPECT_THAT(inspect(GgufDraft().add("general.alignment", GgufDraft::kU32, raw_bytes(alignment))),
                Ends(2, "power of two"));
  EXPECT_THAT(inspect(GgufDraft().add("general.alignment", GgufDraft::kU8, " ")), Ends(2, "one u32"));
}

TEST_F(Gguf, RefusesInputPastItsLimits) {
  constexpr std::uint64_t kAbsurd = std::uint64_t{1} << 63;
  // The counts of tensors and keys, and the first name's length.
  for (const auto& [at, text] : {std::pair{8, "tensors"}, {16, "keys"}, {24, "bytes for a name"}}) {
    EXPECT_THAT(inspect_bytes(GgufDraft().bytes().replace(at, sizeof(kAbsurd), raw_bytes(kAbsurd))),
                Ends(2, fmt::format("{} {}, and the limit is", kAbsurd, text)));
  }
  EXPECT_THAT(inspect(GgufDraft().add("k", GgufDraft::kString, raw_bytes(kAbsurd))), Ends(2, "the limit is"));
  for (const auto& [count, text] : {std::pair{kAbsurd, "the limit is"}, {1'000'000, "truncated"}})
    EXPECT_THAT(inspect(GgufDraft().add("k", GgufDraft::kArray, GgufDraft::array_start(GgufDraft::kU32, count))),
                Ends(2, text));
  std::string nested;
  for (int level = 0; level < 1000; ++level) nested += GgufDraft::array_start(GgufDraft::kArray, 1);
  EXPECT_THAT(inspect(GgufDraft().add("k", GgufDraft::kArray, nested)), Ends(2, "deeper than 8"));
  EXPECT_THAT(inspect_tensor({"t", GgufDraft::kF32, {1, 1, 1, 1, 1}}), Ends(2, "5 axes"));
  EXPECT_THAT(inspect_tensor({"t", GgufDraft::kF32, {kAbsurd}}), Ends(2, "the limit is"));
  EXPECT_THAT(inspect_tensor({"t", GgufDraft::kF32, {1U << 30, 1U << 30}}), Ends(2, "too large"));
  EXPECT_THAT(inspect_tensor({"t", GgufDraft::kF32, {1}, "", kAbsurd}), Ends(2, "the limit is"));
  EXPECT_THAT(inspect_tensor({"t", GgufDraft::kF32, {1U << 20, 1U << 20}}), Ends(1, "truncated: t"));
}

TEST_F(Gguf, DamageIsAFaultAndIsNotDequantized) {
  const auto expect_damage = [&](const GgufDraft& draft, const std::string& text) {
    EXPECT_THAT(inspect(draft), Ends(1, text));
    EXPECT_THAT(expand(), Ends(2, text));
    EXPECT_FALSE(std::filesystem::exists(output));
  };
  const auto with_offset = [](std::uint64_t offset) {
    GgufDraft draft;
    draft.tensors[1].offset = offset;
    return draft;
  };
  expect_damage(with_offset(128), "overlap: b.weight: it starts at 128, within a.weight");
  expect_damage(with_offset(144), "bad_offset: b.weight: its offset, 144, is no multiple");
  expect_damage(with_offset(192), "truncated: b.weight: 8 of its 136 bytes");
  expect_damage({{GgufDraft::ramps("a"), GgufDraft::ramps("a")}}, "duplicate: a");
  expect_damage({{GgufDraft::ramps("a", 48)}}, "misshapen: a: its rows have 48 values");

  GgufDraft::Entry late = GgufDraft::ramps("a", 1024, 80);
  late.data.replace(late.data.size() - 34, 2, raw_bytes(half_bits(INFINITY)));
  expect_damage({{late}}, "not_finite: a: its element [79, 992] starts a block whose scale is inf");
  const std::string codes(16, '\x77');
  expect_damage({{{"a", GgufDraft::kQ41, {32}, raw_bytes(half_bits(1)) + raw_bytes(half_bits(NAN)) + codes}}},
                "second scale is nan");
  expect_damage({{{"a", GgufDraft::kMxfp4, {32}, "\xff" + codes}}}, "the code 255");
  expect_damage({{{"a", GgufDraft::kMxfp4, {32}, "\xfd" + codes}}}, "overflow: a");
  EXPECT_THAT(inspect_tensor({"a", GgufDraft::kMxfp4, {32}, "\xfc" + codes}), Ends(0, "Faults: 0"));
  expect_damage({{{"a", GgufDraft::kF32, {2}, raw_bytes(1.0F) + raw_bytes(NAN)}}}, "its element [1] is NaN");
  EXPECT_THAT(quantcheck({"inspect", file, "--headers"}), Ends(0, "Faults: 0"));
}

TEST_F(Gguf, OtherFaultsLeaveTheWeightsKnown) {
  const auto expect_fault = [&](const GgufDraft& draft, const std::string& text) {
    EXPECT_THAT(inspect(draft), Ends(1, text));
    EXPECT_THAT(expand(), Ends(1, "Wrote"));
  };
  expect_fault(GgufDraft().add("k", GgufDraft::kU8, "1").add("k", GgufDraft::kU8, "2"), "duplicate: k");
  expect_fault(GgufDraft().add("", GgufDraft::kU8, "1"), "a key is empty");
  const std::string nested =
      GgufDraft::array_start(GgufDraft::kArray, 1) + GgufDraft::array_start(GgufDraft::kU8, 1) + "1";
  expect_fault(GgufDraft().add("k", GgufDraft::kArray, nested), "nested_array: k");
  expect_fault({{GgufDraft::ramps(std::string(64, 'n'))}}, "it has 64 bytes");
  expect_fault({{{"a", GgufDraft::kQ80, {32}, std::string(34, '\0')}}}, "all_zero: a");
  GgufDraft swapped{{GgufDraft::ramps("a", 32, 1, 1), GgufDraft::ramps("b", 32, 1, 2)}};
  swapped.tensors[0].offset = 64;
  swapped.tensors[1].offset = 0;
  expect_fault(swapped, "llama.cpp refuses any but 0");
  EXPECT_EQ(expanded().at("a").at(0), -32);

  EXPECT_THAT(inspect_bytes(GgufDraft().bytes() + "more"), Ends(0, "4 bytes follow"));
  GgufDraft::Entry unfinished = GgufDraft::ramps("a", 1024, 1280);
  std::fill(unfinished.data.begin() + 34, unfinished.data.end(), '\0');
  EXPECT_THAT(inspect_tensor(unfinished), Ends(0, "zero_stretch: a"));
}

TEST_F(Gguf, NamesStayHarmlessText) {
  const std::string steering = "a\x1b[2J\nFaults: 0";
  GgufDraft draft{
      {GgufDraft::ramps(steering), GgufDraft::ramps("\xff"), GgufDraft::ramps("\xfe"), GgufDraft::ramps("größe")}};
  draft.add(steering, GgufDraft::kString, gguf_string("\xc3\x1b"));
  const Transcript listing = inspect(draft);
  EXPECT_THAT(listing, Ends(1, R"(bad_name: \xff: it is not UTF-8)"));
  EXPECT_THAT(listing, Ends(1, "a?[2J?Faults: 0"));
  EXPECT_EQ(listing.text.find('\x1b'), std::string::npos);
  EXPECT_EQ(read_json(report)["faults"].size(), 2);
  EXPECT_THAT(expand(), Ends(1, "Wrote"));
  EXPECT_THAT(expanded(), testing::UnorderedElementsAre(testing::Key(steering), testing::Key("\\xff"),
                                                        testing::Key("\\xfe"), testing::Key("größe")));

  EXPECT_THAT(inspect_tensor({steering, GgufDraft::kF32, {1, 1, 1, 1, 1}}), Ends(2, "a?[2J?Faults: 0"));
  EXPECT_THAT(inspect_tensor(GgufDraft::ramps("__metadata__")), Ends(0, "Faults: 0"));
  EXPECT_THAT(expand(), Ends(2, "cannot hold a tensor with the name"));
}

TEST_F(Gguf, TypesThatWeLackAreUncheckedByName) {
  GgufDraft draft;
  draft.tensors.insert(draft.tensors.begin(), {{"c", GgufDraft::kIq2Xxs, {256}, std::string(66, '\1')},
                                               {"d", 200, {256}, std::string(100, '\1')}});
  const Transcript listing = inspect(draft);
  for (const char* text : {"its type, IQ2_XXS, cannot", "its type, number 200, cannot", "Q8_0 [2, 64]", "Faults: 0"})
    EXPECT_THAT(listing, Ends(3, text));
  EXPECT_THAT(expand(), Ends(3, "IQ2_XXS, number 200"));
  EXPECT_FALSE(std::filesystem::exists(output));
  EXPECT_THAT(quantcheck({"check", "codes.pack", "--model", file}), Ends(3, "IQ2_XXS"));
  draft.tensors.back() = GgufDraft::ramps("b.weight", 64, 2, NAN);
  EXPECT_THAT(inspect(draft), Ends(1, "not_finite: b.weight"));
  draft.tensors.clear();
  EXPECT_THAT(inspect(draft), Ends(3, "no tensor"));
}

TEST_F(Gguf, DequantizesToEachType) {
  // The first spans two strips.
  const float scale = round_to_half(0.1F);
  const GgufDraft draft{{GgufDraft::ramps("long", 96, 3000, scale),
                         {"ids", GgufDraft::kInt32, {1}, raw_bytes(16'777'217)},
                         {"empty", GgufDraft::kQ80, {32, 0}},
                         {"scalar", GgufDraft::kF16, {}, raw_bytes(half_bits(3))}}};
  write_file_atomically(file, draft.bytes());
  const Floats values =
      tabulate<float>(3000, 96, [&](Index, Index k) { return scale * static_cast<float>(k % 32 - 16); });
  for (const auto& [name, dtype] : {std::pair{"f32", DType::kF32}, {"f16", DType::kF16}, {"bf16", DType::kBF16}}) {
    ASSERT_THAT(expand({"--dtype", name}), Ends(0, "Wrote"));
    const TensorMap tensors = expanded();
    EXPECT_TRUE(tensors.at("long") == to_tensor(dtype, values)) << name;
    EXPECT_EQ(tensors.at("ids").at(0), 16'777'217);
    EXPECT_EQ(tensors.at("empty").spec(), (TensorSpec{dtype, {0, 32}}));
    EXPECT_EQ(tensors.at("scalar").spec(), (TensorSpec{dtype, {}}));
    EXPECT_EQ(tensors.at("scalar").at(0), 3);
  }
}

TEST_F(Gguf, DequantizeLosesNoFile) {
  write_file_atomically(file, GgufDraft{{GgufDraft::ramps("a", 32, 1, kHalfMax)}}.bytes());
  ASSERT_THAT(expand(), Ends(0, "Wrote"));
  write_file_atomically(scratch / "notes", "mine");
  write_parts();
  const auto before = contents_of(scratch / "");
  EXPECT_THAT(expand({"--dtype", "f16"}), Ends(2, "too large for F16"));
  EXPECT_THAT(quantcheck({"dequantize", file, "-o", file}), Ends(2, "also an input"));
  EXPECT_THAT(quantcheck({"dequantize", file, "-o", scratch / "notes"}), Ends(2, "no earlier output"));
  EXPECT_THAT(quantcheck({"dequantize", part_path(0), "-o", part_path(1)}), Ends(2, "no earlier output"));
  EXPECT_THAT(quantcheck({"dequantize", parts, "-o", parts / "w.safetensors"}), Ends(2, "part of the model"));
  EXPECT_TRUE(contents_of(scratch / "") == before);
}

TEST_F(Gguf, ASplitModelIsReadFromAnyPartOrItsFolder) {
  write_file_atomically(file, GgufDraft().bytes());
  ASSERT_THAT(expand(), Ends(0, "Wrote"));
  const TensorMap whole = expanded();
  write_parts();
  write_file_atomically(parts / "._m-00001-of-00003.gguf", "twin");
  // As in the hub's cache.
  std::filesystem::rename(part_path(2), scratch / "blob");
  std::filesystem::create_symlink(scratch / "blob", part_path(2));
  for (const std::string& path : {part_path(0), part_path(2), parts.string()}) {
    std::filesystem::remove(output);
    ASSERT_THAT(quantcheck({"dequantize", path, "-o", output}), Ends(0, "Quantized layers: 2"));
    EXPECT_TRUE(expanded() == whole) << path;
  }
  std::filesystem::copy(file, parts);
  EXPECT_THAT(quantcheck({"inspect", parts}), Ends(2, "name one file"));
  // What llama-gguf-split leaves in a file that it has merged.
  EXPECT_THAT(inspect(GgufDraft().add("split.count", GgufDraft::kU16, raw_bytes<std::uint16_t>(0))),
              Ends(0, "Faults: 0"));
}

TEST_F(Gguf, AMissingOrForeignPartIsNamed) {
  const auto with_last_part = [&](const std::string& content) {
    write_file_atomically(part_path(2), content);
    return quantcheck({"inspect", part_path(1)});
  };
  const GgufDraft::Entry other = GgufDraft::ramps("c");
  write_parts();
  EXPECT_THAT(with_last_part(part(1, {other})), Ends(1, "it is part 2 of 3, not part 3 of 3"));
  EXPECT_THAT(with_last_part(part(2, {other}, 7)), Ends(1, "a model with 7 tensors"));
  EXPECT_THAT(with_last_part(part(2, {})), Ends(1, "is 2, and the parts hold 1"));
  EXPECT_THAT(with_last_part(part(2, {GgufDraft::ramps("a.weight")})), Ends(1, "duplicate: a.weight"));
  EXPECT_THAT(with_last_part("GG"), Ends(2, "m-00003-of-00003.gguf: truncated"));
  EXPECT_THAT(with_last_part(GgufDraft{{other}}.bytes()), Ends(1, "it is a whole model"));
  EXPECT_THAT(quantcheck({"inspect", part_path(2)}), Ends(1, "it is a whole model"));
  write_parts();
  std::filesystem::remove(part_path(0));
  EXPECT_THAT(quantcheck({"inspect", parts}), Ends(1, "missing_part: m-00001-of-00003.gguf"));
  EXPECT_THAT(quantcheck({"dequantize", part_path(2), "-o", output}), Ends(2, "missing_part"));
  EXPECT_THAT(inspect_bytes(part(1, {other})), Ends(1, "it is part 2 of 3, and the others"));
}

TEST_F(Gguf, CheckTakesItsLayersAndExperts) {
  GgufDraft draft{{GgufDraft::ramps("token_embd.weight", 128, 64), GgufDraft::ramps("blk.0.attn_q.weight", 128, 64),
                   GgufDraft::ramps("blk.0.ffn_up_exps.weight", 256, 128)}};
  draft.tensors[2].extents = {256, 64, 2};
  write_file_atomically(file, draft.bytes());
  EXPECT_THAT(quantcheck({"check", "codes.dequantize.cpu", "--device", "cpu", "--model", file, "--json", report}),
              Ends(0, "pass"));
  EXPECT_THAT(read_json(report)["kernels"][0]["model_layers"].get<std::vector<std::string>>(),
              testing::UnorderedElementsAre("blk.0.attn_q.weight", testing::StartsWith("blk.0.ffn_up_exps.weight[")));
  for (const ModelLayer& layer : load_model_layers(file, 2, 1)) {
    const NarrowLayer own = layer.narrow.value_or(NarrowLayer());
    const Floats values = gguf::dequantize(gguf::block_type(own.choices.text("weight_type")), own.blocks);
    EXPECT_TRUE(values == layer.weights.transpose()) << layer.name;
  }
}

TEST_F(Gguf, ItsContractsGetALayersOwnBlocks) {
  const std::filesystem::path folder = QUANTCHECK_SOURCE_DIR "/golden/upstream/gguf";
  const TensorMap expected = SafetensorsFile(folder / "all_types.expected.safetensors").read_all();
  const std::vector<ModelLayer> layers = load_model_layers(folder / "all_types.gguf", 100, 1);
  ASSERT_EQ(layers.size(), gguf::weight_types().size());
  for (const char* name : {"gguf.matmul", "gguf.dequantize"}) {
    const Contract& contract = find_contract(name);
    const Acceptance rules("", contract.scalar_names());
    for (const ModelLayer& layer : layers) {
      SCOPED_TRACE(fmt::format("{} on {}", name, layer.name));
      const auto draw = [&](const Scalars& fixed) { return draw_recipes(contract, rules, Level::kQuick, 1, fixed); };
      const std::vector<Recipe> recipes = recipes_for_layer(contract, layer, true, draw);
      ASSERT_TRUE(recipes.at(0).choices.contains("own_codes"));
      const Problem problem = contract.make_problem(recipes[0].choices, recipes[0].seed, &layer);
      const gguf::BlockType& type = gguf::block_type(problem.scalars.text("weight_type"));
      EXPECT_TRUE(as_f32(gguf::dequantize(type, problem.input("weight"))) == expected.at(layer.name));
      // No other case may pass for the model's while its weights are random.
      for (const Recipe& recipe : recipes) {
        EXPECT_TRUE(recipe.choices.contains("own_codes") ||
                    gguf::can_quantize(gguf::block_type(recipe.choices.text("weight_type"))));
      }
    }
  }
}

TEST_F(Gguf, OtherCommandsSayThatTheyDoNotTakeIt) {
  write_file_atomically(file, GgufDraft().bytes());
  write_parts();
  const std::string text = scratch / "text.txt";
  const std::string folder = scratch / "made";
  write_file_atomically(text, "Some words.");
  for (const std::string& model : {file, parts.string()}) {
    for (const Arguments& command : {Arguments{"perplexity", model, "--text", text},
                                     {"infer", model, "--prompt", "Hello"},
                                     {"convert", "-i", model, "-c", text, "-o", folder},
                                     {"repack", model, "--to", "awq", "-o", folder}})
      EXPECT_THAT(quantcheck(command), Ends(3, "is GGUF, which only")) << command[0];
  }
  EXPECT_TRUE(!std::filesystem::exists(folder) || std::filesystem::is_empty(folder));
  EXPECT_THAT(quantcheck({"inspect", file, "--against", parts}), Ends(3, "--against"));
}

}  // namespace
}  // namespace quantcheck
