#include "simulator/checks/convergence.hpp"

#include <algorithm>

namespace quantcheck::sim {

void ConvergenceCheck::start() {
  for (Lanes<std::uint32_t>& latest : latest_stores_) latest.fill(kNoStore);
  for (std::vector<Wait>& waits : waits_) waits.clear();
  departures_.clear();
}

bool ConvergenceCheck::leads_to(std::uint32_t from, std::uint32_t to) {
  const std::vector<Instruction>& code = program_->code;
  std::vector<bool>& statements = reachable_[from];
  if (statements.empty()) {
    statements.resize(code.back().statement + 1);
    std::vector<bool> seen(code.size());
    std::vector<std::size_t> pending(1,
                                     std::ranges::lower_bound(code, from, {}, &Instruction::statement) - code.begin());
    while (!pending.empty()) {
      const std::size_t pc = pending.back();
      pending.pop_back();
      if (seen[pc]) continue;
      seen[pc] = statements[code[pc].statement] = true;
      if (code[pc].step == Step::kBranch) pending.push_back(code[pc].immediate);
      if (code[pc].may_fall_through()) pending.push_back(pc + 1);
    }
  }
  return statements[to];
}

void ConvergenceCheck::on_lanes_exit(int warp, LaneMask lanes) {
  const Lanes<std::uint32_t>& latest = latest_stores_[warp];
  while (lanes != 0) {
    const std::uint32_t statement = latest[first_lane(lanes)];
    const LaneMask alike = lanes & lanes_where([&](int lane) { return latest[lane] == statement; });
    if (statement != kNoStore) departures_.push_back({warp, alike, statement});
    lanes &= ~alike;
  }
}

void ConvergenceCheck::on_collective(int warp, std::uint32_t statement, LaneMask lanes, const std::uint32_t* masks) {
  for (LaneMask left = lanes; left != 0;) {
    const int lane = first_lane(left);
    const LaneMask mask = masks[lane];
    const LaneMask alike = lanes & lanes_where([&](int other) { return masks[other] == mask; });
    left &= ~alike;
    const auto report = [&](int culprit, const auto& cause) {
      log_->add("bad_sync_mask", {warp * kLanes + culprit, statement}, 0,
                [&] { return fmt::format("the mask {:#010x} {}", mask, cause()); });
    };
    if ((alike & ~mask) != 0) report(first_lane(alike & ~mask), [] { return "leaves out the lane that passes it"; });
    if (const LaneMask others = mask & lanes & ~alike) {
      report(lane, [&] {
        return fmt::format("names lane {}, which passes {:#010x}", first_lane(others), masks[first_lane(others)]);
      });
    }
    for (const Departure& gone : departures_) {
      if (gone.warp != warp || (gone.lanes & mask) == 0 || !lies_after(gone.latest_store, statement)) continue;
      report(lane, [&] {
        return fmt::format("names {}, which went on without this instruction",
                           log_->describe({warp * kLanes + first_lane(gone.lanes & mask), gone.latest_store}));
      });
    }
  }
}

void ConvergenceCheck::report_barrier(const Place& place, const Place& other, const char* what_it_does) {
  log_->add("divergent_barrier", place, 0,
            [&] { return fmt::format("it waits here, but {} {}", log_->describe(other), what_it_does); });
}

void ConvergenceCheck::on_barrier_wait(int barrier, const Place& place, bool aligned, bool whole_block) {
  std::vector<Wait>& waits = waits_[place.thread / kLanes / warps_per_block_ * kBarriers + barrier];
  for (const Wait& other : waits) {
    if (other.place.statement == place.statement || !aligned || !other.aligned) continue;
    // Warps may meet from different branches, as producers and consumers do.
    if (other.place.thread / kLanes == place.thread / kLanes) {
      report_barrier(place, other.place, "is in the same warp, and waits at another barrier");
    } else if (whole_block && lies_after(other.place.statement, place.statement)) {
      report_barrier(place, other.place, "has gone on to a later barrier");
    } else if (whole_block && lies_after(place.statement, other.place.statement)) {
      report_barrier(other.place, place, "has gone on to a later barrier");
    }
  }
  waits.push_back({place, aligned, whole_block});
}

void ConvergenceCheck::on_barrier_release(int block, int barrier) {
  std::vector<Wait>& waits = waits_[block * kBarriers + barrier];
  for (const Departure& gone : departures_) {
    if (gone.warp / warps_per_block_ != block) continue;
    for (const Wait& wait : waits) {
      if (wait.whole_block && lies_after(gone.latest_store, wait.place.statement))
        report_barrier(wait.place, {gone.warp * kLanes + first_lane(gone.lanes), gone.latest_store},
                       "went on without this barrier");
    }
  }
  waits.clear();
}

}  // namespace quantcheck::sim
