// These tests run on the simulated H100.
#pragma once

#include <numeric>
#include <set>

#include "faults/hopper/instructions.cuh"
#include "simulator/tests/fixture.hpp"

namespace hopper {

using quantcheck::sim::DeviceArray;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Hopper : public quantcheck::sim::Simulator {
 protected:
  static constexpr std::uint64_t kSeeds = 20;

  void SetUp() override {
    Simulator::SetUp();
    qc_sim_set_card("h100", 0);
  }

  // The kinds of all findings, each once and with spaces between.
  static std::string take_kinds() {
    std::set<std::string> kinds;
    for (std::size_t i = 0; i < qc_sim_finding_count(); ++i) {
      const qc_sim_finding& finding = *qc_sim_get_finding(i);
      kinds.insert(std::string(finding.severity == QC_SIM_WARNING ? "warning:" : "") + finding.kind);
    }
    take_findings();
    std::string text;
    for (const std::string& kind : kinds) text += (text.empty() ? "" : " ") + kind;
    return text;
  }

  // Those of a launch on 1024 words that count up, which must be the same in every schedule.
  template <class Launch>
  static std::string kinds_of(Launch launch) {
    std::vector<int> words(1024);
    std::iota(words.begin(), words.end(), 0);
    std::set<std::string> answers;
    for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
      qc_sim_set_seed(seed);
      const DeviceArray<int> memory(words);
      launch(memory.data());
      memory.read();
      answers.insert(take_kinds());
    }
    return answers.size() == 1 ? *answers.begin() : testing::PrintToString(answers);
  }
};

template <class... Parameters, class... Arguments>
void launch_pairs(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, Arguments... arguments) {
  cudaLaunchAttribute pairs{.id = cudaLaunchAttributeClusterDimension};
  pairs.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{blocks, threads, 0, nullptr, &pairs, 1};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace hopper
