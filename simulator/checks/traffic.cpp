#include "simulator/checks/traffic.hpp"

#include <algorithm>
#include <atomic>

namespace quantcheck::sim {
namespace {

constexpr int kSectorBytes = 32;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// The different units of `unit_bytes` in which the lanes' accesses start. Alignment keeps an access within one unit, or
// makes it whole units.
std::span<const std::int64_t> distinct_units(const Access& access, LaneMask lanes, int unit_bytes,
                                             Lanes<std::int64_t>& storage) {
  std::int64_t* end = storage.data();
  for_each_lane(lanes, [&](int lane) { *end++ = access.offsets[lane] / unit_bytes; });
  std::sort(storage.data(), end);
  return {storage.data(), std::unique(storage.data(), end)};
}

}  // namespace

void count_global_read(const Access& access) {
  Lanes<std::int64_t> storage;
  const std::size_t bytes = distinct_units(access, access.lanes, access.size, storage).size() * access.size;
  const std::size_t sectors = distinct_units(access, access.lanes, kSectorBytes, storage).size();
  std::atomic_ref(access.region->bytes_read).fetch_add(bytes, std::memory_order_relaxed);
  std::atomic_ref(access.region->sectors_read).fetch_add(sectors, std::memory_order_relaxed);
}

int count_bank_conflicts(const Access& access) {
  const int lanes_at_once = kBanks * kBankBytes / std::max(access.size, kBankBytes);
  int conflicts = 0;
  for (int first = 0; first < kLanes; first += lanes_at_once) {
    const LaneMask lanes = access.lanes & ((kAllLanes >> (kLanes - lanes_at_once)) << first);
    Lanes<std::int64_t> storage;
    std::array<int, kBanks> passes{};
    for (const std::int64_t word : distinct_units(access, lanes, kBankBytes, storage)) ++passes[word % kBanks];
    conflicts += std::max(1, std::ranges::max(passes)) - 1;
  }
  return conflicts;
}

}  // namespace quantcheck::sim
