#include "simulator/runtime/rehearsal.hpp"

#include <cstring>

namespace quantcheck::sim {
namespace {

constexpr std::uint64_t kBytesPerInstruction = 128;  // As if a kernel did the copy.

struct KnownBytes {
  Region* region;
  std::uint64_t offset;
  std::uint64_t size;
};

bool has_atomics(const Footprint& footprint) {
  return std::ranges::any_of(footprint.logs, [](const AccessLog& log) {
    return std::ranges::any_of(log.touches, [](const Touch& touch) { return touch.strength >= Strength::kBlock; });
  });
}

std::vector<KnownBytes> known_stores(const LaunchResult& result) {
  std::vector<KnownBytes> stores;
  for (const AccessLog& log : result.footprint.logs) {
    if (result.unfinished.contains(log.cluster)) continue;
    for (const Touch& touch : log.touches) {
      if (touch.kind == AccessKind::kRead) continue;
      for_each_lane(touch.lanes, [&](int lane) {
        const auto offset = static_cast<std::uint64_t>(log.offset(touch, lane));
        if (touch.region->is_known(offset, touch.size)) stores.push_back({touch.region, offset, touch.size});
      });
    }
  }
  return stores;
}

[[noreturn]] void raise_unfit(std::string_view cause) {
  abort_with(QC_SIM_UNSUPPORTED, "too_large", "the problem cannot be run in part: {}", cause);
}

}  // namespace

void Rehearsal::begin_dry_run(bool enabled) {
  *this = Rehearsal(*memory_);
  is_dry_ = enabled;
}

void Rehearsal::begin_sample(std::uint64_t blocks) {
  *this = Rehearsal(*memory_);
  sampled_blocks_ = blocks;
}

void Rehearsal::list(std::string function, const LaunchShape& shape) {
  Listed& entry = listed_.emplace_back(Listed{std::move(function), shape});
  entry.raw = {.struct_size = sizeof(qc_sim_launch),
               .function = entry.function.c_str(),
               .shared_bytes = shape.dynamic_shared_bytes};
  std::ranges::copy(shape.grid, entry.raw.grid);
  std::ranges::copy(shape.block, entry.raw.block);
}

// The budget is for the whole sample. Once it is spent, a launch still gets a look at its last block.
void Rehearsal::limit(Launch& launch) const {
  constexpr std::uint64_t kLaunchesInBudget = 4;
  constexpr std::uint64_t kLeastInstructions = 1000;
  if (!is_sample()) return;
  const bool is_spent = spent_ > launch.instruction_budget;
  launch.sampled_blocks = is_spent ? 1 : sampled_blocks_;
  launch.instruction_budget = is_spent ? kLeastInstructions : launch.instruction_budget / kLaunchesInBudget;
}

void Rehearsal::note_written(const Region& region, std::uint64_t offset, std::uint64_t bytes) {
  std::set<std::uint64_t>& pages = written_pages_[&region];
  for (std::uint64_t page = offset / kPageBytes; page * kPageBytes < offset + bytes; ++page) pages.insert(page);
}

// The blocks that were left out may have written to whatever the launch has a pointer to.
std::set<Region*> Rehearsal::reachable_regions(const KernelCall& call, const LaunchResult& result) const {
  const Footprint& footprint = result.footprint;
  std::set<Region*> regions;
  // Blocks that have not got to their stores do not show what they reach through pointers in memory.
  if (!result.unfinished.empty() || std::ranges::none_of(footprint.uses, &RegionUse::written)) regions = targets_;
  for (const std::vector<std::byte>& argument : call.arguments) {
    for (std::size_t at = 0; at + sizeof(std::uint64_t) <= argument.size(); at += sizeof(std::uint64_t)) {
      std::uint64_t address = 0;
      std::memcpy(&address, &argument[at], sizeof(address));
      Region* region = memory_->find(address);
      if (region != nullptr && !region->is_freed() && !constants_.contains(region)) regions.insert(region);
    }
  }
  for (const RegionUse& use : footprint.uses) {
    if (use.written) regions.insert(memory_->find(use.region->base));
  }
  return regions;
}

void Rehearsal::after_launch(const KernelCall& call, const LaunchResult& result) {
  if (!is_sample()) return;
  spent_ += result.statements;
  summary.whole_instructions += result.whole_statements;
  if (!result.shows_end) summary.left_work_undone = 1;
  for (const RegionUse& use : result.footprint.uses) {
    if (use.written) reach_[use.region] = std::max<std::uint64_t>(reach_[use.region], use.end);
  }

  // Blocks that meet in atomics or locks may each add their part to the same result.
  std::vector<KnownBytes> stores;
  if (result.is_whole || !has_atomics(result.footprint)) stores = known_stores(result);
  if (!result.is_whole) {
    for (Region* region : reachable_regions(call, result)) forget(*region);
  }
  for (const KnownBytes& store : stores) {
    store.region->set_known(store.offset, store.size);
    note_written(*store.region, store.offset, store.size);
  }
}

bool Rehearsal::admits(Region& target, std::uint64_t offset, std::uint64_t bytes) {
  if (!is_on()) return true;
  if (is_dry()) return false;
  if (bytes > kMostCopiedBytes) {
    leave_out(target, bytes / kBytesPerInstruction);
    return false;
  }
  target.demand(offset, bytes);
  note_written(target, offset, bytes);
  reach_[&target] = std::max(reach_[&target], offset + bytes);
  return true;
}

void Rehearsal::forget(Region& region) {
  if (region.host_visible) raise_unfit("it writes memory that the host can read");
  region.forget();
  written_pages_.erase(&region);
}

void Rehearsal::leave_out(Region& target, std::uint64_t cost) {
  forget(target);
  summary.left_work_undone = 1;
  summary.whole_instructions += static_cast<double>(cost);
}

void Rehearsal::require_host_copy(std::uint64_t bytes) const {
  if (is_on() && bytes > kMostCopiedBytes) raise_unfit(fmt::format("it copies {} bytes to or from the host", bytes));
}

void Rehearsal::require_known(const Region& source, std::uint64_t offset, std::uint64_t bytes) const {
  if (is_sample() && !source.is_known(offset, bytes)) raise_unfit("the host reads what only some blocks have written");
}

void Rehearsal::set_constant(Region& region, bool is_constant) {
  if (is_constant) {
    targets_.erase(&region);
    constants_.insert(&region);
  } else {
    constants_.erase(&region);
    targets_.insert(&region);
  }
}

void Rehearsal::for_each_result(const Region& region,
                                const std::function<void(std::uint64_t, std::uint64_t)>& visit) const {
  const auto pages = written_pages_.find(&region);
  if (pages == written_pages_.end()) return;
  for (const std::uint64_t page : pages->second) {
    std::uint64_t at = std::max<std::uint64_t>(page * kPageBytes, region.open_begin);
    const std::uint64_t end = std::min<std::uint64_t>((page + 1) * kPageBytes, region.open_end);
    const auto is_known = [&] { return region.known() == nullptr || region.known()[at] == kAllKnown; };
    while (at < end) {
      while (at < end && !is_known()) ++at;
      const std::uint64_t first = at;
      while (at < end && is_known()) ++at;
      if (at > first) visit(first, at - first);
    }
  }
}

}  // namespace quantcheck::sim
