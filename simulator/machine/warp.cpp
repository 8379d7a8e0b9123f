// A path is a set of lanes at one program counter (pc). A branch splits a path, and paths that reach the same pc merge:
//
//   pc                         first         then          then
//   0   @p bra ELSE            all lanes
//   1   ...                                  lanes !p
//   2   bra END                              lanes !p: parked at 4
//   3   ELSE: ...                                          lanes p: stop at 4, and merge
//   4   END:  ...                                          all lanes
//
// Running the lowest pc first finds the meeting point without an analysis of the control flow, since compilers mostly
// put it after both arms. Alone, that rule would starve lanes that hold a lock while lower ones spin on it. Since
// Volta, GPUs promise every lane progress, so a path that has looped for long gives way to the others.
//
// A path that cannot run says what it waits for:
//
//   kOtherPaths   it gave way               until no other path is ready
//   kMembers      shfl, vote, mma, ...      until all live lanes of its member mask have come
//   kBarrier      bar.sync                  until the block releases the barrier
//   kOrder        a global atomic, ...      until the round's commit
//   kPhase        a test of an mbarrier     until its phase ends, or the round does
//   kWarpgroup, kClusterBarrier, kRegisters, kReductions: until the cluster wakes it
#include "simulator/machine/warp.hpp"

#include <algorithm>

#include "simulator/host_isa.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

// High enough that the lanes of an ordinary divergent loop still meet after it.
constexpr std::uint32_t kLoopsBeforeGivingWay = 1024;

template <class Lane>
struct GenericAddresses {
  static void run(const Lane* __restrict bases, std::uint64_t offset, std::uint64_t space_base,
                  std::uint64_t* __restrict addresses) {
    const std::uint64_t width = space_base == 0 ? ~std::uint64_t{0} : ~std::uint32_t{0};
    for (int lane = 0; lane < kLanes; ++lane) addresses[lane] = ((bases[lane] + offset) & width) + space_base;
  }
};

struct NamesAllLanes {
  static bool run(const std::uint32_t* masks) {
    LaneMask common = kAllLanes;
    for (int lane = 0; lane < kLanes; ++lane) common &= masks[lane];
    return common == kAllLanes;
  }
};

const auto kNamesAllLanes = compiled<NamesAllLanes>();
const auto kNarrowAddresses = compiled<GenericAddresses<std::uint32_t>>();
const auto kWideAddresses = compiled<GenericAddresses<std::uint64_t>>();

}  // namespace

void Warp::start(std::uint64_t cluster) {
  const LaunchShape& shape = launch_->shape;
  const auto position = static_cast<std::uint32_t>(index_ % launch_->warps_per_block());
  const std::uint64_t first_thread = std::uint64_t{kLanes} * position;
  const auto count = static_cast<int>(std::min<std::uint64_t>(kLanes, volume(shape.block) - first_thread));
  reset_registers(program(), kAllLanes >> (kLanes - count), launch_->is_replay() || launch_->sampled_blocks != 0);
  if (rank_ != 0) move_shared_addresses(program(), static_cast<std::uint32_t>(rank_) << kRankShift);
  ThreadIdentity identity{&shape,   &card(), shape.block_at(cluster, rank_),   unflatten(first_thread, shape.block),
                          position, 0,       static_cast<std::uint32_t>(rank_)};
  for (; identity.lane < static_cast<std::uint32_t>(count); ++identity.lane) {
    for (const SpecialSlot& slot : program().specials)
      registers().at<std::uint32_t>(slot.offset)[identity.lane] = slot.value(identity);
    for (int axis = 0; axis < 3 && ++identity.thread[axis] == shape.block[axis]; ++axis) identity.thread[axis] = 0;
  }
  paths_.assign({{0, live_lanes()}});
  copies_.reset();
  program().coverage.reach(0);
  state_ = State::kReady;
}

void Warp::require_defined(const Instruction& instruction, LaneMask lanes, int source, std::string_view use) {
  if (!has_twin()) return;
  const bool wide = instruction.is_wide(instruction.result_count + source);
  if (const LaneMask undefined = undefined_lanes(instruction.source(source), wide) & lanes)
    checks_->on_undefined_use(place(instruction, undefined), use);
}

// An address for .shared::cta may lack its rank, as when a kernel keeps only its low bits.
void Warp::keep_to_own_block(Request& request) const {
  for_each_lane(request.lanes, [&](int lane) {
    std::uint64_t& address = request.addresses[lane];
    const int rank = rank_of_shared(address);
    if (rank == 0) address = with_rank(address, rank_);
    if (rank == 0 || rank == rank_ || rank >= launch_->blocks_per_cluster()) return;
    throw Abort(log_->make("bad_address_space", {index_ * kLanes + lane, request.statement},
                           "the address is in another block's shared memory, which needs .shared::cluster", address));
  });
}

Request Warp::request(const Instruction& instruction, LaneMask lanes, int size, int source, Space space,
                      std::uint64_t offset) {
  const std::uint32_t base = instruction.source(source);
  const bool wide = instruction.is_wide(instruction.result_count + source);
  require_defined(instruction, lanes, source, "is used as an address");
  Request result;  // Not cleared: every member is set below.
  result.space = space;
  result.strength = instruction.strength;
  result.counted = launch_->counts_traffic;
  result.size = size;
  result.warp = index_;
  result.lanes = lanes;
  result.statement = instruction.statement;
  if (wide) {
    kWideAddresses(registers().at<std::uint64_t>(base), offset, generic_base(space), result.addresses.data());
  } else {
    kNarrowAddresses(registers().at<std::uint32_t>(base), offset, generic_base(space), result.addresses.data());
  }
  if (space == Space::kShared && launch_->shape.cluster) keep_to_own_block(result);
  return result;
}

LaneMask Warp::lanes_that(Wait wait) const {
  LaneMask lanes = 0;
  for (const Path& path : paths_) lanes |= path.wait == wait ? path.lanes : 0;
  return lanes;
}

// Puts a path back among the others, merged with any that waits at the same place for the same thing.
void Warp::park(const Path& path) {
  if (path.lanes == 0) return;
  const auto same =
      std::ranges::find_if(paths_, [&](const Path& other) { return other.pc == path.pc && other.wait == path.wait; });
  if (same == paths_.end()) return paths_.push_back(path);
  same->lanes |= path.lanes;
  same->loops = std::max(same->loops, path.loops);
}

// Makes all paths with this wait ready, `advance` instructions further on.
void Warp::resume(Wait wait, std::uint32_t advance) {
  for (auto found = paths_.begin(); (found = std::ranges::find(paths_, wait, &Path::wait)) != paths_.end();) {
    const Path path{found->pc + advance, found->lanes, Wait::kNothing, found->loops};
    paths_.erase(found);
    park(path);
  }
}

void Warp::wake(Wait sleep) {
  if (lanes_that(sleep) == 0) return;
  resume(sleep, 0);
  if (state_ == State::kAsleep) state_ = State::kReady;
}

// Removes and returns the ready path with the lowest pc.
std::optional<Warp::Path> Warp::take_next_path() {
  if (lanes_that(Wait::kNothing) == 0) resume(Wait::kOtherPaths, 0);
  const auto next =
      std::ranges::min_element(paths_, {}, [](const Path& path) { return std::pair(path.wait, path.pc); });
  if (next == paths_.end() || next->wait != Wait::kNothing) return std::nullopt;
  const Path path = *next;
  paths_.erase(next);
  return path;
}

std::uint64_t Warp::run(std::uint64_t slice) {
  std::uint64_t count = 0;
  while (state_ == State::kReady && count < slice) {
    if (const std::optional<Path> path = take_next_path()) {
      count += run_path(*path, slice - count);
    } else if (paths_.empty()) {
      state_ = State::kDone;
    } else if (std::ranges::max(paths_, {}, &Path::wait).wait >= Wait::kPhase) {
      state_ = State::kAsleep;
    } else {
      state_ = lanes_that(Wait::kBarrier) == live_lanes() ? State::kAtBarrier : State::kStuck;
    }
  }
  if (state_ == State::kYielded) state_ = State::kReady;

  return count;
}

LaneMask Warp::guarded_lanes(const Instruction& instruction, LaneMask lanes) {
  if (const LaneMask undefined = has_twin() ? undefined_lanes(instruction.guard, false) & lanes : 0) {
    checks_->on_undefined_use(place(instruction, undefined), "decides a branch");
  }
  const LaneMask holds = true_lanes(instruction.guard);
  return lanes & (instruction.guard_negated ? ~holds : holds);
}

// The interpreter's inner loop. It runs until the path reaches the next ready one, must split or wait, or loops back
// with its turn over. Returns the number of statements.
std::uint64_t Warp::run_path(Path path, std::uint64_t slice) {
  const Instruction* const code = program().code.data();
  const Instruction* meeting = code + program().code.size();
  for (const Path& other : paths_) {
    if (other.wait == Wait::kNothing) meeting = std::min(meeting, code + other.pc);
  }
  const RegisterFile file = registers();
  const LaneMask lanes = path.lanes;
  // Most instructions only compute, on all live lanes and with no uninitialised value to follow. They need no mask.
  bool plain = lanes == live_lanes() && !has_twin();
  std::uint64_t count = 0;

  const Instruction* at = code + path.pc;
  while (at < meeting) {
    count += at->weight;
    const bool guarded = at->guard != Instruction::kUnguarded;
    if (plain && !guarded && at->step == Step::kCompute) [[likely]] {
      at->compute(*at, file, lanes);
      ++at;
      continue;
    }
    const LaneMask active = guarded ? guarded_lanes(*at, lanes) : lanes;
    if (at->step == Step::kBranch && active != 0) program().coverage.reach(at->immediate);
    if (at->ends_basic_block() && active != lanes) program().coverage.reach(at - code + 1);
    if (active == 0) {
      ++at;
    } else if (at->step == Step::kCompute || at->step == Step::kEffect ||
               (at->meets_lanes() && active == live_lanes())) {
      perform_together(*at++, active);
      plain = plain && !has_twin();
    } else if (at->step == Step::kBranch && active == lanes &&
               (code + at->immediate > at || (paths_.empty() && count < slice))) {
      // All lanes jump: forwards, or back while no other path or warp is owed a turn.
      at = code + at->immediate;
    } else {
      path.pc = at - code;
      leave_path(path, active);
      return count;
    }
  }
  path.pc = at - code;
  park(path);
  return count;
}

// The active lanes do what the path's instruction says, and the others pass it by.
void Warp::leave_path(Path path, LaneMask active) {
  const Instruction& instruction = instruction_at(path);
  park({path.pc + 1, path.lanes & ~active, Wait::kNothing, path.loops});
  path.lanes = active;
  switch (instruction.step) {
    case Step::kBranch:
      if (instruction.immediate <= path.pc && !paths_.empty() && ++path.loops == kLoopsBeforeGivingWay)
        path = {path.pc, active, Wait::kOtherPaths};
      path.pc = instruction.immediate;
      return park(path);
    case Step::kOrdered:
    case Step::kDependency:
      path.wait = Wait::kOrder;
      state_ = State::kOrdered;
      return park(path);
    case Step::kBarrier:
      return park({path.pc, active, Wait::kBarrier});
    case Step::kWaiting:
      instruction.effect(instruction, *this, active);
      return park({path.pc + 1, active, std::exchange(sleep_, Wait::kNothing), path.loops});
    case Step::kYield:
      state_ = State::kYielded;
      return park({path.pc + 1, active, Wait::kNothing, path.loops});
    case Step::kExit:
      retire(active);
      checks_->on_lanes_exit(index_, active);
      return release_members();
    default:
      path.wait = Wait::kMembers;
      park(path);
      return release_members();
  }
}

void Warp::perform_together(const Instruction& instruction, LaneMask lanes) {
  if (instruction.meets_lanes()) {
    const std::uint32_t* masks = registers().at<std::uint32_t>(instruction.last_source());
    if (lanes != kAllLanes || !kNamesAllLanes(masks)) return meet_in_part(instruction, lanes, masks);
  }
  if (instruction.compute != nullptr) {
    compute(instruction, lanes);
  } else {
    instruction.effect(instruction, *this, lanes);
  }
}

// A collective that only some lanes take part in. A shuffle from a lane outside it gives an undefined value, which is
// followed like an uninitialised one.
void Warp::meet_in_part(const Instruction& instruction, LaneMask lanes, const std::uint32_t* masks) {
  checks_->on_collective(index_, instruction.statement, lanes, masks);
  if (instruction.compute == nullptr) return instruction.effect(instruction, *this, lanes);
  Lanes<LaneMask> members;  // The result may replace the masks.
  std::copy_n(masks, kLanes, members.begin());
  compute(instruction, lanes);
  if (instruction.result_count <= kShuffleSourceResult) return;
  const int* sources = registers().at<int>(instruction.result(kShuffleSourceResult));
  const LaneMask undefined =
      lanes & lanes_where([&](int lane) { return !has_lane(members[lane] & lanes, sources[lane] & (kLanes - 1)); });
  if (undefined == 0 || launch_->is_replay()) return;
  start_twin();
  make_undefined(instruction, undefined, ~std::uint32_t{0});
  checks_->on_absent_shuffle_source(place(instruction, undefined), sources[first_lane(undefined)]);
}

// Performs each collective whose members have all come, or exited. Lanes at different __syncwarp()s count as having
// met.
void Warp::release_members() {
  LaneMask at_warp_sync = 0;
  for (const Path& path : paths_) {
    if (path.wait == Wait::kMembers && instruction_at(path).step == Step::kWarpSync) at_warp_sync |= path.lanes;
  }
  // By index, because parking may move the paths.
  for (std::size_t i = 0; i < paths_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    const Path path = paths_[i];
    if (path.wait != Wait::kMembers) continue;
    const Instruction& instruction = instruction_at(path);
    const LaneMask absent = live_lanes() & ~(instruction.step == Step::kWarpSync ? at_warp_sync : path.lanes);
    const std::uint32_t* members = registers().at<std::uint32_t>(instruction.last_source());
    const LaneMask complete = path.lanes & lanes_where([&](int lane) { return (members[lane] & absent) == 0; });
    if (complete == 0) continue;
    perform_together(instruction, complete);
    paths_[i].lanes &= ~complete;
    park({path.pc + 1, complete, Wait::kNothing, path.loops});
  }
  std::erase_if(paths_, [](const Path& path) { return path.lanes == 0; });
}

void Warp::perform_ordered() {
  const Path& path = *std::ranges::find(paths_, Wait::kOrder, &Path::wait);
  if (instruction_at(path).step == Step::kDependency && !launch_->dependency_met) return;
  perform_together(instruction_at(path), path.lanes);
  resume(Wait::kOrder, 1);
  state_ = State::kReady;
}

BarrierArrival Warp::barrier_arrival() {
  const auto source = [&](const Path& path, int i) {
    return registers().at<std::uint32_t>(instruction_at(path).source(i))[first_lane(path.lanes)];
  };
  const Path& first = paths_.front();
  BarrierArrival arrival{source(first, 0), source(first, 1), static_cast<BarrierMode>(instruction_at(first).immediate),
                         0, std::popcount(live_lanes())};
  for (const Path& path : paths_) {
    if (source(path, 0) != arrival.barrier) raise_stuck();
    if (arrival.barrier < kBarriers && arrival.mode != BarrierMode::kArrive) {
      checks_->on_barrier_wait(static_cast<int>(arrival.barrier), place(instruction_at(path), path.lanes),
                               instruction_at(path).aligned, arrival.threads == 0);
    }
    const std::uint32_t vote = instruction_at(path).source(2);
    if (const LaneMask undefined = undefined_lanes(vote, false) & path.lanes)
      checks_->on_undefined_use(place(instruction_at(path), undefined), "is a barrier's vote");
    arrival.true_votes += std::popcount(true_lanes(vote) & path.lanes);
  }
  return arrival;
}

void Warp::leave_barrier(std::uint32_t result) {
  for (const Path& path : paths_) {
    const Instruction& instruction = instruction_at(path);
    write_results(instruction, path.lanes, [&](RegisterFile file, bool) {
      std::fill_n(file.at<std::uint32_t>(instruction.result()), kLanes, result);
    });
  }
  resume(Wait::kBarrier, 1);
  state_ = State::kReady;
}

Place Warp::current_place() const {
  const Path& path = *std::ranges::min_element(
      paths_, {}, [](const Path& other) { return other.wait == Wait::kBarrier || other.wait == Wait::kMembers; });
  // A path that sleeps is already past its instruction.
  return place(program().code[path.wait >= Wait::kPhase ? path.pc - 1 : path.pc], path.lanes);
}

void Warp::raise_stuck() {
  const Path& one = paths_.front();
  const Path& other = paths_.back();
  Finding finding = log_->make(
      "deadlock", place(instruction_at(one), one.lanes),
      fmt::format("lanes {:#010x} wait here, and lanes {:#010x} of the same warp, with {}, wait for them elsewhere",
                  one.lanes, other.lanes, log_->describe(place(instruction_at(other), other.lanes))));
  const auto spelling = [&](const Path& path) {
    return program().function->statements[instruction_at(path).statement].spelling();
  };
  // PTX lets these two meet, but their operands would have to be gathered from both.
  if (instruction_at(one).step == Step::kCollective && spelling(one) == spelling(other)) {
    finding.severity = QC_SIM_UNSUPPORTED;
    finding.kind = "unsupported";
    finding.detail = fmt::format("the simulator lacks a '{}' whose lanes are at different statements", spelling(one));
  }
  throw Abort(finding);
}

void Warp::add_to(Fingerprint& fingerprint) const {
  fingerprint.add(values().data(), values().size() * sizeof(values()[0]));
  for (const Path& path : paths_) {
    for (const std::uint32_t part : {path.pc, path.lanes, static_cast<std::uint32_t>(path.wait), path.loops})
      fingerprint.add(part);
  }
}

}  // namespace quantcheck::sim
