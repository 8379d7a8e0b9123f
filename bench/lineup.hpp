// Who takes part in one benchmark group: kernels, and the peers and baselines that they are measured against.
#pragma once

#include "bench/suite.hpp"

namespace quantcheck::bench {

struct Lineup {
  std::vector<Contender> contenders;
  std::vector<SuiteKernel*> owners;  // One for each contender. A baseline has none.

  // Returns the name of its row. Kernels may share a peer or a floor, so one of that name is not added again.
  std::string add(Contender contender, SuiteKernel* owner = nullptr);
  // Also removes the peers and baselines that no kernel is then measured against.
  void remove(std::size_t contender);
};

}  // namespace quantcheck::bench
