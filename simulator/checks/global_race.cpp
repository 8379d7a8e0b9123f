#include "simulator/checks/global_race.hpp"

#include <cstring>

namespace quantcheck::sim {

void GlobalRaceCheck::Page::refine(int size) {
  const int wanted = std::countr_zero(static_cast<unsigned>(size));
  if (wanted >= shift) return;
  split_cells(writes, shift - wanted);
  split_cells(strong_writes, shift - wanted);
  split_cells(reads, shift - wanted);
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
  const Epoch now = view.now();
  Present present{log,
                  touch,
                  0,
                  {.cluster = static_cast<std::uint32_t>(log.cluster),
                   .time = now.time,
                   .statement = touch.statement,
                   .strength = touch.strength,
                   .agent = static_cast<std::uint16_t>(now.agent),
                   .warp = static_cast<std::uint16_t>(view.warp)}};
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
    present.visit.lanes = lane_bit(view.work ? view.work->issuer() : lane);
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
  if (present.view().is_in_async_proxy()) require_proxy_fence(present, page.writes[cell]);
  if (!page.strong_writes.empty()) {
    compare(present, page.strong_writes[cell], "write");
    if (visit.strength == Strength::kDevice && page.strong_writes[cell].strength == Strength::kDevice)
      page.strong_writes[cell].settled = 1;
  }

  page.reads.resize(page.writes.size());
  auto& [latest, other] = page.reads[cell].recent;
  const auto is_own = [&](const Visit& earlier) {
    return earlier.cluster == visit.cluster && earlier.agent == visit.agent;
  };
  if (!is_own(latest)) std::swap(latest, other);
  if (latest.lanes != 0 && is_own(latest) && latest.time == visit.time && latest.strength == visit.strength) {
    latest.lanes |= visit.lanes;
    return;
  }
  if (latest.lanes != 0 && !is_own(latest)) keep_older_read(present, page.reads[cell], latest);
  latest = visit;
}

void GlobalRaceCheck::keep_older_read(const Present& present, Reads& reads, const Visit& read) {
  // What follows a plain read follows all that came before it.
  const bool is_superseded = present.visit.strength == Strength::kWeak && read.cluster == present.visit.cluster &&
                             present.view().seen.clock.covers(read.epoch());
  if (is_superseded) return;
  std::uint32_t& list =
      reads.older[read.strength == Strength::kDevice || read.strength == Strength::kPeek ? kOfDeviceAtomics
                                                                                         : kOfOtherReads];
  if (older_reads_.size() * sizeof(OlderRead) >= kMostNoteBytes) {
    list = kDroppedList;
    return;
  }
  older_reads_.push_back({read, list});
  list = older_reads_.size() - 1;
}

void GlobalRaceCheck::compare_with_reads(const Present& present, const Reads& reads) {
  for (const Visit& earlier : reads.recent) compare(present, earlier, "read");
  for (const ReadList list : {kOfOtherReads, kOfDeviceAtomics}) {
    if (list == kOfDeviceAtomics && present.visit.strength == Strength::kDevice) continue;
    std::uint32_t at = reads.older[list];
    for (; at > kDroppedList; at = older_reads_[at].next) compare(present, older_reads_[at].visit, "read");
    if (at == kDroppedList && !std::exchange(has_reported_dropped_reads_, true))
      findings_->push_back(notes_were_dropped(launch_->program->name, *present.touch.region));
  }
}

// The fence may be the reader's or the writer's.
void GlobalRaceCheck::require_proxy_fence(const Present& present, const Visit& write) {
  if (write.lanes == 0 || write.agent != write.warp || rivals(present, write) != 0) return;
  const Knowledge& seen = present.view().seen;
  const auto covers_write = [&](const Proxied& fence) {
    return fence != nullptr && fence->global.covers(write.epoch());
  };
  if (write.cluster == present.visit.cluster) {
    if (covers_write(seen.proxied)) return;
  } else if (covers_write(knowledge_of(seen.received, write).proxied) ||
             (seen.proxied != nullptr && follows(seen.proxied->received, write))) {
    return;
  }
  add_finding("missing_proxy_fence", present, write, write.lanes,
              "goes through the async proxy, and no fence.proxy.async for global memory lies between it and the write");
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
    compare_with_reads(present, page.reads[cell]);
    if (!strong) page.reads[cell] = {};
  }
  if (updated) page.strong_writes[cell].lanes = 0;
  if (strong) {
    page.strong_writes[cell] = present.visit;
  } else {
    written = present.visit;
  }
}

bool GlobalRaceCheck::are_atomic_together(const Visit& a, const Visit& b) const {
  if (a.strength == Strength::kWeak || b.strength == Strength::kWeak) return false;
  const auto has_scope = [&](Strength scope) { return a.strength == scope || b.strength == scope; };
  if (a.cluster != b.cluster) return !has_scope(Strength::kBlock) && !has_scope(Strength::kCluster);
  return !has_scope(Strength::kBlock) || launch_->block_of(a.warp) == launch_->block_of(b.warp);
}

LaneMask GlobalRaceCheck::rivals(const Present& present, const Visit& earlier) {
  if (earlier.lanes == 0 || earlier.settled != 0 || are_atomic_together(earlier, present.visit)) return 0;
  const WarpView& view = present.view();
  if (earlier.cluster == present.visit.cluster) return view.unordered(earlier.epoch(), earlier.lanes, present.lane);
  const Caching caching = caching_of(present.touch);
  if (caching == Caching::kReadOnly) return earlier.lanes;
  return follows(caching == Caching::kInL1 ? view.seen.acquired : view.seen.received, earlier) ? 0 : earlier.lanes;
}

Caching GlobalRaceCheck::caching_of(const Touch& touch) const {
  if (touch.kind != AccessKind::kRead || touch.strength != Strength::kWeak) return Caching::kBeyondL1;
  return launch_->program->caching[touch.statement];
}

const Knowledge& GlobalRaceCheck::knowledge_of(const Received& received, const Visit& earlier) {
  if (asked_for_ != received || asked_cluster_ != earlier.cluster) {
    asked_for_ = received;
    asked_cluster_ = earlier.cluster;
    answer_ = received == nullptr ? Knowledge() : launch_->flags.knowledge_of(earlier.cluster, *received);
  }
  return answer_;
}

std::string GlobalRaceCheck::describe_missing_order(const Present& present, const Visit& earlier) {
  if (earlier.agent != earlier.warp) return "that is a bulk copy, and nothing orders the wait for its end before this";
  if (earlier.cluster == present.visit.cluster)
    return fmt::format("no {} lies between them", earlier.warp == present.visit.warp ? "__syncwarp" : "barrier");
  if (!follows(present.view().seen.received, earlier)) return "no __threadfence and atomic flag lies between them";
  if (caching_of(present.touch) == Caching::kReadOnly)
    return "it goes through the read-only cache (__ldg, or a const __restrict__ pointer), which may hold the old value";
  return "no __threadfence follows the read of the flag, so the L1 cache may hold the old value";
}

Finding* GlobalRaceCheck::add_finding(const char* kind, const Present& present, const Visit& earlier, LaneMask lanes,
                                      std::string_view relation) {
  const Touch& touch = present.touch;
  const Place rival{earlier.warp * kLanes + first_lane(lanes), earlier.statement};
  if (!reported_.emplace(touch.statement, rival.statement).second) return nullptr;
  Access access{.region = touch.region, .kind = touch.kind, .size = touch.size};
  access.offsets[0] = present.log.offset(touch, present.lane);
  FindingLog log(*launch_);
  log.start(earlier.cluster);
  const bool lacks_block = launch_->blocks_per_cluster() == 1 && earlier.cluster != present.visit.cluster;
  const std::string other = (lacks_block ? log.describe_block(0) + ", " : "") + log.describe(rival);
  log.start(present.log.cluster);
  const Place place{present.visit.warp * kLanes + first_lane(present.visit.lanes), touch.statement};
  findings_->push_back(
      log.make(kind, place, fmt::format("{} {} by {}", access.describe(0), relation, other), access.address(0)));
  findings_->back().other_source = launch_->program->source_of(rival.statement);
  return &findings_->back();
}

void GlobalRaceCheck::report(const Present& present, const Visit& earlier, LaneMask lanes, const char* verb) {
  const Touch& touch = present.touch;
  if (reported_.contains({touch.statement, std::uint32_t{earlier.statement}})) return;
  Finding* finding = add_finding("global_race", present, earlier, lanes, fmt::format("races with a {}", verb));
  finding->detail += ": " + describe_missing_order(present, earlier);
  // Of two writes to global memory one stays there, so only a read can be shown to be harmless.
  const bool reads_now = touch.kind == AccessKind::kRead;
  if (!reads_now && std::string_view(verb) != "read") return;
  const RacingRead race{reads_now ? touch.statement : earlier.statement,
                        reads_now ? earlier.statement : touch.statement};
  racing_reads_.push_back(race);
  finding->racing_write = launch_->program->source_of(race.write);
}

}  // namespace quantcheck::sim
