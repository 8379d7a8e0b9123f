#include "simulator/machine/cluster_memory.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

#include "simulator/checks/traffic.hpp"
#include "simulator/host_isa.hpp"
#include "simulator/machine/shuffler.hpp"

namespace quantcheck::sim {
namespace {

struct FindOffsets {
  // Whole warps mostly ask for one place or one run, whose ends need no search. AVX2 has no 64-bit minimum.
  static bool find_regular(const Request& request, Access& access, std::uint64_t base, std::uint64_t first) {
    const std::uint64_t step = request.addresses[1] - request.addresses[0];
    if (access.lanes != kAllLanes || (step != 0 && step != static_cast<std::uint64_t>(access.size))) return false;
    std::uint64_t gaps = 0;
    const int shift = std::countr_zero(static_cast<unsigned>(access.size));
    const std::uint64_t moves = step == 0 ? 0 : ~std::uint64_t{0};
#pragma omp simd reduction(| : gaps)
    for (std::uint64_t lane = 0; lane < kLanes; ++lane) {
      const std::uint64_t expected = first + ((lane << shift) & moves);
      access.offsets[lane] = static_cast<std::int64_t>(expected);
      gaps |= (request.addresses[lane] - base) ^ expected;
    }
    access.lowest = static_cast<std::int64_t>(first);
    access.highest = static_cast<std::int64_t>(first + (kLanes - 1) * step);
    access.offset_bits = first;
    access.contiguous = step != 0 && access.region != nullptr && access.region->thread_stride == 0;
    return gaps == 0 && access.lowest <= access.highest;
  }

  static void run(const Request& request, Access& access) {
    const std::uint64_t base = access.region == nullptr ? 0 : access.region->base;
    const std::uint64_t first = request.addresses[first_lane(access.lanes)] - base;
    if (find_regular(request, access, base, first)) return;
    const std::uint64_t lanes = access.lanes;
    const int shift = std::countr_zero(static_cast<unsigned>(access.size));
    auto lowest = static_cast<std::int64_t>(first);
    std::int64_t highest = lowest;
    std::uint64_t bits = 0;
    std::uint64_t gaps = 0;
    for (std::uint64_t lane = 0; lane < kLanes; ++lane) {
      const std::uint64_t own = request.addresses[lane] - base;
      const std::uint64_t offset = ((lanes >> lane) & 1) != 0 ? own : first;
      access.offsets[lane] = static_cast<std::int64_t>(offset);
      lowest = std::min(lowest, static_cast<std::int64_t>(offset));
      highest = std::max(highest, static_cast<std::int64_t>(offset));
      bits |= offset;
      gaps |= offset - first - (lane << shift);
    }
    access.lowest = lowest;
    access.highest = highest;
    access.offset_bits = bits;
    access.contiguous = gaps == 0 && access.region != nullptr && access.region->thread_stride == 0;
  }
};

// Of a lane's bytes in its region's storage.
std::uint64_t position_of(const Access& access, int lane) {
  return access.offsets[lane] + (access.warp * kLanes + lane) * access.region->thread_stride;
}

// Calls use<size>(), so that copies of that size become single moves.
template <class Use>
void with_access_size(int size, Use use) {
  switch (size) {
    case 1:
      return use.template operator()<1>();
    case 2:
      return use.template operator()<2>();
    case 4:
      return use.template operator()<4>();
    case 8:
      return use.template operator()<8>();
    default:
      return use.template operator()<kMaxAccessBytes>();
  }
}

struct Gather {
  static void run(const Access& access, const std::byte* __restrict from, std::byte* __restrict to) {
    with_access_size(access.size, [&]<std::size_t kSize>() {
      if (access.contiguous) {
        std::memcpy(to, from + access.lowest, kLanes * kSize);
      } else if (access.lanes != kAllLanes || access.region->thread_stride != 0) {
        for_each_lane(access.lanes,
                      [&](int lane) { std::memcpy(to + lane * kSize, from + position_of(access, lane), kSize); });
      } else if (access.is_uniform()) {
        std::array<std::byte, kSize> value;
        std::memcpy(value.data(), from + access.lowest, kSize);
#pragma GCC unroll 32
        for (int lane = 0; lane < kLanes; ++lane) std::memcpy(to + lane * kSize, value.data(), kSize);
      } else {
        for (int lane = 0; lane < kLanes; ++lane) std::memcpy(to + lane * kSize, from + access.offsets[lane], kSize);
      }
    });
  }
};

// The lanes in which any bit is unknown.
struct FindUnknown {
  static LaneMask run(const std::byte* known, int size) {
    LaneMask unknown = 0;
    with_access_size(size, [&]<std::size_t kSize>() {
      std::uint8_t common = 0xff;
      for (std::size_t i = 0; i < kLanes * kSize; ++i) common &= static_cast<std::uint8_t>(known[i]);
      if (std::byte{common} == kAllKnown) return;
      unknown = lanes_where(
          [&](int lane) { return std::count(known + lane * kSize, known + (lane + 1) * kSize, kAllKnown) != kSize; });
    });
    return unknown;
  }
};

const auto kFindOffsets = compiled<FindOffsets>();
const auto kGather = compiled<Gather>();
const auto kFindUnknown = compiled<FindUnknown>();

// Each demand takes a lock, and most lanes share a page. An aligned access lies within one.
void demand_pages(const Access& access) {
  std::optional<std::uint64_t> latest_page;
  for_each_lane(access.lanes, [&](int lane) {
    const std::uint64_t page = access.offsets[lane] / kPageBytes;
    if (std::exchange(latest_page, page) != page) access.region->demand(access.offsets[lane], access.size);
  });
}

// One for each thread, by its number in the cluster.
std::uint64_t local_copies(const Launch& launch) {
  return std::uint64_t{kLanes} * (launch.warps_per_cluster() - launch.warps_per_block()) + volume(launch.shape.block);
}

// Gives the mask of a payload's known bits, or null if all are.
const std::byte* find_known_bits(const Payload& payload, int size, Payload::Bytes& known) {
  if (!payload.has_twin) return nullptr;
  std::transform(payload.data.data(), payload.data.data() + std::ptrdiff_t{kLanes} * size, payload.twin.data(),
                 known.data(), twin_or_known);
  return known.data();
}

Region* find_variable(std::vector<Region>& variables, std::uint64_t offset) {
  const std::uint64_t index = window_index(offset, kVariableShift);
  return index < variables.size() ? &variables[index] : nullptr;
}

}  // namespace

ClusterMemory::ClusterMemory(Launch& launch, ClusterChecks& checks) : launch_(&launch), checks_(&checks) {
  // A region starts at a multiple of this, so that offsets into it show alignment and banks.
  constexpr std::uint64_t kBankRowBytes = 128;
  for (int rank = 0; rank < launch.blocks_per_cluster(); ++rank) {
    for (const SharedSlot& slot : launch.program->shared) {
      const std::uint64_t lead = slot.address % kBankRowBytes;
      const std::uint64_t bytes = slot.variable == nullptr ? launch.shape.dynamic_shared_bytes : slot.variable->size;
      const std::uint64_t start = kSharedBase + (static_cast<std::uint64_t>(rank) << kRankShift) + slot.address - lead;
      Region& region = shared_.emplace_back(slot.name, Space::kShared, start, lead + bytes);
      region.open_begin = static_cast<std::int64_t>(lead);
      region.number = shared_.size() - 1;
      shared_reach_.push_back(launch.is_replay() ? region.open_end : 0);
    }
  }
  for (const VariableSlot& slot : launch.program->local) {
    local_.emplace_back(slot.name, Space::kLocal, kLocalBase + window_address(local_.size(), kVariableShift), slot.size,
                        local_copies(launch));
  }
}

void ClusterMemory::start(WriteBuffer& writes) {
  writes_ = &writes;
  for (Region& region : shared_) clear(region, std::exchange(shared_reach_[region.number], 0));
  for (Region& region : local_) clear(region, region.size * local_copies(*launch_));
}

void ClusterMemory::clear(Region& region, std::uint64_t bytes) const {
  std::fill_n(region.data(), bytes, std::byte{});
  std::fill_n(region.known(), bytes, launch_->is_replay() ? kAllKnown : std::byte{});
}

// An address belongs to the nearest variable that it can mean.
Region* ClusterMemory::find_shared(std::uint64_t address, SharedSet meant) {
  const std::size_t slots = launch_->program->shared.size();
  const std::size_t first = rank_of_shared(address) * slots;
  Region* nearest = nullptr;
  for (std::size_t slot = 0; slot < slots; ++slot) {
    Region& region = shared_[first < shared_.size() ? first + slot : slot];
    if (meant != 0 && (meant & set_of_slot(slot)) == 0) continue;
    if (nearest != nullptr && address < std::midpoint(nearest->base + nearest->size, region.base)) break;
    nearest = &region;
  }
  return nearest;
}

const std::byte* ClusterMemory::known_bits(const Region& region) const {
  return launch_->is_replay() && region.space == Space::kGlobal ? nullptr : region.known();
}

// The other guess flips all bits, or with an odd seed some of them: two flipped values could cancel in an exclusive or.
std::byte ClusterMemory::doubt(std::uint64_t address) const {
  if (launch_->seed % 2 == 0) return {};
  const auto known = static_cast<std::byte>(Shuffler(launch_->seed, address).next());
  return known == kAllKnown ? std::byte{} : known;
}

void ClusterMemory::doubt_shared(const Access& access, LaneMask lanes) const {
  for_each_lane(lanes, [&](int lane) {
    for (int i = 0; i < access.size; ++i)
      access.region->known()[access.offsets[lane] + i] = doubt(access.address(lane) + i);
  });
}

Region* ClusterMemory::find(const Request& request, int lane) {
  const std::uint64_t address = request.addresses[lane];
  if (request.space != Space::kGlobal && request.space != Space::kConstant) {
    const std::uint64_t base = base_of_space(address);
    if (base == kSharedBase) return find_shared(address, launch_->program->meant_shared[request.statement]);
    if (base == kLocalBase) return find_variable(local_, address - base);
    if (base == kParameterBase) return find_variable(launch_->parameters, address - base);
  }
  return launch_->memory->find(address);
}

void ClusterMemory::count(const Access& access) const {
  if (access.region->space == Space::kShared) launch_->bank_conflicts += count_bank_conflicts(access);
  if (access.region->space == Space::kGlobal && access.kind == AccessKind::kRead) count_global_read(access);
}

template <class Use>
void ClusterMemory::locate(const Request& request, AccessKind kind, const Use& use) {
  Access access;  // Clearing the offsets would cost as much as computing them.
  access.kind = kind;
  access.strength = request.strength;
  access.size = request.size;
  access.warp = request.warp;
  access.statement = request.statement;
  access.issued = request.issued;
  access.phase = request.phase;
  access.fenced_setup = request.fenced_setup;
  for (LaneMask left = request.lanes; left != 0; left &= ~access.lanes) {
    access.lanes = left;
    access.region = find(request, first_lane(left));
    kFindOffsets(request, access);
    if (!access.is_in_bounds()) {
      // Either a fault, or lanes that point to different regions.
      access.lanes &= lanes_where([&](int lane) { return find(request, lane) == access.region; });
      kFindOffsets(request, access);
    }
    use(access);
  }
}

template <class Use>
void ClusterMemory::for_each_region(const Request& request, AccessKind kind, const Use& use) {
  locate(request, kind, [&](const Access& access) {
    const LaneMask doubtful = checks_->on_access(access);
    Region& region = *access.region;
    if (region.space == Space::kShared)
      shared_reach_[region.number] = std::max(shared_reach_[region.number], access.highest + access.size);
    if (region.is_filled_on_demand()) demand_pages(access);
    if (request.counted) count(access);
    use(access, doubtful);
  });
}

// Kernels walk down columns, in strides that are too long for the host's own prefetcher.
void ClusterMemory::prefetch_next(const Access& access) {
  ReadWalk& walk = walks_[access.statement % walks_.size()];
  const std::int64_t latest_stride = access.lowest - std::exchange(walk.offset, access.lowest);
  if (latest_stride != walk.stride) walk.other_stride = std::exchange(walk.stride, latest_stride);
  const int bytes = kLanes * access.size;
  for (const std::int64_t stride : {walk.stride, walk.other_stride}) {
    const std::int64_t next = access.lowest + stride;
    if (next < 0 || next + bytes > access.region->open_end) continue;
    for (int at = 0; at < bytes; at += static_cast<int>(kLineBytes))
      __builtin_prefetch(access.region->data() + next + at);
    __builtin_prefetch(access.region->data() + next + bytes - 1);
  }
}

// While has_twin is set here, `twin` holds the mask of known bits.
void ClusterMemory::read(const Access& access, LaneMask doubtful, Payload& payload) {
  const Region& region = *access.region;
  if (access.contiguous && region.space == Space::kGlobal) prefetch_next(access);
  payload.uniform = access.lanes == kAllLanes && access.is_uniform() && region.thread_stride == 0;
  kGather(access, region.data(), payload.data.data());
  const bool overlaid = region.space == Space::kGlobal && writes_->may_hold(region);
  const std::byte* known = known_bits(region);
  if (!overlaid && doubtful == 0) {
    if (known == nullptr) return;
    if (region.thread_stride == 0 && access.is_uniform() && region.is_known(access.lowest, access.size)) return;
  }

  const bool complete = access.lanes == kAllLanes && known != nullptr;
  if (!payload.has_twin && !complete) std::fill_n(payload.twin.data(), kLanes * access.size, kAllKnown);
  if (known != nullptr) kGather(access, known, payload.twin.data());
  for_each_lane(overlaid ? access.lanes : 0, [&](int lane) {
    const int at = lane * access.size;
    writes_->overlay(region, access.offsets[lane], std::span(&payload.data[at], access.size), &payload.twin[at]);
  });
  for_each_lane(doubtful, [&](int lane) {
    for (int i = 0; i < access.size; ++i) payload.twin[lane * access.size + i] = doubt(access.address(lane) + i);
    payload.uniform = false;
  });
  const LaneMask unknown = kFindUnknown(payload.twin.data(), access.size) & access.lanes;
  if (unknown == 0) return;
  payload.has_twin = true;
  checks_->on_undefined_read(access, first_lane(unknown));
}

void ClusterMemory::load(const Request& request, Payload& payload) {
  const int bytes = kLanes * request.size;
  payload.has_twin = payload.uniform = false;
  if (request.lanes != kAllLanes) std::fill_n(payload.data.data(), bytes, std::byte{});
  for_each_region(request, AccessKind::kRead,
                  [&](const Access& access, LaneMask doubtful) { read(access, doubtful, payload); });
  if (payload.has_twin)
    std::transform(payload.data.data(), payload.data.data() + bytes, payload.twin.data(), payload.twin.data(),
                   twin_or_known);
}

void ClusterMemory::write_global(const Access& access, LaneMask lanes, const std::byte* data, const std::byte* known) {
  const LaneMask unknown = known == nullptr ? 0 : kFindUnknown(known, access.size) & lanes;
  const Origin origin = unknown == 0 ? nullptr : checks_->on_undefined_global_write(access, first_lane(unknown));
  const auto write_lanes = [&](int first, int count) {
    const int at = first * access.size;
    writes_->write(*access.region, access.offsets[first],
                   std::span(data + at, static_cast<std::size_t>(count) * access.size),
                   unknown == 0 ? nullptr : known + at, origin);
  };
  if (access.contiguous && lanes == kAllLanes) return write_lanes(0, kLanes);
  for_each_lane(lanes, [&](int lane) { write_lanes(lane, 1); });
}

LaneMask ClusterMemory::write(const Access& access, LaneMask lanes, const std::byte* data, const std::byte* known) {
  const Region& region = *access.region;
  if (region.space == Space::kGlobal) {
    write_global(access, lanes, data, known);
    return 0;
  }
  LaneMask unchanged = 0;
  with_access_size(access.size, [&]<std::size_t kSize>() {
    for_each_lane(lanes, [&](int lane) {
      const std::uint64_t position = position_of(access, lane);
      if (std::memcmp(region.data() + position, data + lane * kSize, kSize) == 0) unchanged |= lane_bit(lane);
      std::memcpy(region.data() + position, data + lane * kSize, kSize);
      if (known == nullptr) {
        std::fill_n(region.known() + position, kSize, kAllKnown);
      } else {
        std::memcpy(region.known() + position, known + lane * kSize, kSize);
      }
    });
  });
  return unchanged;
}

void ClusterMemory::reserve(const Request& request) {
  for_each_region(request, AccessKind::kWrite, [&](const Access& access, LaneMask) {
    // The copy's arrival would wipe out any doubt that is cast on these bytes now.
    if (checks_->on_shared_write(access, 0, CopyStage::kIssued) != 0) throw UnknownValueUsed();
  });
}

void ClusterMemory::store(const Request& request, const Payload& payload, CopyStage stage) {
  Payload::Bytes storage;
  const std::byte* known = find_known_bits(payload, request.size, storage);
  for_each_region(request, AccessKind::kWrite, [&](const Access& access, LaneMask) {
    const LaneMask unchanged = write(access, access.lanes, payload.data.data(), known);
    if (access.region->space == Space::kShared)
      doubt_shared(access, checks_->on_shared_write(access, unchanged, stage));
    if (access.region->space == Space::kGlobal) checks_->on_global_store(access, payload.data.data());
  });
}

void ClusterMemory::announce(const Request& request, const Payload& payload, bool reduces) {
  for_each_region(request, reduces ? AccessKind::kUpdate : AccessKind::kWrite, [&](const Access& access, LaneMask) {
    if (access.region->space == Space::kShared) {
      if (checks_->on_shared_write(access, 0, CopyStage::kNone) != 0) throw UnknownValueUsed();
    } else if (!reduces) {
      checks_->on_global_store(access, payload.data.data());
    }
  });
}

void ClusterMemory::read_current(const Access& access, int lane, std::byte* data, std::byte* known) const {
  const Region& region = *access.region;
  std::memcpy(data, region.data() + position_of(access, lane), access.size);
  std::fill_n(known, access.size, kAllKnown);
  if (known_bits(region) != nullptr) std::memcpy(known, region.known() + position_of(access, lane), access.size);
  writes_->overlay(region, access.offsets[lane], std::span(data, access.size), known);
}

// Replaces the values by their results. An element with any unknown bit makes its whole result unknown.
void ClusterMemory::reduce(const Access& access, const Reduction& reduction, std::byte* data, std::byte* known) const {
  const int bytes = reduction.type.bytes();
  for_each_lane(access.lanes, [&](int lane) {
    std::array<std::byte, kMaxAccessBytes> old;
    std::array<std::byte, kMaxAccessBytes> old_known;
    read_current(access, lane, old.data(), old_known.data());
    if (std::count(old_known.data(), old_known.data() + access.size, kAllKnown) != access.size)
      checks_->on_undefined_read(access, lane);
    for (int at = 0; at < access.size; at += bytes) {
      const int own = lane * access.size + at;
      std::uint64_t before = 0;
      std::uint64_t value = 0;
      std::memcpy(&before, &old[at], bytes);
      std::memcpy(&value, data + own, bytes);
      value = reduction.apply(before, value);
      std::memcpy(data + own, &value, bytes);
      std::byte common = kAllKnown;
      for (int i = 0; i < bytes; ++i) common &= old_known[at + i] & known[own + i];
      std::fill_n(known + own, bytes, common == kAllKnown ? kAllKnown : std::byte{});
    }
  });
}

void ClusterMemory::land(const Request& request, const Payload& payload, const std::optional<Reduction>& reduction) {
  Payload::Bytes storage;
  const std::byte* known = find_known_bits(payload, request.size, storage);
  locate(request, AccessKind::kWrite, [&](const Access& access) {
    if (!reduction) {
      write(access, access.lanes, payload.data.data(), known);
      return;
    }
    Payload::Bytes results = payload.data;
    if (known == nullptr) storage.fill(kAllKnown);
    reduce(access, *reduction, results.data(), storage.data());
    write(access, access.lanes, results.data(), storage.data());
  });
}

void ClusterMemory::update(const Request& request, const Update& change) {
  Payload::Bytes data{};
  Payload::Bytes known{};
  for_each_region(request, AccessKind::kUpdate, [&](const Access& access, LaneMask) {
    const Region& region = *access.region;
    if (region.space == Space::kShared) doubt_shared(access, checks_->on_shared_write(access, 0, CopyStage::kNone));
    for_each_lane(access.lanes, [&](int lane) {
      std::uint64_t value = 0;
      std::uint64_t mask = ~std::uint64_t{0};
      read_current(access, lane, reinterpret_cast<std::byte*>(&value), reinterpret_cast<std::byte*>(&mask));
      if (~mask != 0) checks_->on_undefined_read(access, lane);

      const Guesses next = change(lane, region.space, {value, value ^ ~mask});
      mask = ~(next.value ^ next.twin);
      const int at = lane * access.size;
      std::memcpy(&data[at], &next.value, access.size);
      std::memcpy(&known[at], &mask, access.size);
      write(access, lane_bit(lane), data.data(), ~mask == 0 ? nullptr : known.data());
    });
  });
}

void ClusterMemory::add_to(Fingerprint& fingerprint) const {
  for (const Region& region : shared_) fingerprint.add(region.data(), shared_reach_[region.number]);
  for (const Region& region : local_) fingerprint.add(region.data(), region.size * local_copies(*launch_));
}

}  // namespace quantcheck::sim
