// The warps of one block, and their barriers. An object is reused for many blocks of a launch.
#pragma once

#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {

class Block {
 public:
  explicit Block(Launch& launch);

  void start(WriteBuffer& writes, AccessLog& accesses);  // The log says which block this is.
  // Until all warps have ended or wait for their ordered accesses, or for about `quantum` statements.
  void run(std::uint64_t quantum);
  void perform_ordered();

  [[nodiscard]] bool is_done() const { return live_ == 0; }
  std::uint64_t take_statement_count() { return std::exchange(statements_, 0); }
  std::vector<Finding> take_findings() { return log_.take(); }
  [[nodiscard]] BlockChecks& checks() { return checks_; }
  std::string take_printed() { return log_.take_printed(); }
  // Places a finding at a thread that is still running, or failing that at one that waits.
  [[nodiscard]] Finding finding_here(std::string kind, std::string detail) const;
  void add_to(Fingerprint& fingerprint) const;

 private:
  struct Barrier {
    int arrivals = 0;
    WarpMask waiting = 0;
    BarrierArrival total{};
  };

  void settle(Warp& warp);
  void arrive(Warp& warp);
  void release_if_complete(int number);
  [[noreturn]] void raise_deadlock() const;

  const Launch* launch_;
  FindingLog log_;
  BlockChecks checks_;
  BlockMemory memory_;
  std::vector<Warp> warps_;
  std::vector<int> turns_;  // The seeded order of the warps.
  std::array<Barrier, kBarriers> barriers_{};
  WarpMask live_ = 0;
  std::uint64_t statements_ = 0;
};

}  // namespace quantcheck::sim
