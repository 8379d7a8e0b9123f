#include "simulator/checks/shared_race.hpp"

#include <span>

#include "simulator/checks/race_causes.hpp"

namespace quantcheck::sim {

// Nearly all earlier visits are plainly ordered before an access. This tells those quickly, and leaves the others to
// compare().
class SharedRaceCheck::Horizon {
 public:
  explicit Horizon(const WarpView& view) : clock_(&view.seen.clock), warp_(view.warp), whole_sync_(view.whole_sync) {}

  // Whether the visit came before a synchronisation of the whole warp, or was made by no lane but `own`.
  [[nodiscard]] bool covers(const Visit& earlier, LaneMask own) const {
    if (earlier.agent != warp_) return clock_->covers(earlier.epoch());
    return earlier.time < whole_sync_ || earlier.lanes == own;
  }

 private:
  const Clock* clock_;
  int warp_;
  Time whole_sync_;
};

void SharedRaceCheck::start(std::uint64_t cluster) {
  for (std::vector<SharedPage>& pages : pages_) std::ranges::for_each(pages, &SharedPage::clear);
  sequence_ = 0;
  coming_.clear();
  if (replay_ == nullptr || !replay_->evidence->overtaking_writes.contains(cluster)) return;
  for (const OvertakingWrite& write : replay_->evidence->overtaking_writes.at(cluster)) {
    if (!replay_->is_tested[write.statement]) continue;
    for_each_lane(write.lanes,
                  [&](int lane) { coming_[write.addresses[lane] / kMaxAccessBytes].push_back({&write, lane}); });
  }
}

// Kernels often ask for all shared memory and use little, so pages are added only as far as accesses reach.
SharedPage* SharedRaceCheck::pages_of(const Access& access) {
  const std::size_t variable = access.region->number;
  if (variable >= pages_.size()) pages_.resize(variable + 1);
  std::vector<SharedPage>& pages = pages_[variable];
  const auto last = static_cast<std::size_t>(access.highest / SharedPage::kBytes);
  if (last >= pages.size()) pages.resize(last + 1);
  return pages.data();
}

SharedVisit SharedRaceCheck::visit_of(const Access& access) const {
  const WarpView& view = view_of(access);
  const Epoch now = view.now();
  return {.time = now.time,
          .lanes = view.work ? lane_bit(view.work->issuer()) : 0,
          .statement = access.statement,
          .strong = access.is_strong() ? 1U : 0U,
          .in_async_proxy = view.is_in_async_proxy() ? 1U : 0U,
          .hasty = order_->latest_phase_wait(access.warp) == PhaseWait::kSawNewPhase ? 0U : 1U,
          .agent = static_cast<std::uint16_t>(now.agent),
          .warp = static_cast<std::uint16_t>(access.warp)};
}

void SharedRaceCheck::report(const Access& access, int lane, const Visit& earlier, LaneMask rivals,
                             AccessKind earlier_kind) {
  const bool overtakes_read = earlier_kind == AccessKind::kRead;
  const bool writes = access.kind != AccessKind::kRead;
  const std::uint32_t write = writes ? access.statement : earlier.statement;
  if (replay_ != nullptr) {
    if (!overtakes_read && replay_->is_tested[write]) doubtful_ |= lane_bit(lane);
    return;
  }
  // An atomic reads too.
  if (overtakes_read || (earlier.strong != 0 && writes)) note_overtaking_write(access);
  const Place rival{earlier.warp * kLanes + first_lane(rivals == 0 ? earlier.lanes : rivals), earlier.statement};
  const RaceCause cause = find_race_cause(*order_, visit_of(access), earlier, writes, !overtakes_read);
  const auto detail = [&] {
    if (rivals == 0)
      return fmt::format("{} is not ordered after any wait for the cp.async to it, by {}", access.describe(lane),
                         log_->describe(rival));
    return fmt::format("{} races with {} by {}: {}", access.describe(lane), cause.rival, log_->describe(rival),
                       cause.lack);
  };
  // A copy may land after the write that follows it here, and a replay cannot show that.
  const bool overtakes_copy = writes && !overtakes_read && earlier.is_bulk_copy();
  log_->add(rivals == 0 ? "missing_wait" : cause.kind, access.place(lane), access.address(lane), detail,
            rival.statement, overtakes_copy ? kNoStatement : write);
}

// The PTX manual counts cp.async among ordinary writes, and so asks for the fence after it too. But Triton's code has
// none there, and works on every card so far.
void SharedRaceCheck::require_proxy_fence(const Access& access, int lane, const Visit& write) {
  if (write.lanes == 0 || write.in_async_proxy != 0) return;
  const WarpView& view = *access.issued;
  if (view.seen.proxied != nullptr && view.seen.proxied->shared.covers(write.epoch())) return;
  if (write.in_flight != 0 || view.unordered(write.epoch(), write.lanes, lane) != 0) return;  // It is a race.
  const bool is_tolerated = write.copied != 0;
  if (replay_ != nullptr) {
    if (!is_tolerated && replay_->is_tested[write.statement]) doubtful_ |= lane_bit(lane);
    return;
  }
  const Place writer{write.warp * kLanes + first_lane(write.lanes), write.statement};
  const auto detail = [&] {
    return fmt::format("{} goes through the async proxy, and no fence.proxy.async lies between it and the {} by {}{}",
                       access.describe(lane), is_tolerated ? "cp.async" : "write", log_->describe(writer),
                       is_tolerated ? ". PTX asks for one, but Triton's own code does without" : "");
  };
  Finding* finding = log_->add("missing_proxy_fence", access.place(lane), access.address(lane), detail, write.statement,
                               is_tolerated ? kNoStatement : write.statement);
  if (finding != nullptr && is_tolerated) finding->severity = QC_SIM_WARNING;
}

// With all its lanes: the replay must find every reader of them.
void SharedRaceCheck::note_overtaking_write(const Access& access) {
  if (!overtaking_.empty() && overtaking_.back().sequence == sequence_) return;
  OvertakingWrite& write = overtaking_.emplace_back(
      OvertakingWrite{sequence_, view_of(access), {}, access.lanes, access.size, access.statement});
  for (int lane = 0; lane < kLanes; ++lane) write.addresses[lane] = static_cast<std::uint32_t>(access.address(lane));
}

LaneMask SharedRaceCheck::find_overtaken_lanes(const Access& access) const {
  const Epoch now = view_of(access).now();
  return access.lanes & lanes_where([&](int lane) {
           const auto address = static_cast<std::uint32_t>(access.address(lane));
           const auto writes = coming_.find(address / kMaxAccessBytes);
           if (writes == coming_.end()) return false;
           return std::ranges::any_of(writes->second, [&](const ComingWrite& coming) {
             const OvertakingWrite& write = *coming.write;
             const std::uint32_t written = write.addresses[coming.lane];
             return write.sequence > sequence_ && written < address + access.size && address < written + write.size &&
                    write.view.unordered(now, lane_bit(lane), coming.lane) != 0;
           });
         });
}

void SharedRaceCheck::compare_read(const Access& access, LaneMask lanes, const Visit& write) {
  if (write.epoch() == access.fenced_setup) return;
  // Only against a writer of the same warp do the reading lanes differ.
  const bool lanes_differ = write.agent == access.warp && write.time >= view_of(access).whole_sync;
  if (replay_ == nullptr && !lanes_differ) lanes = lane_bit(first_lane(lanes));
  for_each_lane(lanes, [&](int lane) { compare(access, lane, write, AccessKind::kWrite); });
}

LaneMask SharedRaceCheck::on_read(const Access& access) {
  ++sequence_;
  doubtful_ = coming_.empty() ? 0 : find_overtaken_lanes(access);
  SharedPage* pages = pages_of(access);
  const int size_shift = std::countr_zero(static_cast<unsigned>(access.size));
  const Horizon horizon(view_of(access));
  const Visit visit = visit_of(access);
  const bool is_by_lanes = access.issued == nullptr;
  const std::uint32_t reader = SharedPage::reader_bit(visit.agent);
  // The lanes of a uniform read go together.
  const LaneMask together = access.is_uniform() ? access.lanes : 0;
  for (LaneMask left = access.lanes; left != 0;) {
    const int lane = first_lane(left);
    const LaneMask lanes = together | lane_bit(lane);
    const LaneMask own = together == 0 && is_by_lanes ? lanes : 0;
    left &= ~lanes;
    const auto offset = static_cast<std::uint32_t>(access.offsets[lane]);
    SharedPage& page = pages[offset / SharedPage::kBytes];
    page.prepare(size_shift);
    const std::uint32_t first = offset % SharedPage::kBytes >> page.shift();
    Visit* latest = page.reads_by(visit.agent) + first;
    for (SharedPage::Cell& cell : std::span(page.cells() + first, access.size >> page.shift())) {
      if (cell.write.in_flight != 0 || !horizon.covers(cell.write, own)) compare_read(access, lanes, cell.write);
      if (visit.in_async_proxy != 0) require_proxy_fence(access, lane, cell.write);
      cell.write.was_read = 1;
      cell.readers |= reader;
      const bool continues = latest->time == visit.time && latest->strong == visit.strong && is_by_lanes;
      if (!continues) *latest = visit;
      if (is_by_lanes) latest->lanes |= lanes;
      ++latest;
    }
  }
  return doubtful_;
}

void SharedRaceCheck::compare_write(const Access& access, int lane, const Visit& write, bool is_unchanged,
                                    CopyStage stage) {
  // Two copies may well be equal, which is only known when the second arrives.
  const bool harmless = write.in_flight != 0 ? stage != CopyStage::kNone
                                             : is_unchanged || (stage == CopyStage::kIssued && write.copied != 0);
  // Until a bulk copy has landed, the bytes are not yet those that it writes.
  if (!harmless || write.is_bulk_copy()) compare(access, lane, write, AccessKind::kWrite);
}

LaneMask SharedRaceCheck::on_write(const Access& access, LaneMask unchanged, CopyStage stage) {
  ++sequence_;
  doubtful_ = access.kind == AccessKind::kUpdate && !coming_.empty() ? find_overtaken_lanes(access) : 0;
  SharedPage* pages = pages_of(access);
  const int size_shift = std::countr_zero(static_cast<unsigned>(access.size));
  const Horizon horizon(view_of(access));
  Visit visit = visit_of(access);
  visit.in_flight = stage == CopyStage::kIssued ? 1 : 0;
  visit.copied = stage == CopyStage::kArrived ? 1 : 0;
  for_each_lane(access.lanes, [&](int lane) {
    const LaneMask own = access.issued == nullptr ? lane_bit(lane) : 0;
    const auto offset = static_cast<std::uint32_t>(access.offsets[lane]);
    SharedPage& page = pages[offset / SharedPage::kBytes];
    page.prepare(size_shift);
    const auto first = static_cast<int>(offset % SharedPage::kBytes >> page.shift());
    for (int cell = first; cell < first + (access.size >> page.shift()); ++cell) {
      Visit& write = page.cells()[cell].write;
      const bool follows_write = write.in_flight != 0 ? stage != CopyStage::kNone : horizon.covers(write, own);
      if (!follows_write) compare_write(access, lane, write, has_lane(unchanged, lane), stage);
      if (visit.in_async_proxy != 0 && write.was_read == 0) require_proxy_fence(access, lane, write);
      page.for_each_read(cell, [&](const Visit& read) {
        if (!horizon.covers(read, own)) compare(access, lane, read, AccessKind::kRead);
      });
      write = visit;
      write.lanes |= own;
    }
  });
  return doubtful_;
}

}  // namespace quantcheck::sim
