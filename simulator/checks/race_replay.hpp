// What is needed to show that a race does no harm (machine/harmless_races.hpp).
#pragma once

#include <map>
#include <set>
#include <vector>

#include "simulator/checks/events.hpp"
#include "simulator/checks/knowledge.hpp"

namespace quantcheck::sim {

// A write to shared memory that overtook a read. A replay meets the read first, and so must be told what is coming.
struct OvertakingWrite {
  std::uint64_t sequence;  // Among its cluster's accesses to shared memory.
  WarpView view;
  std::array<std::uint32_t, kLanes> addresses;
  LaneMask lanes;
  int size;
  std::uint32_t statement;
};

// The statements of a race in global memory.
struct RacingRead {
  std::uint32_t read;
  std::uint32_t write;
};

// From the first run of a launch.
struct RaceEvidence {
  std::map<std::uint64_t, std::vector<OvertakingWrite>> overtaking_writes;  // By cluster.
  std::vector<RacingRead> global_reads;
};

// What a replay treats as unknown: every value that depends on the order of a race with some writes.
struct RaceReplay {
  const RaceEvidence* evidence;
  std::vector<bool> is_tested;           // For each statement: whether it is one of those writes.
  std::set<std::uint32_t> global_reads;  // The statements that race with them in global memory,
  std::set<std::uint64_t> global_bytes;  // and the addresses that they write there.

  [[nodiscard]] LaneMask doubtful_lanes(const Access& global) const {
    if (global.kind != AccessKind::kRead || !global_reads.contains(global.statement)) return 0;
    return global.lanes & lanes_where([&](int lane) {
             const auto written = global_bytes.lower_bound(global.address(lane));
             return written != global_bytes.end() && *written < global.address(lane) + global.size;
           });
  }
};

}  // namespace quantcheck::sim
