// What users stored with release 0.1.0 opens whole. The files in released/0.1.0 are as it wrote them, but for @DIR@.
#include <zlib.h>

#include <regex>

#include "cli/tests/tiny_model.hpp"

namespace quantcheck {
namespace {

class Released : public TinyModel {
 protected:
  void SetUp() override {
    std::filesystem::copy(QUANTCHECK_SOURCE_DIR "/cli/tests/released/0.1.0", old,
                          std::filesystem::copy_options::recursive);
    model = old + "/tiny";
    tokens = old + "/ids.safetensors";
  }

  std::string old = scratch / "old";
};

TEST_F(Released, ItsGoldenSetCaseReportAndCounts) {
  EXPECT_THAT(quantcheck({"golden", "verify", old + "/golden"}), Ends(0, "agree with 6 of 6 cases"));
  EXPECT_THAT(quantcheck({"replay", old + "/case.safetensors"}), Ends(2, "case.safetensors gemv/adapter.cu"));
  EXPECT_THAT(quantcheck({"replay", old + "/case.safetensors", "gptq.matmul.mma"}), Ends(0, "1 passed"));
  EXPECT_THAT(quantcheck({"compare", old + "/bench.json", old + "/bench.json"}), Ends(0, "same"));

  // It is renewed only if each of its cases was judged again.
  const Transcript rerun = quantcheck({"check", "--baseline", old + "/report.json", "--json", old + "/report.json"});
  EXPECT_THAT(rerun, Ends(0, "0 failed, 0 unchecked"));
  EXPECT_THAT(rerun.text, testing::Not(testing::ContainsRegex("changed|stays as it was")));
}

TEST_F(Released, ItsCheckpointsAndMeasurement) {
  for (const char* name : {"/exl2", "/gptq", "/int8"}) {
    EXPECT_THAT(run({"inspect", old + name, "--against", model}), Ends(0, "Faults: 0."));
    EXPECT_THAT(run({"dequantize", old + name, "-o", scratch / "plain.safetensors"}), Ends(0, "Wrote"));
    EXPECT_THAT(run(score(old + name, {"--against", model})), Ends(0, "No layer departs"));
  }
  EXPECT_NEAR(succeed(convert({"-m", old + "/measurement.json", "-b", "5"})).at("bits").get<double>(), 4.95, 0.05);
}

TEST_F(Released, ItsJobGivesTheBytesOfAnUnbrokenRun) {
  auto job = parse_json(std::regex_replace(read_file(old + "/job/job.json"), std::regex("@DIR@"), old));
  job.erase("checksum");
  const std::string compact = job.dump();
  job["checksum"] = crc32_z(0, reinterpret_cast<const Bytef*>(compact.data()), compact.size());
  write_json(old + "/job/job.json", job);

  EXPECT_THAT(run({"convert", "-o", old + "/job"}), Ends(0, "Resuming the job at: measure"));
  succeed(convert({"-b", "4.5", "-mr", "4"}));
  EXPECT_TRUE(contents_of(old + "/job/model") == contents_of(converted));
}

// Version 1 of written.json has the names alone.
TEST_F(Released, ItsListOfWrittenFilesStillTellsAJobsFromTheUsers) {
  const auto as_released = [&] {
    write_json(
        out + "/job-files/written.json",
        {{"version", 1}, {"files", {"job.json", "measurement.json", "model/config.json", "model/output.safetensors"}}});
  };
  succeed(convert({"-mr", "1", "-b", "5"}));
  as_released();
  succeed(convert({"-mr", "1", "-b", "6", "-nr"}));
  as_released();
  write_file_atomically(converted + "/config.json", "{}");
  EXPECT_THAT(run(convert({"-nr", "-b", "5"})), Ends(2, "config.json is in the way"));
}

}  // namespace
}  // namespace quantcheck
