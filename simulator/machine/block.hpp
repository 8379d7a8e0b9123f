// What the warps of one block share beside their memory: its barriers, and its pool of registers.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {

class Block {
 public:
  Block(int rank, std::span<Warp> warps, ClusterChecks& checks, FindingLog& log)
      : rank_(rank), warps_(warps), checks_(&checks), log_(&log) {}

  void start();
  [[nodiscard]] bool is_done() const { return live_ == 0; }

  void arrive(Warp& warp);
  void on_exit(const Warp& warp);
  // For setmaxnreg. Returns false if the warp must sleep until others have given up enough.
  bool set_registers(const Place& place, int count, bool increases);

  // For when no warp can go on.
  [[nodiscard]] std::optional<Finding> find_unmet_budget() const;
  [[nodiscard]] std::string describe_waits() const;
  void add_to(Fingerprint& fingerprint) const;

 private:
  struct Barrier {
    int arrivals = 0;
    WarpMask waiting = 0;
    BarrierArrival total{};
  };

  struct RegisterRequest {
    Place place;
    int count;
  };

  [[nodiscard]] int position_of(int warp) const { return warp - warps_.front().index(); }
  [[nodiscard]] int launched_registers() const;
  void release_if_complete(int number);
  bool try_to_grant(const RegisterRequest& request);

  int rank_;
  std::span<Warp> warps_;
  ClusterChecks* checks_;
  FindingLog* log_;
  std::array<Barrier, kBarriers> barriers_{};
  WarpMask live_ = 0;
  std::array<int, kMaxWarps> added_registers_{};  // For each thread of a warp, beyond those of the launch.
  std::vector<RegisterRequest> requests_;
};

}  // namespace quantcheck::sim
