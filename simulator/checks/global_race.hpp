// Two accesses of a launch to the same global bytes race if one writes, nothing orders them, and they are not both
// atomic or volatile for each other's block. Writes of equal values do not race.
//
// Most regions are only read. A region therefore gets shadow memory at its first write, and the reads before that are
// looked up in the logs.
#pragma once

#include <set>

#include "simulator/checks/finding_log.hpp"
#include "simulator/checks/footprint.hpp"
#include "simulator/checks/race_replay.hpp"

namespace quantcheck::sim {

class GlobalRaceCheck {
 public:
  GlobalRaceCheck(const Launch& launch, std::vector<Finding>& findings) : launch_(&launch), findings_(&findings) {}

  // The races so far between a read and a write.
  [[nodiscard]] const std::vector<RacingRead>& racing_reads() const { return racing_reads_; }

  // Judges what is new in `log`. `ended` and `running` are all logs so far.
  void check(AccessLog& log, const Footprint& ended, const std::vector<const AccessLog*>& running);

 private:
  struct Visit {
    std::uint32_t cluster = 0;
    Time time = 0;
    LaneMask lanes = 0;  // None if there was no visit.
    std::uint32_t statement : 24 = 0;
    Strength strength : 3 = Strength::kWeak;
    // No later access races with this write: it was repeated, or it is a flag that has been seen.
    std::uint32_t settled : 1 = 0;
    std::uint16_t agent = 0;
    std::uint16_t warp = 0;  // That made it, or issued it.

    [[nodiscard]] Epoch epoch() const { return {agent, time}; }
  };

  // The lists of `older_reads_` that a cell has. Most atomics need not look at the second, which spinning makes long.
  enum ReadList : std::uint8_t { kOfOtherReads, kOfDeviceAtomics };
  static constexpr std::uint32_t kEndOfList = 0;
  static constexpr std::uint32_t kDroppedList = 1;

  // Every reader of a cell since its last plain write.
  struct Reads {
    std::array<Visit, 2> recent;  // The latest, and one by another agent.
    std::array<std::uint32_t, 2> older{kEndOfList, kEndOfList};
  };

  struct OlderRead {
    Visit visit;
    std::uint32_t next;
  };

  // A cell covers as many bytes as the smallest access to its page so far.
  struct Page {
    static constexpr int kBytes = 1024;

    int shift = kMaxAccessShift;
    std::vector<Visit> writes = std::vector<Visit>(kBytes >> shift);
    // Each is empty until the first such access.
    std::vector<Visit> strong_writes;  // Those made since the cell's last plain write.
    std::vector<Reads> reads;
    std::array<std::byte, kBytes> values{};  // What the plain writes stored.

    void refine(int size);
  };
  using Shadow = std::unordered_map<std::int64_t, Page>;
  // One lane's part in a touch.
  struct Present {
    const AccessLog& log;
    const Touch& touch;
    int lane;
    Visit visit;

    [[nodiscard]] const WarpView& view() const { return log.views[touch.view]; }
  };

  void apply(const AccessLog& log, const Touch& touch, Shadow& shadow, const std::byte* stored);
  void read(const Present& present, Page& page, int cell);
  void write(const Present& present, Page& page, int cell, bool repeats);
  void keep_older_read(const Present& present, Reads& reads, const Visit& read);
  void compare_with_reads(const Present& present, const Reads& reads);
  void require_proxy_fence(const Present& present, const Visit& write);
  [[nodiscard]] bool are_atomic_together(const Visit& a, const Visit& b) const;
  // The lanes of `earlier` that the present access is not ordered after.
  LaneMask rivals(const Present& present, const Visit& earlier);
  // What these releases tell of the cluster of `earlier`, which is another.
  const Knowledge& knowledge_of(const Received& received, const Visit& earlier);
  bool follows(const Received& received, const Visit& earlier) {
    return knowledge_of(received, earlier).clock.covers(earlier.epoch());
  }
  [[nodiscard]] Caching caching_of(const Touch& touch) const;
  std::string describe_missing_order(const Present& present, const Visit& earlier);
  // Returns null if these two statements have been reported already. `relation` completes "... a write by thread 3".
  Finding* add_finding(const char* kind, const Present& present, const Visit& earlier, LaneMask lanes,
                       std::string_view relation);
  void report(const Present& present, const Visit& earlier, LaneMask lanes, const char* verb);
  void compare(const Present& present, const Visit& earlier, const char* verb) {
    if (earlier.lanes == 0) return;  // Most cells have had no such visit.
    if (const LaneMask lanes = rivals(present, earlier)) report(present, earlier, lanes, verb);
  }

  const Launch* launch_;
  std::vector<Finding>* findings_;
  std::map<const Region*, Shadow> shadows_;
  std::set<std::pair<std::uint32_t, std::uint32_t>> reported_;
  std::vector<RacingRead> racing_reads_;
  std::deque<OlderRead> older_reads_ = std::deque<OlderRead>(kDroppedList + 1);
  bool has_reported_dropped_reads_ = false;
  // The latest answer of Flags::knowledge_of.
  Received asked_for_;
  std::uint32_t asked_cluster_ = 0;
  Knowledge answer_;
};

}  // namespace quantcheck::sim
