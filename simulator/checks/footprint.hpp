// What one piece of a stream's work did to global memory.
#pragma once

#include <deque>

#include "simulator/checks/access_log.hpp"
#include "simulator/program/program.hpp"

namespace quantcheck::sim {

// Beyond this the oldest notes are dropped. Work that may race with them is then reported as unchecked.
constexpr std::size_t kMostNoteBytes = std::size_t{128} << 20;

inline Finding notes_were_dropped(const std::string& work, const Region& region) {
  return {.severity = QC_SIM_UNSUPPORTED,
          .kind = "too_large",
          .detail = fmt::format("it may race with earlier accesses to {}, and the simulator had no room to keep them",
                                region.name),
          .kernel = work};
}

// Adds the log's uses of the regions that it touched before its griddepcontrol.wait.
inline void include_early_uses(std::vector<RegionUse>& uses, const AccessLog& log) {
  for (const RegionUse& use : log.uses) {
    const auto is_early = [&](const Touch& touch) {
      return touch.region == use.region && !log.views[touch.view].seen.dependency_met;
    };
    if (std::ranges::any_of(log.touches, is_early)) include_use(uses, use);
  }
}

struct Footprint {
  std::string name;                        // Of the kernel or the function.
  std::shared_ptr<const Program> program;  // Of a launch, whose accesses are in `logs`.
  std::deque<AccessLog> logs;
  std::vector<RegionUse> ranges;           // Of a copy, a fill or a library call; every byte of them was touched.
  std::vector<RegionUse> uses;             // The regions that it touched, whichever kind of work it is.
  std::vector<RegionUse> forgotten;        // Of the notes that were dropped.
  std::vector<RegionUse> forgotten_early;  // Of those, the ones before a wait for the launch's predecessor.
  std::size_t bytes = 0;
  // Of a launch: all its blocks had waited for its predecessor before they let a dependent launch start.
  bool released_after_wait = true;

  void add(const Region& region, std::uint64_t offset, std::uint64_t length, bool written) {
    if (length == 0) return;
    const RegionUse range{&region, static_cast<std::int64_t>(offset), static_cast<std::int64_t>(offset + length),
                          written};
    ranges.push_back(range);
    include_use(uses, range);
    bytes += sizeof(range);
  }

  void add(AccessLog log) {
    if (log.touches.empty()) return;
    for (const RegionUse& use : log.uses) include_use(uses, use);
    bytes += log.bytes();
    logs.push_back(std::move(log));
    for (; bytes > kMostNoteBytes && !logs.empty(); logs.pop_front()) {
      bytes -= logs.front().bytes();
      for (const RegionUse& use : logs.front().uses) include_use(forgotten, use);
      include_early_uses(forgotten_early, logs.front());
    }
  }

  void drop_notes() {
    forgotten = uses;
    logs.clear();
    ranges = {};
    bytes = 0;
  }
};

}  // namespace quantcheck::sim
