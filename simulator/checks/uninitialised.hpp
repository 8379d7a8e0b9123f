// Reading uninitialised memory is harmless, and padded tiles do it all the time. It is a fault once the value
// decides a branch or an address, or reaches the host.
#pragma once

#include <map>
#include <vector>

#include "simulator/checks/finding_log.hpp"

namespace quantcheck::sim {

class UninitialisedCheck {
 public:
  UninitialisedCheck(int warps, FindingLog& log) : latest_reads_(warps), log_(&log) {}
  void start() { origins_.clear(); }

  void on_undefined_read(const Access& access, int lane);
  // The shuffle gave an undefined value, which is followed in the same way.
  void on_absent_shuffle_source(const Place& place, int source) {
    latest_reads_[place.thread / kLanes] = {place, nullptr, source};
  }
  // `use` completes "a value from uninitialised memory ...".
  void on_undefined_use(const Place& place, std::string_view use);
  Origin on_undefined_global_write(const Access& access, int lane);

 private:
  struct Read {
    Place place;
    const Region* region = nullptr;  // Null for a shuffle,
    std::int64_t offset = 0;         // and then this is its source lane.

    [[nodiscard]] const char* kind() const { return region == nullptr ? "bad_sync_mask" : "uninitialised"; }
  };

  [[nodiscard]] std::string describe(int warp, std::string_view use) const;

  std::vector<Read> latest_reads_;
  std::map<std::pair<std::uint32_t, const Region*>, Origin> origins_;
  FindingLog* log_;
};

}  // namespace quantcheck::sim
