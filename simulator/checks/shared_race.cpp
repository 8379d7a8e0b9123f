#include "simulator/checks/shared_race.hpp"

#include <algorithm>

namespace quantcheck::sim {

// Nearly all earlier visits are plainly ordered before an access. This tells those quickly, and leaves the others to
// compare().
class SharedRaceCheck::Horizon {
 public:
  explicit Horizon(const WarpView& view) : times_(view.seen.clock), warp_(view.warp) {
    times_[warp_] = view.whole_sync;
  }

  // Whether the visit came before a synchronisation of the whole warp, or was made by no lane but `own`.
  [[nodiscard]] bool covers(const Visit& earlier, LaneMask own) const {
    return earlier.time < times_[earlier.warp] || (earlier.warp == warp_ && earlier.lanes == own);
  }

 private:
  Clock times_;
  int warp_;
};

void SharedRaceCheck::start(std::uint64_t block) {
  for (History& history : histories_) history.cells.clear();
  sequence_ = 0;
  coming_.clear();
  if (replay_ == nullptr || !replay_->evidence->overtaking_writes.contains(block)) return;
  for (const OvertakingWrite& write : replay_->evidence->overtaking_writes.at(block)) {
    if (!replay_->is_tested[write.statement]) continue;
    for_each_lane(write.lanes, [&](int lane) {
      const std::size_t chunk = write.addresses[lane] / kMaxAccessBytes;
      coming_.resize(std::max(coming_.size(), chunk + 1));
      coming_[chunk].push_back({&write, lane});
    });
  }
}

// Kernels often ask for all shared memory and use little, so cells are added only as far as accesses reach.
SharedRaceCheck::History& SharedRaceCheck::history_of(const Access& access) {
  const std::size_t variable = access.region->number;
  if (variable >= histories_.size()) histories_.resize(variable + 1);
  History& history = histories_[variable];
  const int shift = std::countr_zero(static_cast<unsigned>(access.size));
  if (shift < history.shift) {
    std::vector<Cell> finer(history.cells.size() << (history.shift - shift));
    for (std::size_t i = 0; i < finer.size(); ++i) finer[i] = history.cells[i >> (history.shift - shift)];
    history = {shift, std::move(finer)};
  }
  const auto needed = static_cast<std::size_t>((access.highest + access.size) >> history.shift);
  if (needed > history.cells.size()) history.cells.resize(needed);
  return history;
}

SharedRaceCheck::Visit SharedRaceCheck::visit_of(const Access& access) const {
  return {order_->view(access.warp).now(), 0, access.statement, static_cast<std::uint32_t>(access.warp),
          access.is_strong() ? 1U : 0U};
}

void SharedRaceCheck::report(const Access& access, int lane, const Visit& earlier, LaneMask rivals,
                             AccessKind earlier_kind) {
  const bool overtakes_read = earlier_kind == AccessKind::kRead;
  const std::uint32_t write = access.kind == AccessKind::kRead ? earlier.statement : access.statement;
  if (replay_ != nullptr) {
    if (!overtakes_read && replay_->is_tested[write]) doubtful_ |= lane_bit(lane);
    return;
  }
  // An atomic reads too.
  if (overtakes_read || (earlier.strong != 0 && access.kind != AccessKind::kRead)) note_overtaking_write(access);

  const Place rival{static_cast<int>(earlier.warp) * kLanes + first_lane(rivals == 0 ? earlier.lanes : rivals),
                    earlier.statement};
  const auto detail = [&] {
    if (rivals == 0)
      return fmt::format("{} is not ordered after any wait for the cp.async to it, by {}", access.describe(lane),
                         log_->describe(rival));
    return fmt::format("{} races with a {} by {}: no {} lies between them", access.describe(lane),
                       overtakes_read ? "read" : "write", log_->describe(rival),
                       static_cast<int>(earlier.warp) == access.warp ? "__syncwarp" : "barrier");
  };
  log_->add(rivals == 0 ? "missing_wait" : "shared_race", access.place(lane), access.address(lane), detail,
            rival.statement, write);
}

// With all its lanes: a cell keeps only two readers, and the replay must find the others too.
void SharedRaceCheck::note_overtaking_write(const Access& access) {
  if (!overtaking_.empty() && overtaking_.back().sequence == sequence_) return;
  OvertakingWrite& write = overtaking_.emplace_back(
      OvertakingWrite{sequence_, order_->view(access.warp), {}, access.lanes, access.size, access.statement});
  for (int lane = 0; lane < kLanes; ++lane) write.addresses[lane] = static_cast<std::uint32_t>(access.address(lane));
}

LaneMask SharedRaceCheck::find_overtaken_lanes(const Access& access) const {
  const Time now = order_->view(access.warp).now();
  return access.lanes & lanes_where([&](int lane) {
           const auto address = static_cast<std::uint32_t>(access.address(lane));
           if (address / kMaxAccessBytes >= coming_.size()) return false;
           return std::ranges::any_of(coming_[address / kMaxAccessBytes], [&](const ComingWrite& coming) {
             const OvertakingWrite& write = *coming.write;
             const std::uint32_t written = write.addresses[coming.lane];
             return write.sequence > sequence_ && written < address + access.size && address < written + write.size &&
                    write.view.unordered(access.warp, lane_bit(lane), now, coming.lane) != 0;
           });
         });
}

void SharedRaceCheck::compare_read(const Access& access, LaneMask lanes, const Visit& write) {
  // Only against a writer of the same warp do the reading lanes differ.
  const bool lanes_differ = write.warp == access.warp && write.time >= order_->view(access.warp).whole_sync;
  if (replay_ == nullptr && !lanes_differ) lanes = lane_bit(first_lane(lanes));
  for_each_lane(lanes, [&](int lane) { compare(access, lane, write, AccessKind::kWrite); });
}

LaneMask SharedRaceCheck::on_read(const Access& access) {
  ++sequence_;
  doubtful_ = coming_.empty() ? 0 : find_overtaken_lanes(access);
  History& history = history_of(access);
  const int shift = history.shift;
  const int count = access.size >> shift;
  const Horizon horizon(order_->view(access.warp));
  const Visit visit = visit_of(access);
  // The lanes of a uniform read go together.
  const LaneMask together = access.is_uniform() ? access.lanes : 0;
  for (LaneMask left = access.lanes; left != 0;) {
    const int lane = first_lane(left);
    const LaneMask lanes = together | lane_bit(lane);
    const LaneMask own = together == 0 ? lanes : 0;
    left &= ~lanes;
    for (Cell& cell : std::span(&history.cells[access.offsets[lane] >> shift], count)) {
      if (cell.write.in_flight != 0 || !horizon.covers(cell.write, own)) compare_read(access, lanes, cell.write);

      auto& [latest, other] = cell.reads;
      if (latest.warp != visit.warp) std::swap(latest, other);
      const bool continues = latest.warp == visit.warp && latest.time == visit.time && latest.strong == visit.strong;
      if (!continues) latest = visit;
      latest.lanes |= lanes;
    }
  }
  return doubtful_;
}

void SharedRaceCheck::compare_write(const Access& access, int lane, const Cell& cell, bool is_unchanged,
                                    CopyStage stage) {
  // Two copies may well be equal, which is only known when the second arrives.
  const bool harmless = cell.write.in_flight != 0
                            ? stage != CopyStage::kNone
                            : is_unchanged || (stage == CopyStage::kIssued && cell.write.copied != 0);
  if (!harmless) compare(access, lane, cell.write, AccessKind::kWrite);
  for (const Visit& read : cell.reads) compare(access, lane, read, AccessKind::kRead);
}

LaneMask SharedRaceCheck::on_write(const Access& access, LaneMask unchanged, CopyStage stage) {
  ++sequence_;
  doubtful_ = access.kind == AccessKind::kUpdate && !coming_.empty() ? find_overtaken_lanes(access) : 0;
  History& history = history_of(access);
  const int shift = history.shift;
  const int count = access.size >> shift;
  const Horizon horizon(order_->view(access.warp));
  Visit visit = visit_of(access);
  visit.in_flight = stage == CopyStage::kIssued ? 1 : 0;
  visit.copied = stage == CopyStage::kArrived ? 1 : 0;
  for_each_lane(access.lanes, [&](int lane) {
    const LaneMask own = lane_bit(lane);
    for (Cell& cell : std::span(&history.cells[access.offsets[lane] >> shift], count)) {
      const bool follows_write =
          cell.write.in_flight != 0 ? stage != CopyStage::kNone : horizon.covers(cell.write, own);
      if (!follows_write || !horizon.covers(cell.reads[0], own) || !horizon.covers(cell.reads[1], own))
        compare_write(access, lane, cell, has_lane(unchanged, lane), stage);
      cell.write = visit;
      cell.write.lanes = own;
    }
  });
  return doubtful_;
}

}  // namespace quantcheck::sim
