// Four warps that make each wgmma together. A wait in one of them therefore shows that all four had come to it, and
// that it has read all its operands: CUTLASS releases a stage from one thread of the warpgroup.
#pragma once

#include <deque>
#include <vector>

#include "simulator/checks/finding_log.hpp"
#include "simulator/checks/happens_before.hpp"

namespace quantcheck::sim {

constexpr int kWarpgroupWarps = 4;
constexpr int kMostAccumulators = 128;  // The registers of each thread, for 256 columns.

// What a wgmma has claimed of a register (program/wgmma_watch.hpp).
struct RegisterClaim {
  Time until = 0;  // It holds until so many wgmma have been waited for.
  bool is_accumulator = false;
  bool was_copied = false;
  std::uint32_t statement = 0;
  std::uint64_t fingerprint = 0;  // Of an operand's values.
};

class Warpgroup {
 public:
  struct Member {
    std::array<std::uint32_t, kMostAccumulators> accumulators{};  // Of the wgmma that it has come to.
    std::deque<Time> groups;  // For each that it has not waited for: the wgmma up to its end.
    Time completed = 0;
    std::vector<RegisterClaim> claims;
  };

  Warpgroup(int first_warp, HappensBefore& order)
      : first_warp_(first_warp), agent_(order.add_agent(AgentKind::kWarpgroup)), order_(&order) {}

  [[nodiscard]] int first_warp() const { return first_warp_; }
  [[nodiscard]] Member& member(int warp) { return members_[warp - first_warp_]; }
  [[nodiscard]] Time issued() const { return issued_; }
  [[nodiscard]] Epoch end_of_next() const { return {agent_, issued_}; }

  // Returns whether the warp is the last of the four. Throws an Abort if the others have come to another wgmma.
  bool arrive(const Place& place, const FindingLog& log);
  void issue();
  void commit(int warp) { member(warp).groups.push_back(issued_); }
  void wait(int warp, std::uint64_t newest);

 private:
  int first_warp_;
  int agent_;
  HappensBefore* order_;
  std::array<Member, kWarpgroupWarps> members_;
  int arrived_ = 0;
  Place first_arrival_;
  Time issued_ = 0;
  std::deque<Meeting> meetings_;  // Of the latest wgmma, as far as some warp has yet to wait for them.
};

}  // namespace quantcheck::sim
