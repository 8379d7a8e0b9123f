// Two pieces of work race if they touch the same bytes, one writes, they are not both atomic, and no stream, event or
// wait by the host orders them.
//
// A programmatic dependent launch is ordered only from its griddepcontrol.wait. What it does before that races with
// its predecessor's writes, and with what the predecessor reads after it has released its dependents.
#pragma once

#include <optional>

#include "simulator/checks/footprint.hpp"

namespace quantcheck::sim {

// Work in a track is done in order. A stream has one, and a graph that is launched on it one more for each branch.
using Track = std::pair<std::uint64_t, std::size_t>;

// For each track, the number of its latest piece of work that is known to have ended.
struct StreamClock : std::map<Track, std::uint64_t> {
  void merge_from(const StreamClock& other) {
    for (const auto& [track, work] : other) (*this)[track] = std::max((*this)[track], work);
  }
  [[nodiscard]] bool covers(const Track& track, std::uint64_t work) const {
    const auto found = find(track);
    return found != end() && found->second >= work;
  }
};

class StreamRaceCheck {
 public:
  // `clock` is the work's own, which covers it. `predecessor` is the number of a launch that it may overlap.
  std::vector<Finding> on_work(Footprint footprint, const Track& track, const StreamClock& clock,
                               std::optional<std::uint64_t> predecessor);
  void on_host_wait(const StreamClock& awaited);

 private:
  struct Pending {
    Footprint footprint;
    Track track;
    std::uint64_t number;
    std::vector<std::uint64_t> overlapped;  // The launches that may still have been running when it started.
  };

  [[nodiscard]] std::vector<std::uint64_t> find_overlapped(std::uint64_t predecessor) const;
  void make_room(std::size_t bytes);

  std::deque<Pending> pending_;  // What the host has not waited for.
};

}  // namespace quantcheck::sim
