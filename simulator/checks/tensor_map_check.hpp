// A tensor map in global memory may be changed on the device. The unit that copies reads it at some time before the
// copy ends, and through a cache of its own, which only a pair of fence.proxy.tensormap brings up to date.
#pragma once

#include <map>

#include "simulator/checks/finding_log.hpp"
#include "simulator/checks/happens_before.hpp"

namespace quantcheck::sim {

class TensorMapCheck {
 public:
  TensorMapCheck(const HappensBefore& order, FindingLog& log) : order_(&order), log_(&log) {}

  void start() { maps_.clear(); }
  // A copy has read the map at either of its `ends`.
  void on_use(std::uint64_t map, const Place& place, const std::array<Epoch, 2>& ends);
  // From now on, a write to these bytes is a change of a map.
  void watch(std::uint64_t map) { maps_[map]; }
  void on_global_write(const Access& access) {
    if (!maps_.empty()) look_for_changes(access);
  }
  void on_release();
  void on_acquire(std::uint64_t map);

 private:
  enum class State : std::uint8_t { kCurrent, kChanged, kReleased };

  struct Use {
    Place place;
    std::array<Epoch, 2> ends;
  };

  struct Map {
    State state = State::kCurrent;
    Place change;
    std::map<std::pair<int, int>, Use> uses;  // The latest for each pair of agents.
  };

  void look_for_changes(const Access& access);

  const HappensBefore* order_;
  FindingLog* log_;
  std::map<std::uint64_t, Map> maps_;  // By address.
};

}  // namespace quantcheck::sim
