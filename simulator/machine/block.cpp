// The warps of a block take turns, in an order that is drawn once for each block. A turn moves a warp on from kReady:
//
//                +--> kAtBarrier --- the last warp arrives, or exits ---+
//                +--> kOrdered ----- the round's commit performs it ----+--> kReady
//   kReady --run-+--> (its turn is over) -------------------------------+
//                +--> kStuck         its lanes wait for each other: a finding
//                +--> kDone
//
// On a GPU, warps that start together stay close, which often hides a missing barrier. Here a warp runs as far ahead as
// the barriers let it, so the block meets the orders that a GPU shows only rarely.
#include "simulator/machine/block.hpp"

#include <numeric>

#include "simulator/machine/shuffler.hpp"

namespace quantcheck::sim {
namespace {

// A warp's turn: long enough to use the host's cache, short enough that one that spins on its neighbour is cheap.
constexpr std::uint64_t kWarpSlice = 4096;

// What bar.red gives each thread: .and, .or or .popc of the votes.
std::uint32_t barrier_result(const BarrierArrival& total) {
  if (total.mode == BarrierMode::kAll) return total.true_votes == total.arrived_threads ? 1 : 0;
  if (total.mode == BarrierMode::kAny) return total.true_votes != 0 ? 1 : 0;
  return total.true_votes;
}

}  // namespace

Block::Block(Launch& launch)
    : launch_(&launch),
      log_(launch),
      checks_(launch, log_),
      memory_(launch, checks_),
      turns_(launch.warps_per_block()) {
  for (int index = 0; index < launch.warps_per_block(); ++index)
    warps_.emplace_back(launch, index, memory_, checks_, log_);
}

void Block::start(WriteBuffer& writes, AccessLog& accesses) {
  const std::uint64_t index = accesses.block;
  log_.start(index);
  checks_.start(accesses);
  memory_.start(writes);
  for (Warp& warp : warps_) warp.start(unflatten(index, launch_->shape.grid));
  std::iota(turns_.begin(), turns_.end(), 0);
  Shuffler(launch_->seed, index + 1).shuffle(turns_);
  barriers_ = {};
  live_ = kAllLanes >> (kMaxWarps - warps_.size());
}

void Block::run(std::uint64_t quantum) {
  for (bool ran = true; ran && statements_ < quantum;) {
    ran = false;
    for (const int index : turns_) {
      Warp& warp = warps_[index];
      if (warp.state() != Warp::State::kReady) continue;
      statements_ += warp.run(kWarpSlice);
      settle(warp);
      ran = true;
    }
  }
  const auto can_go_on = [](const Warp& warp) {
    return warp.state() == Warp::State::kReady || warp.state() == Warp::State::kOrdered;
  };
  if (!is_done() && std::ranges::none_of(warps_, can_go_on)) raise_deadlock();
}

// Acts on the state in which a turn has left the warp. Its exit may complete any barrier.
void Block::settle(Warp& warp) {
  if (warp.state() == Warp::State::kStuck) warp.raise_stuck();
  if (warp.state() == Warp::State::kAtBarrier) return arrive(warp);
  if (warp.state() != Warp::State::kDone) return;
  live_ &= ~lane_bit(warp.index());
  checks_.on_exit(warp.index());
  for (int number = 0; number < kBarriers; ++number) release_if_complete(number);
}

// Hardware counts arrivals in whole warps, which is why a count of threads must be a multiple of 32. With bar.arrive,
// a warp is counted but does not wait.
void Block::arrive(Warp& warp) {
  const BarrierArrival arrival = warp.barrier_arrival();
  if (arrival.barrier >= kBarriers || arrival.threads % kLanes != 0) {
    throw Abort(
        log_.make("bad_barrier", warp.current_place(),
                  fmt::format("barrier {} for {} threads: the number must be below {}, and the count a multiple of {}",
                              arrival.barrier, arrival.threads, kBarriers, kLanes)));
  }
  const auto number = static_cast<int>(arrival.barrier);
  Barrier& barrier = barriers_[number];
  barrier.total = {arrival.barrier, arrival.threads, arrival.mode, barrier.total.true_votes + arrival.true_votes,
                   barrier.total.arrived_threads + arrival.arrived_threads};
  ++barrier.arrivals;
  checks_.on_barrier_arrival(number, warp.index());
  if (arrival.mode == BarrierMode::kArrive) {
    warp.leave_barrier(0);
  } else {
    barrier.waiting |= lane_bit(warp.index());
  }
  release_if_complete(number);
}

void Block::release_if_complete(int number) {
  Barrier& barrier = barriers_[number];
  // Warps that have exited count towards a barrier for the whole block, and towards no other.
  const auto threads = static_cast<int>(barrier.total.threads);
  const bool whole_block = threads == 0 || threads == std::ssize(warps_) * kLanes;
  if (barrier.arrivals == 0 || barrier.arrivals < (whole_block ? std::popcount(live_) : threads / kLanes)) return;
  checks_.on_barrier_release(number, barrier.waiting);
  for_each_lane(barrier.waiting, [&](int index) { warps_[index].leave_barrier(barrier_result(barrier.total)); });
  barrier = {};
}

void Block::perform_ordered() {
  for (const int index : turns_) {
    if (warps_[index].state() == Warp::State::kOrdered) warps_[index].perform_ordered();
  }
}

void Block::raise_deadlock() const {
  std::string waits;
  for (const Barrier& barrier : barriers_) {
    if (barrier.waiting == 0) continue;
    waits +=
        fmt::format("; {} threads, among them {}, wait at barrier {} for {}", barrier.total.arrived_threads,
                    log_.describe(warps_[first_lane(barrier.waiting)].current_place()), barrier.total.barrier,
                    barrier.total.threads == 0 ? "the whole block" : fmt::format("{} threads", barrier.total.threads));
  }
  throw Abort(finding_here("deadlock", "no barrier of the block can complete" + waits));
}

Finding Block::finding_here(std::string kind, std::string detail) const {
  return log_.make(std::move(kind), std::ranges::min_element(warps_, {}, &Warp::state)->current_place(),
                   std::move(detail));
}

void Block::add_to(Fingerprint& fingerprint) const {
  for (const Warp& warp : warps_) warp.add_to(fingerprint);
  for (const Barrier& barrier : barriers_) fingerprint.add(barrier.arrivals);
  memory_.add_to(fingerprint);
}

}  // namespace quantcheck::sim
