// A cluster's accesses to global memory. Clusters run side by side, so each only takes notes, and the race checks read
// them between rounds.
#pragma once

#include "simulator/checks/happens_before.hpp"

namespace quantcheck::sim {

// The range of a region that some work has reached into.
struct RegionUse {
  const Region* region;
  std::int64_t begin;
  std::int64_t end;
  bool written;

  [[nodiscard]] bool may_conflict_with(const RegionUse& other) const {
    return region == other.region && (written || other.written) && begin < other.end && other.begin < end;
  }
};

inline void include_use(std::vector<RegionUse>& uses, const RegionUse& more) {
  for (RegionUse& use : uses) {
    if (use.region != more.region) continue;
    use = {use.region, std::min(use.begin, more.begin), std::max(use.end, more.end), use.written || more.written};
    return;
  }
  uses.push_back(more);
}

// An Access in fewer bytes.
struct Touch {
  enum Spread : std::uint8_t { kUniform, kContiguous, kScattered };

  Region* region;
  std::int64_t first;  // Lane 0's offset; if scattered, where its log lists all 32.
  LaneMask lanes;
  std::uint32_t statement;
  std::uint32_t view;  // An index into its log's views.
  std::uint8_t size;
  AccessKind kind;
  Strength strength;
  Spread spread;
};

class AccessLog {
 public:
  // Leaves an empty log of the same cluster, with room for as many touches.
  AccessLog take();

  void add(const Access& access, const HappensBefore& order);
  // Follows each add() of a plain or volatile write.
  void add_stored(const std::byte* data, int size) {
    stored.insert(stored.end(), data, data + std::ptrdiff_t{size} * kLanes);
  }

  [[nodiscard]] std::int64_t offset(const Touch& touch, int lane) const {
    if (touch.spread == Touch::kScattered) return scattered_[touch.first][lane];
    return touch.first + (touch.spread == Touch::kUniform ? 0 : lane * touch.size);
  }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  std::uint64_t cluster = 0;
  std::vector<Touch> touches;
  std::vector<WarpView> views;
  std::vector<RegionUse> uses;
  std::size_t checked = 0;        // The touches that the check for races has seen.
  std::vector<std::byte> stored;  // By the writes after those.

 private:
  struct LatestView {
    std::uint64_t version = 0;
    std::uint32_t index = 0;
  };

  std::uint32_t find_view(const Access& access, const HappensBefore& order);

  std::vector<std::array<std::int64_t, kLanes>> scattered_;
  std::vector<LatestView> latest_;  // By warp.
  std::size_t bytes_ = sizeof(AccessLog);
};

}  // namespace quantcheck::sim
