// Reading uninitialised memory is harmless, and padded tiles do it all the time. It is a fault once the value
// decides a branch or an address, or reaches the host.
#pragma once

#include <exception>
#include <map>
#include <vector>

#include "simulator/checks/finding_log.hpp"

namespace quantcheck::sim {

// Ends a block that goes by an unknown value, where that is no fault of the kernel's: in a sample the value is from a
// block that was left out, and in a replay it is from a race.
struct UnknownValueUsed : std::exception {};

class UninitialisedCheck {
 public:
  UninitialisedCheck(const Launch& launch, FindingLog& log)
      : launch_(&launch), latest_reads_(launch.warps_per_cluster()), log_(&log) {}
  void start() { origins_.clear(); }

  void on_undefined_read(const Access& access, int lane);
  // The shuffle gave an undefined value, which is followed in the same way.
  void on_absent_shuffle_source(const Place& place, int source) {
    latest_reads_[place.thread / kLanes] = {Read::kShuffle, place, nullptr, source};
  }
  void on_unwritten_register(const Place& place) { latest_reads_[place.thread / kLanes] = {Read::kRegister, place}; }
  // A warpgroup reads its operand once, for all its warps.
  void on_shared_operand(int reader, int warp) { latest_reads_[warp] = latest_reads_[reader]; }
  // `use` completes "a value from uninitialised memory ...".
  void on_undefined_use(const Place& place, std::string_view use);
  Origin on_undefined_global_write(const Access& access, int lane);

 private:
  struct Read {
    enum From : std::uint8_t { kMemory, kShuffle, kRegister };

    From from = kMemory;
    Place place;
    const Region* region = nullptr;
    std::int64_t offset = 0;  // Or a shuffle's source lane.

    [[nodiscard]] const char* kind() const { return from == kShuffle ? "bad_sync_mask" : "uninitialised"; }
  };

  [[nodiscard]] std::string describe(int warp, std::string_view use) const;

  const Launch* launch_;
  std::vector<Read> latest_reads_;
  std::map<std::pair<std::uint32_t, const Region*>, Origin> origins_;
  FindingLog* log_;
};

}  // namespace quantcheck::sim
