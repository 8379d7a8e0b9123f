#include "simulator/checks/stream_race.hpp"

#include <optional>

namespace quantcheck::sim {
namespace {

constexpr std::size_t kMostPendingWork = 256;

struct Stretch {
  std::int64_t begin;
  std::int64_t end;
  std::uint32_t statement;
};

// In four lists, by what they conflict with.
class Stretches {
 public:
  static constexpr int kWrites = 1;
  static constexpr int kAtomic = 2;
  static constexpr int kKinds = 4;

  Stretches(const Footprint& work, const Region* region) {
    for (const RegionUse& range : work.ranges) {
      if (range.region == region) add(range.written ? kWrites : 0, {range.begin, range.end, 0});
    }
    for (const AccessLog& log : work.logs) {
      for (const Touch& touch : log.touches) {
        const bool atomic = touch.strength == Strength::kDevice || touch.strength == Strength::kPeek;
        for_each_lane(touch.region == region ? touch.lanes : 0, [&](int lane) {
          add((touch.kind == AccessKind::kRead ? 0 : kWrites) | (atomic ? kAtomic : 0),
              {log.offset(touch, lane), log.offset(touch, lane) + touch.size, touch.statement});
        });
      }
    }
    for (std::vector<Stretch>& list : lists_) std::ranges::stable_sort(list, {}, &Stretch::begin);
  }

  const std::vector<Stretch>& operator[](int kind) const { return lists_[kind]; }

 private:
  void add(int kind, const Stretch& stretch) {
    std::vector<Stretch>& list = lists_[kind];
    if (list.empty() || list.back().end != stretch.begin || list.back().statement != stretch.statement)
      return list.push_back(stretch);
    list.back().end = stretch.end;
  }

  std::array<std::vector<Stretch>, kKinds> lists_;
};

std::optional<std::pair<Stretch, Stretch>> first_overlap(const std::vector<Stretch>& left,
                                                         const std::vector<Stretch>& right) {
  for (auto a = left.begin(), b = right.begin(); a != left.end() && b != right.end();) {
    if (a->begin < b->end && b->begin < a->end) return std::pair(*a, *b);
    ++(a->end <= b->begin ? a : b);
  }
  return std::nullopt;
}

std::string source_in(const Footprint& work, const Stretch& stretch) {
  return work.program == nullptr ? "" : work.program->source_of(stretch.statement);
}

std::optional<Finding> find_stream_race(const Footprint& present, const Footprint& earlier, const Region* region) {
  const Stretches own(present, region);
  const Stretches other(earlier, region);
  const auto verb = [](int kind) { return (kind & Stretches::kWrites) != 0 ? "write" : "read"; };
  for (int a = 0; a < Stretches::kKinds; ++a) {
    for (int b = 0; b < Stretches::kKinds; ++b) {
      if (((a | b) & Stretches::kWrites) == 0 || (a & b & Stretches::kAtomic) != 0) continue;
      const auto overlap = first_overlap(own[a], other[b]);
      if (!overlap) continue;
      const std::int64_t offset = std::max(overlap->first.begin, overlap->second.begin);
      const std::string rival = source_in(earlier, overlap->second);
      return Finding{
          .kind = "stream_race",
          .detail = fmt::format("its {} of {} races with a {} by {}{}: no stream, event or wait orders them", verb(a),
                                region->describe(offset), verb(b), earlier.name, rival.empty() ? "" : " at " + rival),
          .kernel = present.name,
          .source = source_in(present, overlap->first),
          .address = region->base + offset,
          .other_source = rival};
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Finding> StreamRaceCheck::on_work(Footprint footprint, const Track& track, const StreamClock& clock) {
  std::vector<Finding> findings;
  std::size_t bytes = footprint.bytes;
  for (const Pending& earlier : pending_) {
    bytes += earlier.footprint.bytes;
    if (clock.covers(earlier.track, earlier.number)) continue;
    for (const RegionUse& own : footprint.uses) {
      const auto other = std::ranges::find(earlier.footprint.uses, own.region, &RegionUse::region);
      if (other == earlier.footprint.uses.end() || !(own.written || other->written)) continue;
      if (own.end <= other->begin || other->end <= own.begin) continue;
      if (auto race = find_stream_race(footprint, earlier.footprint, own.region)) findings.push_back(std::move(*race));
    }
  }
  for (; !pending_.empty() && (bytes > kMostNoteBytes || pending_.size() == kMostPendingWork); pending_.pop_front())
    bytes -= pending_.front().footprint.bytes;
  pending_.push_back({std::move(footprint), track, clock.at(track)});
  return findings;
}

void StreamRaceCheck::on_host_wait(const StreamClock& awaited) {
  std::erase_if(pending_, [&](const Pending& work) { return awaited.covers(work.track, work.number); });
}

}  // namespace quantcheck::sim
