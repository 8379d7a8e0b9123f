#include "cli/tests/fixture.hpp"
#include "golden/golden_set.hpp"
#include "io/safetensors.hpp"

namespace quantcheck {
namespace {

constexpr const char* kCommittedSet = QUANTCHECK_SOURCE_DIR "/golden/set";

class Golden : public Program {
 protected:
  void SetUp() override { ASSERT_THAT(make(set), Ends(0, "Wrote 4 cases")); }

  [[nodiscard]] Transcript make(const std::string& folder, const std::string& seed = "3") const {
    return quantcheck({"golden", "make", "gptq.pack", "gptq.quantize", "--cases", "2", "--shape", "64x32", "--seed",
                       seed, "-o", folder});
  }
  [[nodiscard]] Transcript verify() const { return quantcheck({"golden", "verify", set}); }

  std::filesystem::path set = scratch / "set";
  std::filesystem::path manifest = set / "manifest.json";
  std::filesystem::path first = set / "gptq.pack.0.safetensors";
};

TEST_F(Golden, TheCommittedSetVerifiesAndHasEveryContract) {
  const DeviceChoice device = device_under_test();
  EXPECT_THAT(quantcheck({"golden", "verify", kCommittedSet, "*", "--device", device ? name_of(*device) : "auto"}),
              Ends(0, "0 failed, 0 unchecked"));
}

TEST_F(Golden, TheSeedDecidesTheBytes) {
  EXPECT_THAT(verify(), Ends(0, "agree with 4 of 4"));
  ASSERT_EQ(make(scratch / "same").status, 0);
  ASSERT_EQ(make(scratch / "other", "4").status, 0);
  EXPECT_EQ(read_file(manifest), read_file(scratch / "same/manifest.json"));
  EXPECT_NE(read_file(manifest), read_file(scratch / "other/manifest.json"));
  EXPECT_THAT(make(set, "4"), Ends(2, "--force"));
}

TEST_F(Golden, AWrongKernelFailsAndOneWithoutCasesIsUnchecked) {
  EXPECT_THAT(quantcheck({"golden", "verify", kCommittedSet, built_for_tests("faults/zeros-miss-interleave.so")}),
              Ends(1, "marlin_qzeros"));
  EXPECT_THAT(quantcheck({"golden", "verify", set, "awq.rtn"}), Ends(3, "no case"));
}

TEST_F(Golden, WrongExpectedOutputsAreNoticed) {
  for (const GoldenCase& golden : load_golden_set(set)) {
    Case stored = golden.stored;
    EXPECT_EQ(verify_against_reference(stored), std::nullopt);
    stored.expected.begin()->second.bytes()[5] ^= std::byte{1};
    EXPECT_NE(verify_against_reference(stored), std::nullopt) << golden.file;
  }
}

TEST_F(Golden, DamagedCasesAreBadInput) {
  std::string bytes = read_file(first);
  const SafetensorsFile original(first);
  const TensorMap tensors = original.read_all();
  for (const auto& [key, value, cause] :
       std::vector<std::array<std::string, 3>>{{"version", "2", "version 2"},
                                               {"contract", "gptq.squeeze", "no contract"},
                                               {"scalars", "{", "scalars"},
                                               {"scalars", R"({"k": 64})", "'n' is missing"},
                                               {"seed", "x", "seed"}}) {
    Metadata metadata = original.metadata();
    metadata[key] = value;
    write_file_atomically(first, serialize_safetensors(tensors, metadata));
    EXPECT_THAT(verify(), Ends(2, cause));
  }
  write_file_atomically(first, bytes.substr(0, bytes.size() / 2));
  EXPECT_THAT(verify(), Ends(2, "truncated"));
  bytes.back() ^= 1;
  write_file_atomically(first, bytes);
  EXPECT_THAT(verify(), Ends(2, "CRC-32"));
  std::filesystem::remove(first);
  EXPECT_THAT(verify(), Ends(2, first.string()));
}

TEST_F(Golden, DamagedManifestsAreBadInput) {
  const std::string text = read_file(manifest);
  const auto edited = [&](const char* pointer, const nlohmann::ordered_json& value) {
    nlohmann::ordered_json json = parse_json(text);
    json[nlohmann::ordered_json::json_pointer(pointer)] = value;
    return json.dump();
  };
  for (const auto& [content, cause] :
       std::vector<std::array<std::string, 2>>{{"", "manifest.json"},
                                               {text.substr(0, text.size() / 2), "manifest.json"},
                                               {"[]", "manifest.json"},
                                               {edited("/version", 2), "version 2"},
                                               {edited("/cases", nlohmann::ordered_json::array()), "'cases'"},
                                               {edited("/cases/1/file", 7), "case 1"},
                                               {edited("/cases/0/file", "../x"), "'../x'"}}) {
    write_file_atomically(manifest, content);
    EXPECT_THAT(verify(), Ends(2, cause));
  }
  write_file_atomically(manifest, "\xef\xbb\xbf" + text + "\r\n");
  EXPECT_EQ(verify().status, 0);
}

}  // namespace
}  // namespace quantcheck
