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
    std::uint32_t block = 0;
    Time time = 0;
    LaneMask lanes = 0;  // None if there was no visit.
    std::uint32_t statement : 24 = 0;
    std::uint32_t warp : 5 = 0;
    Strength strength : 2 = Strength::kWeak;
    // No later access races with this write: it was repeated, or it is a flag that has been seen.
    std::uint32_t settled : 1 = 0;
  };
  // A cell covers as many bytes as the smallest access to its page so far.
  struct Page {
    static constexpr int kBytes = 1024;

    int shift = kMaxAccessShift;
    std::vector<Visit> writes = std::vector<Visit>(kBytes >> shift);
    // Each is empty until the first such access.
    std::vector<Visit> strong_writes;         // Those made since the cell's last plain write.
    std::vector<std::array<Visit, 2>> reads;  // A cell's latest read, and one by another warp.
    std::array<std::byte, kBytes> values{};   // What the plain writes stored.

    void refine(int size);
  };
  using Shadow = std::unordered_map<std::int64_t, Page>;
  // One lane's part in a touch.
  struct Present {
    const AccessLog& log;
    const Touch& touch;
    int lane;
    Visit visit;
  };

  void apply(const AccessLog& log, const Touch& touch, Shadow& shadow, const std::byte* stored);
  void read(const Present& present, Page& page, int cell);
  void write(const Present& present, Page& page, int cell, bool repeats);
  // The lanes of `earlier` that the present access is not ordered after.
  LaneMask rivals(const Present& present, const Visit& earlier);
  // Whether these releases include one that `earlier`, of another block, came before.
  bool follows(const Received& received, const Visit& earlier);
  [[nodiscard]] Caching caching_of(const Touch& touch) const;
  std::string describe_missing_order(const Present& present, const Visit& earlier);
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
  // The latest answer of Flags::clock_of.
  Received asked_for_;
  std::uint32_t asked_block_ = 0;
  Clock answer_{};
};

}  // namespace quantcheck::sim
