#include "simulator/machine/memory_barriers.hpp"

#include <cstring>

#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::uint64_t kBarrierSignature = 0x7265'6972'7261'626d;  // "mbarrier"
constexpr std::int64_t kMostOutstandingBytes = (1 << 20) - 1;

}  // namespace

void MemoryBarriers::initialise(const Request& request, const std::uint32_t* counts) {
  Payload payload;
  for (int lane = 0; lane < kLanes; ++lane)
    std::memcpy(&payload.data[lane * sizeof(kBarrierSignature)], &kBarrierSignature, sizeof(kBarrierSignature));
  memory_->store(request, payload);
  for_each_lane(request.lanes, [&](int lane) {
    const auto [entry, is_new] = barriers_.try_emplace(request.addresses[lane]);
    MemoryBarrier& barrier = entry->second;
    if (barrier.bytes_in_flight != 0) {
      throw Abort(log_->make("bad_barrier", {request.warp * kLanes + lane, request.statement},
                             "the mbarrier is initialised again while a copy that counts on it is under way"));
    }
    barrier = {.agent = is_new ? order_->add_agent(AgentKind::kMemoryBarrier) : barrier.agent,
               .is_valid = true,
               .setup = order_->view(request.warp).now(),
               .first_phase = barrier.phase + 1,
               .phase = barrier.phase + 1,
               .arrivals = counts[lane],
               .pending = counts[lane],
               .seen_by = std::vector<std::optional<Time>>(warps_->size())};
  });
}

void MemoryBarriers::release_setups(int warp) {
  const Clock& clock = order_->view(warp).seen.clock;
  for (const auto& [address, barrier] : barriers_) {
    if (barrier.setup.agent == warp || clock.covers(barrier.setup))
      order_->on_release_of(warp, barrier.agent, barrier.first_phase);
  }
}

MemoryBarrier& MemoryBarriers::find(Request request) {
  const int lane = first_lane(request.lanes);
  const auto found = barriers_.find(request.addresses[lane]);
  request.strength = Strength::kCluster;
  request.counted = false;
  if (found != barriers_.end()) {
    const MemoryBarrier& barrier = found->second;
    request.phase = barrier.epoch();
    if (order_->view(request.warp).seen.clock[barrier.agent] >= barrier.first_phase)
      request.fenced_setup = barrier.setup;
  }
  Payload payload;
  memory_->load(request, payload);
  if (payload.has_twin && warps_->front().launch().is_replay()) throw UnknownValueUsed();

  const char* fault = nullptr;
  if (found == barriers_.end()) {
    fault = "the mbarrier was never initialised, or no barrier orders its initialisation before this";
  } else if (!found->second.is_valid) {
    fault = "the mbarrier has been invalidated";
  } else if (std::memcmp(&payload.data[lane * request.size], &kBarrierSignature, sizeof(kBarrierSignature)) != 0) {
    fault = "the mbarrier has been overwritten";
  }
  if (fault != nullptr)
    throw Abort(log_->make("bad_barrier", {request.warp * kLanes + lane, request.statement}, fault));
  return found->second;
}

Finding MemoryBarriers::miscount(const MemoryBarrier& barrier) const {
  const std::int64_t sent = barrier.landed_bytes + barrier.bytes_in_flight;
  return log_->make(
      "bad_byte_count", barrier.latest_count,
      fmt::format("a phase of the mbarrier expects {} bytes, and its copies bring {}: the count is too {}",
                  barrier.expected_bytes, sent,
                  barrier.expected_bytes < sent ? "low, so a wait can pass before they have landed"
                                                : "high, so the phase never ends"));
}

void MemoryBarriers::end_phase_if_complete(MemoryBarrier& barrier) {
  if (barrier.pending != 0 || barrier.landed_bytes != barrier.expected_bytes) return;
  if (barrier.bytes_in_flight != 0) throw Abort(miscount(barrier));
  ++barrier.phase;
  barrier.pending = barrier.arrivals;
  barrier.expected_bytes = barrier.landed_bytes = 0;
  barrier.has_had_copies = false;
  barrier.completed = barrier.arriving;
  for (const auto& [warp, place] : barrier.pollers) (*warps_)[warp].wake(Warp::Wait::kPhase);
  barrier.pollers.clear();
}

void MemoryBarriers::arrive(MemoryBarrier& barrier, const Place& place, std::int64_t count, bool drops) {
  if (count > barrier.pending && barrier.bytes_in_flight != 0) {
    const bool was_hasty = order_->latest_phase_wait(place.thread / kLanes) == PhaseWait::kSawOldPhase;
    throw Abort(log_->make(
        was_hasty ? "wrong_phase" : "early_refill", place,
        fmt::format("it arrives at an mbarrier whose phase has all its arrivals, and still waits for a copy: {}",
                    was_hasty
                        ? "its latest wait passed at once, on an earlier phase, so that parity is wrong"
                        : "the stage is filled again before it was released, or the barrier's count is too low")));
  }
  if (count > barrier.pending) {
    throw Abort(log_->make("bad_barrier", place,
                           fmt::format("it makes {} arrivals at an mbarrier whose phase lacks only {} of {}", count,
                                       barrier.pending, barrier.arrivals)));
  }
  if (drops) barrier.arrivals -= count;
  barrier.pending -= count;
  end_phase_if_complete(barrier);
}

void MemoryBarriers::expect_bytes(MemoryBarrier& barrier, const Place& place, std::int64_t bytes) {
  barrier.latest_count = place;
  barrier.expected_bytes += bytes;
  if (barrier.expected_bytes - barrier.landed_bytes > kMostOutstandingBytes) {
    throw Abort(log_->make("bad_byte_count", place,
                           fmt::format("an mbarrier can wait for at most {} bytes", kMostOutstandingBytes)));
  }
  end_phase_if_complete(barrier);
}

void MemoryBarriers::complete_bytes(MemoryBarrier& barrier, std::int64_t bytes) {
  barrier.landed_bytes += bytes;
  end_phase_if_complete(barrier);
}

// A GPU lands a copy in pieces, and would have ended the phase on the way past its count.
void MemoryBarriers::on_copy_landed(MemoryBarrier& barrier, std::int64_t bytes) {
  if (barrier.pending == 0 && barrier.landed_bytes + bytes > barrier.expected_bytes) throw Abort(miscount(barrier));
  barrier.bytes_in_flight -= bytes;
  barrier.has_had_copies = true;
  complete_bytes(barrier, bytes);
}

void MemoryBarriers::pass(MemoryBarrier& barrier, int warp) {
  PhaseWait how = barrier.phase == barrier.first_phase ? PhaseWait::kBeforeFirstPhase : PhaseWait::kSawNewPhase;
  if (std::exchange(barrier.seen_by[warp], barrier.phase) == barrier.phase) how = PhaseWait::kSawOldPhase;
  order_->on_phase_wait(warp, how);
  order_->acquire(barrier.completed, warp);
  order_->on_completed(warp, barrier.agent, barrier.phase);
}

void MemoryBarriers::require_all_bytes() const {
  for (const auto& [address, barrier] : barriers_) {
    if (barrier.has_had_copies && barrier.is_awaited_in_vain()) throw Abort(miscount(barrier));
  }
}

std::optional<Finding> MemoryBarriers::explain_deadlock() const {
  for (const auto& [address, barrier] : barriers_) {
    if (barrier.is_awaited_in_vain()) return miscount(barrier);
  }
  std::optional<Place> place;
  std::string waits;
  bool has_begun = false;
  for (const auto& [address, barrier] : barriers_) {
    has_begun = has_begun || barrier.phase != barrier.first_phase || barrier.pending != barrier.arrivals;
    for (const auto& [warp, poll] : barrier.pollers) {
      if (barrier.seen_by[warp].value_or(barrier.first_phase) == barrier.phase) continue;
      return log_->make("wrong_phase", poll,
                        "it waits for ever for a phase of an mbarrier, and has not seen the one before, which has "
                        "ended: its parity is wrong, or the barrier has run two phases ahead of it");
    }
    if (barrier.pollers.empty()) continue;
    place = barrier.pollers.begin()->second;
    waits +=
        fmt::format("; {} waits for phase {} of an mbarrier, which has {} of its {} arrivals", log_->describe(*place),
                    barrier.phase - barrier.first_phase, barrier.arrivals - barrier.pending, barrier.arrivals);
  }
  if (!place) return std::nullopt;
  if (has_begun) return log_->make("deadlock", *place, "no phase can end" + waits);
  return log_->make("wrong_phase", *place,
                    "all wait before any has arrived. A producer's first wait for a free stage needs parity 1" + waits);
}

void MemoryBarriers::add_to(Fingerprint& fingerprint) const {
  for (const auto& [address, barrier] : barriers_) {
    for (const std::int64_t part :
         {std::int64_t{barrier.phase}, barrier.pending, barrier.expected_bytes, barrier.landed_bytes})
      fingerprint.add(part);
  }
}

}  // namespace quantcheck::sim
