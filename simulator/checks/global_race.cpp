#include "simulator/checks/global_race.hpp"

#include <cstring>

namespace quantcheck::sim {
namespace {

template <class Cell>
std::vector<Cell> with_finer_cells(const std::vector<Cell>& cells, int halvings) {
  std::vector<Cell> finer(cells.size() << halvings);
  for (std::size_t i = 0; i < finer.size(); ++i) finer[i] = cells[i >> halvings];
  return finer;
}

bool are_atomic_together(Strength a, Strength b, bool same_block) {
  if (a == Strength::kWeak || b == Strength::kWeak) return false;
  return same_block || (a != Strength::kBlock && b != Strength::kBlock);
}

}  // namespace

void GlobalRaceCheck::Page::refine(int size) {
  const int wanted = std::countr_zero(static_cast<unsigned>(size));
  if (wanted >= shift) return;
  writes = with_finer_cells(writes, shift - wanted);
  strong_writes = with_finer_cells(strong_writes, shift - wanted);
  reads = with_finer_cells(reads, shift - wanted);
  shift = wanted;
}

void GlobalRaceCheck::check(AccessLog& log, const Footprint& ended, const std::vector<const AccessLog*>& running) {
  if (log.checked == log.touches.size()) return;
  bool any_shadowed = false;
  for (const RegionUse& use : log.uses) {
    if (use.written && !shadows_.contains(use.region)) {
      Shadow& shadow = shadows_[use.region];
      const auto catch_up = [&](const AccessLog& earlier) {
        if (std::ranges::count(earlier.uses, use.region, &RegionUse::region) == 0) return;
        for (const Touch& touch : std::span(earlier.touches).first(earlier.checked)) {
          if (touch.region == use.region) apply(earlier, touch, shadow, nullptr);
        }
      };
      std::ranges::for_each(ended.logs, catch_up);
      if (std::ranges::count(ended.forgotten, use.region, &RegionUse::region) != 0)
        findings_->push_back(notes_were_dropped(launch_->program->name, *use.region));
      for (const AccessLog* earlier : running) catch_up(*earlier);
    }
    any_shadowed = any_shadowed || shadows_.contains(use.region);
  }
  const std::byte* stored = log.stored.data();
  for (std::size_t i = log.checked; any_shadowed && i < log.touches.size(); ++i) {
    const Touch& touch = log.touches[i];
    if (const auto shadow = shadows_.find(touch.region); shadow != shadows_.end())
      apply(log, touch, shadow->second, stored);
    if (touch.kind == AccessKind::kWrite) stored += std::ptrdiff_t{touch.size} * kLanes;
  }
  log.checked = log.touches.size();
  log.stored = std::vector<std::byte>();
}

void GlobalRaceCheck::apply(const AccessLog& log, const Touch& touch, Shadow& shadow, const std::byte* stored) {
  const WarpView& view = log.views[touch.view];
  Present present{log,
                  touch,
                  0,
                  {static_cast<std::uint32_t>(log.block), view.now(), 0, touch.statement,
                   static_cast<std::uint32_t>(view.warp), touch.strength}};
  const bool plain_write = touch.kind == AccessKind::kWrite && touch.strength == Strength::kWeak;
  Page* page = nullptr;
  std::int64_t page_number = -1;
  for_each_lane(touch.lanes, [&](int lane) {
    const std::int64_t offset = log.offset(touch, lane);
    if (offset / Page::kBytes != page_number) {
      page_number = offset / Page::kBytes;
      page = &shadow[page_number];
      page->refine(touch.size);
    }
    present.lane = lane;
    present.visit.lanes = lane_bit(lane);
    const int cell_bytes = 1 << page->shift;
    for (int done = 0; done < touch.size; done += cell_bytes) {
      const int at = static_cast<int>(offset % Page::kBytes) + done;
      if (touch.kind == AccessKind::kRead) {
        read(present, *page, at >> page->shift);
        continue;
      }
      const std::byte* value = plain_write ? stored + lane * touch.size + done : nullptr;
      const bool visited = page->writes[at >> page->shift].lanes != 0;
      write(present, *page, at >> page->shift,
            visited && plain_write && std::memcmp(&page->values[at], value, cell_bytes) == 0);
    }
    if (plain_write) std::memcpy(&page->values[offset % Page::kBytes], stored + lane * touch.size, touch.size);
  });
}

void GlobalRaceCheck::read(const Present& present, Page& page, int cell) {
  const Visit& visit = present.visit;
  compare(present, page.writes[cell], "write");
  if (!page.strong_writes.empty()) {
    compare(present, page.strong_writes[cell], "write");
    if (visit.strength == Strength::kDevice && page.strong_writes[cell].strength == Strength::kDevice)
      page.strong_writes[cell].settled = 1;
  }

  page.reads.resize(page.writes.size());
  auto& [latest, other] = page.reads[cell];
  const auto same_warp = [&](const Visit& earlier) {
    return earlier.block == visit.block && earlier.warp == visit.warp;
  };
  // A reader from another block says more than a second one from this.
  if (!same_warp(latest) && (latest.block != visit.block || other.lanes == 0 || other.block == visit.block))
    std::swap(latest, other);
  if (latest.lanes != 0 && same_warp(latest) && latest.time == visit.time && latest.strength == visit.strength) {
    latest.lanes |= visit.lanes;
  } else {
    latest = visit;
  }
}

void GlobalRaceCheck::write(const Present& present, Page& page, int cell, bool repeats) {
  Visit& written = page.writes[cell];
  const bool strong = present.visit.strength != Strength::kWeak;
  if (strong) page.strong_writes.resize(page.writes.size());
  const bool updated = !page.strong_writes.empty() && page.strong_writes[cell].lanes != 0;
  if (repeats && !updated && (written.settled != 0 || rivals(present, written) != 0)) {
    written.settled = 1;
    return;
  }
  // Repeating a write is harmless, but clearing what others add to is not.
  Visit unsettled = written;
  unsettled.settled = strong ? 0 : written.settled;
  compare(present, unsettled, "write");
  if (updated) compare(present, page.strong_writes[cell], "write");
  if (!page.reads.empty()) {
    for (const Visit& earlier : page.reads[cell]) compare(present, earlier, "read");
    if (!strong) page.reads[cell].fill(Visit());
  }
  if (updated) page.strong_writes[cell].lanes = 0;
  if (strong) {
    page.strong_writes[cell] = present.visit;
  } else {
    written = present.visit;
  }
}

LaneMask GlobalRaceCheck::rivals(const Present& present, const Visit& earlier) {
  if (earlier.lanes == 0 || earlier.settled != 0) return 0;
  const bool same_block = earlier.block == present.visit.block;
  if (are_atomic_together(earlier.strength, present.visit.strength, same_block)) return 0;
  const WarpView& view = present.log.views[present.touch.view];
  if (same_block) return view.unordered(earlier.warp, earlier.lanes, earlier.time, present.lane);
  const Caching caching = caching_of(present.touch);
  if (caching == Caching::kReadOnly) return earlier.lanes;
  return follows(caching == Caching::kInL1 ? view.seen.acquired : view.seen.received, earlier) ? 0 : earlier.lanes;
}

Caching GlobalRaceCheck::caching_of(const Touch& touch) const {
  if (touch.kind != AccessKind::kRead || touch.strength != Strength::kWeak) return Caching::kBeyondL1;
  return launch_->program->caching[touch.statement];
}

bool GlobalRaceCheck::follows(const Received& received, const Visit& earlier) {
  if (received == nullptr) return false;
  if (asked_for_ != received || asked_block_ != earlier.block) {
    asked_for_ = received;
    asked_block_ = earlier.block;
    answer_ = launch_->flags.clock_of(earlier.block, *asked_for_);
  }
  return answer_[earlier.warp] > earlier.time;
}

std::string GlobalRaceCheck::describe_missing_order(const Present& present, const Visit& earlier) {
  if (earlier.block == present.visit.block)
    return fmt::format("no {} lies between them", earlier.warp == present.visit.warp ? "__syncwarp" : "barrier");
  if (!follows(present.log.views[present.touch.view].seen.received, earlier))
    return "no __threadfence and atomic flag lies between them";
  if (caching_of(present.touch) == Caching::kReadOnly)
    return "it goes through the read-only cache (__ldg, or a const __restrict__ pointer), which may hold the old value";
  return "no __threadfence follows the read of the flag, so the L1 cache may hold the old value";
}

void GlobalRaceCheck::report(const Present& present, const Visit& earlier, LaneMask lanes, const char* verb) {
  const Touch& touch = present.touch;
  const Place rival{static_cast<int>(earlier.warp) * kLanes + first_lane(lanes), earlier.statement};
  if (!reported_.emplace(touch.statement, rival.statement).second) return;
  Access access{.region = touch.region,
                .kind = touch.kind,
                .size = touch.size,
                .warp = static_cast<int>(present.visit.warp),
                .statement = touch.statement};
  access.offsets[present.lane] = present.log.offset(touch, present.lane);
  const bool same_block = earlier.block == present.visit.block;
  FindingLog log(*launch_);
  log.start(present.log.block);
  findings_->push_back(
      log.make("global_race", access.place(present.lane),
               fmt::format("{} races with a {} by {}{}: {}", access.describe(present.lane), verb,
                           same_block ? "" : fmt::format("block {}, ", log.describe_block(earlier.block)),
                           log.describe(rival), describe_missing_order(present, earlier)),
               access.address(present.lane)));
  findings_->back().other_source = launch_->program->source_of(rival.statement);

  // Of two writes to global memory one stays there, so only a read can be shown to be harmless.
  const bool reads_now = touch.kind == AccessKind::kRead;
  if (!reads_now && std::string_view(verb) != "read") return;
  const RacingRead race{reads_now ? touch.statement : rival.statement, reads_now ? rival.statement : touch.statement};
  racing_reads_.push_back(race);
  findings_->back().racing_write = launch_->program->source_of(race.write);
}

}  // namespace quantcheck::sim
