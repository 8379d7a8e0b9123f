#include "simulator/machine/block.hpp"

#include <numeric>

namespace quantcheck::sim {
namespace {

// What bar.red gives each thread: .and, .or or .popc of the votes.
std::uint32_t barrier_result(const BarrierArrival& total) {
  if (total.mode == BarrierMode::kAll) return total.true_votes == total.arrived_threads ? 1 : 0;
  if (total.mode == BarrierMode::kAny) return total.true_votes != 0 ? 1 : 0;
  return total.true_votes;
}

}  // namespace

void Block::start() {
  barriers_ = {};
  live_ = kAllLanes >> (kMaxWarps - warps_.size());
  added_registers_ = {};
  requests_.clear();
}

// An exit may complete any barrier.
void Block::on_exit(const Warp& warp) {
  live_ &= ~lane_bit(position_of(warp.index()));
  checks_->order().on_exit(warp.index());
  for (int number = 0; number < kBarriers; ++number) release_if_complete(number);
  if (is_done()) checks_->on_block_exit(rank_);
}

// Hardware counts arrivals in whole warps, which is why a count of threads must be a multiple of 32. With bar.arrive,
// a warp is counted but does not wait.
void Block::arrive(Warp& warp) {
  const BarrierArrival arrival = warp.barrier_arrival();
  if (arrival.barrier >= kBarriers || arrival.threads % kLanes != 0) {
    throw Abort(
        log_->make("bad_barrier", warp.current_place(),
                   fmt::format("barrier {} for {} threads: the number must be below {}, and the count a multiple of {}",
                               arrival.barrier, arrival.threads, kBarriers, kLanes)));
  }
  const auto number = static_cast<int>(arrival.barrier);
  Barrier& barrier = barriers_[number];
  barrier.total = {arrival.barrier, arrival.threads, arrival.mode, barrier.total.true_votes + arrival.true_votes,
                   barrier.total.arrived_threads + arrival.arrived_threads};
  ++barrier.arrivals;
  checks_->order().on_barrier_arrival(number, warp.index());
  if (arrival.mode == BarrierMode::kArrive) {
    warp.leave_barrier(0);
  } else {
    barrier.waiting |= lane_bit(position_of(warp.index()));
  }
  release_if_complete(number);
}

void Block::release_if_complete(int number) {
  Barrier& barrier = barriers_[number];
  // Warps that have exited count towards a barrier for the whole block, and towards no other.
  const auto threads = static_cast<int>(barrier.total.threads);
  const bool whole_block = threads == 0 || threads == std::ssize(warps_) * kLanes;
  if (barrier.arrivals == 0 || barrier.arrivals < (whole_block ? std::popcount(live_) : threads / kLanes)) return;
  checks_->on_barrier_release(rank_, number, barrier.waiting);
  for_each_lane(barrier.waiting, [&](int index) { warps_[index].leave_barrier(barrier_result(barrier.total)); });
  barrier = {};
}

int Block::launched_registers() const {
  constexpr int kUnit = 8;
  return (warps_.front().program().resources.registers + kUnit - 1) / kUnit * kUnit;
}

// Only setmaxnreg.dec fills the pool: PTX does not say that an exit does.
bool Block::try_to_grant(const RegisterRequest& request) {
  int& own = added_registers_[position_of(request.place.thread / kLanes)];
  const int wanted = request.count - launched_registers();
  if (std::reduce(added_registers_.begin(), added_registers_.end()) - own + wanted > 0) return false;
  own = wanted;
  return true;
}

bool Block::set_registers(const Place& place, int count, bool increases) {
  const int present = launched_registers() + added_registers_[position_of(place.thread / kLanes)];
  if (increases ? count < present : count > present) {
    throw Abort(log_->make("register_budget", place,
                           fmt::format("setmaxnreg.{} asks for {} registers, and each thread has {}",
                                       increases ? "inc" : "dec", count, present)));
  }
  if (!try_to_grant({place, count})) {
    requests_.push_back({place, count});
    return false;
  }
  std::erase_if(requests_, [&](const RegisterRequest& request) {
    if (!try_to_grant(request)) return false;
    warps_[position_of(request.place.thread / kLanes)].wake(Warp::Wait::kRegisters);
    return true;
  });
  return true;
}

std::optional<Finding> Block::find_unmet_budget() const {
  if (requests_.empty()) return std::nullopt;
  const int pool = launched_registers() * static_cast<int>(warps_.size());
  int wanted = pool + std::reduce(added_registers_.begin(), added_registers_.end());
  for (const RegisterRequest& request : requests_)
    wanted += request.count - launched_registers() - added_registers_[position_of(request.place.thread / kLanes)];
  return log_->make("register_budget", requests_.front().place,
                    fmt::format("setmaxnreg.inc waits for ever: the block's warps want {} registers together, and it "
                                "was launched with {}, {} for each thread",
                                wanted * kLanes, pool * kLanes, launched_registers()));
}

std::string Block::describe_waits() const {
  std::string waits;
  for (const Barrier& barrier : barriers_) {
    if (barrier.waiting == 0) continue;
    waits +=
        fmt::format("; {} threads, among them {}, wait at barrier {} for {}", barrier.total.arrived_threads,
                    log_->describe(warps_[first_lane(barrier.waiting)].current_place()), barrier.total.barrier,
                    barrier.total.threads == 0 ? "the whole block" : fmt::format("{} threads", barrier.total.threads));
  }
  for (const auto& [wait, whom] : {std::pair(Warp::Wait::kWarpgroup, "the rest of its warpgroup"),
                                   std::pair(Warp::Wait::kClusterBarrier, "the rest of its cluster")}) {
    const auto sleeper =
        std::ranges::find_if(warps_, [awaited = wait](const Warp& warp) { return warp.lanes_that(awaited) != 0; });
    if (sleeper != warps_.end())
      waits += fmt::format("; {} waits for {}", log_->describe(sleeper->current_place()), whom);
  }
  return waits;
}

void Block::add_to(Fingerprint& fingerprint) const {
  for (const Barrier& barrier : barriers_) fingerprint.add(barrier.arrivals);
}

}  // namespace quantcheck::sim
