#pragma once

#include <set>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {

class Races : public Simulator {
 protected:
  // The kinds of finding, which must be the same in every schedule.
  template <class Launch>
  static std::string kinds_of(Launch launch) {
    constexpr std::uint64_t kSeeds = 20;
    std::set<std::string> answers;
    for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
      qc_sim_set_seed(seed);
      const DeviceArray<int> memory(1024, 0);
      launch(memory.data());
      memory.read();
      answers.insert(qc_sim_finding_count() == 0 ? "" : qc_sim_get_finding(0)->kind);
      take_findings();
    }
    return answers.size() == 1 ? *answers.begin() : testing::PrintToString(answers);
  }
};

}  // namespace quantcheck::sim
