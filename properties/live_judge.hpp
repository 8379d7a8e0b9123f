// Judges a sample of the kernel calls of a live run, as `check` judges its own cases.
#pragma once

#include "device/engine/engine.hpp"

namespace quantcheck {

class LiveJudge : public CallObserver {
 public:
  struct Tally {
    Index calls = 0;
    Index judged = 0;
    Index next = 1;          // The call that is due.
    std::string no_verdict;  // Why the latest that could not be judged could not.
  };

  // A kernel's first call, and then ever fewer, so that the cost grows with the logarithm of the run.
  bool wants(const KernelInfo& kernel, const Job& job) override;
  // Throws a KernelFault.
  void see(const KernelInfo& kernel, const Scalars& scalars, TensorMap inputs, TensorMap outputs) override;

  std::map<std::string, Tally> tallies;  // By kernel.
};

}  // namespace quantcheck
