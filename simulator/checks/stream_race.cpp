#include "simulator/checks/stream_race.hpp"

#include <optional>

namespace quantcheck::sim {
namespace {

constexpr std::size_t kMostPendingWork = 256;

struct AccessedRange {
  std::int64_t begin;
  std::int64_t end;
  std::uint32_t statement;
};

// Which of a launch's accesses count.
enum class Phase : std::uint8_t { kWhole, kBeforeWait, kVisibleToDependent };

bool lies_in(Phase phase, const Touch& touch, const WarpView& view) {
  if (phase == Phase::kBeforeWait) return !view.seen.dependency_met;
  return phase == Phase::kWhole || touch.kind != AccessKind::kRead || view.dependents_released;
}

// In four lists, by what they conflict with.
class AccessedRanges {
 public:
  static constexpr int kWrites = 1;
  static constexpr int kAtomic = 2;
  static constexpr int kKinds = 4;

  AccessedRanges(const Footprint& work, const Region* region, Phase phase) {
    for (const RegionUse& range : work.ranges) {
      if (range.region == region) add(range.written ? kWrites : 0, {range.begin, range.end, 0});
    }
    for (const AccessLog& log : work.logs) {
      for (const Touch& touch : log.touches) {
        if (touch.region != region || !lies_in(phase, touch, log.views[touch.view])) continue;
        const bool atomic = touch.strength == Strength::kDevice || touch.strength == Strength::kPeek;
        for_each_lane(touch.lanes, [&](int lane) {
          add((touch.kind == AccessKind::kRead ? 0 : kWrites) | (atomic ? kAtomic : 0),
              {log.offset(touch, lane), log.offset(touch, lane) + touch.size, touch.statement});
        });
      }
    }
    for (std::vector<AccessedRange>& list : lists_) std::ranges::stable_sort(list, {}, &AccessedRange::begin);
  }

  const std::vector<AccessedRange>& operator[](int kind) const { return lists_[kind]; }

 private:
  void add(int kind, const AccessedRange& range) {
    std::vector<AccessedRange>& list = lists_[kind];
    if (list.empty() || list.back().end != range.begin || list.back().statement != range.statement)
      return list.push_back(range);
    list.back().end = range.end;
  }

  std::array<std::vector<AccessedRange>, kKinds> lists_;
};

std::optional<std::pair<AccessedRange, AccessedRange>> first_overlap(const std::vector<AccessedRange>& left,
                                                                     const std::vector<AccessedRange>& right) {
  for (auto a = left.begin(), b = right.begin(); a != left.end() && b != right.end();) {
    if (a->begin < b->end && b->begin < a->end) return std::pair(*a, *b);
    ++(a->end <= b->begin ? a : b);
  }
  return std::nullopt;
}

std::string source_in(const Footprint& work, const AccessedRange& range) {
  return work.program == nullptr ? "" : work.program->source_of(range.statement);
}

std::optional<Finding> find_stream_race(const Footprint& present, const Footprint& earlier, const Region* region,
                                        bool is_dependent) {
  const AccessedRanges own(present, region, is_dependent ? Phase::kBeforeWait : Phase::kWhole);
  const AccessedRanges other(earlier, region, is_dependent ? Phase::kVisibleToDependent : Phase::kWhole);
  const char* cause = is_dependent
                          ? "it is a programmatic dependent launch, and has not yet passed a griddepcontrol.wait"
                          : "no stream, event or wait orders them";
  const auto verb = [](int kind) { return (kind & AccessedRanges::kWrites) != 0 ? "write" : "read"; };
  for (int a = 0; a < AccessedRanges::kKinds; ++a) {
    for (int b = 0; b < AccessedRanges::kKinds; ++b) {
      if (((a | b) & AccessedRanges::kWrites) == 0 || (a & b & AccessedRanges::kAtomic) != 0) continue;
      const auto overlap = first_overlap(own[a], other[b]);
      if (!overlap) continue;
      const std::int64_t offset = std::max(overlap->first.begin, overlap->second.begin);
      const std::string rival = source_in(earlier, overlap->second);
      return Finding{
          .kind = "stream_race",
          .detail = fmt::format("its {} of {} races with a {} by {}{}: {}", verb(a), region->describe(offset), verb(b),
                                earlier.name, rival.empty() ? "" : " at " + rival, cause),
          .kernel = present.name,
          .source = source_in(present, overlap->first),
          .address = region->base + offset,
          .other_source = rival};
    }
  }
  return std::nullopt;
}

bool any_conflicts(const std::vector<RegionUse>& uses, const RegionUse& other) {
  return std::ranges::any_of(uses, [&](const RegionUse& use) { return use.may_conflict_with(other); });
}

// Of a dependent launch only the accesses before its wait can race, however many come after it.
bool may_race_unseen(const Footprint& present, const RegionUse& own, const Footprint& earlier, const RegionUse& other,
                     bool is_dependent) {
  if (!is_dependent) return any_conflicts(present.forgotten, other) || any_conflicts(earlier.forgotten, own);
  if (any_conflicts(present.forgotten_early, other)) return true;
  if (!any_conflicts(earlier.forgotten, own)) return false;
  std::vector<RegionUse> early;
  for (const AccessLog& log : present.logs) include_early_uses(early, log);
  return any_conflicts(early, other);
}

void add_stream_races(const Footprint& present, const Footprint& earlier, bool is_dependent,
                      std::vector<Finding>& findings) {
  for (const RegionUse& own : present.uses) {
    const auto other = std::ranges::find(earlier.uses, own.region, &RegionUse::region);
    if (other == earlier.uses.end() || !own.may_conflict_with(*other)) continue;
    if (auto race = find_stream_race(present, earlier, own.region, is_dependent)) {
      findings.push_back(std::move(*race));
    } else if (may_race_unseen(present, own, earlier, *other, is_dependent)) {
      findings.push_back(notes_were_dropped(present.name, *own.region));
    }
  }
}

}  // namespace

std::vector<std::uint64_t> StreamRaceCheck::find_overlapped(std::uint64_t predecessor) const {
  const auto found = std::ranges::find(pending_, predecessor, &Pending::number);
  if (found == pending_.end()) return {};
  std::vector<std::uint64_t> overlapped{predecessor};
  if (!found->footprint.released_after_wait) std::ranges::copy(found->overlapped, std::back_inserter(overlapped));
  return overlapped;
}

// The oldest work keeps only its ranges. Where there is too much of it, those go to the next work of its track.
void StreamRaceCheck::make_room(std::size_t bytes) {
  for (const Pending& work : pending_) bytes += work.footprint.bytes;
  for (auto oldest = pending_.begin(); oldest != pending_.end() && bytes > kMostNoteBytes; ++oldest) {
    bytes -= oldest->footprint.bytes;
    oldest->footprint.drop_notes();
  }
  for (auto oldest = pending_.begin(); oldest != pending_.end() && pending_.size() >= kMostPendingWork; ++oldest) {
    const auto heir = std::ranges::find(oldest + 1, pending_.end(), oldest->track, &Pending::track);
    if (heir == pending_.end()) continue;
    for (const RegionUse& use : oldest->footprint.uses) {
      if (use.region->is_freed()) continue;
      include_use(heir->footprint.uses, use);
      include_use(heir->footprint.forgotten, use);
    }
    pending_.erase(oldest);
    return;
  }
}

std::vector<Finding> StreamRaceCheck::on_work(Footprint footprint, const Track& track, const StreamClock& clock,
                                              std::optional<std::uint64_t> predecessor) {
  std::vector<std::uint64_t> overlapped;
  if (predecessor) overlapped = find_overlapped(*predecessor);
  std::vector<Finding> findings;
  for (const Pending& earlier : pending_) {
    const bool is_dependent = std::ranges::count(overlapped, earlier.number) != 0;
    if (is_dependent || !clock.covers(earlier.track, earlier.number))
      add_stream_races(footprint, earlier.footprint, is_dependent, findings);
  }
  make_room(footprint.bytes);
  pending_.push_back({std::move(footprint), track, clock.at(track), std::move(overlapped)});
  return findings;
}

void StreamRaceCheck::on_host_wait(const StreamClock& awaited) {
  std::erase_if(pending_, [&](const Pending& work) { return awaited.covers(work.track, work.number); });
}

}  // namespace quantcheck::sim
