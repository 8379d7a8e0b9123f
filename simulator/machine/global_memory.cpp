#include "simulator/machine/global_memory.hpp"

#include <new>

namespace quantcheck::sim {

Region& GlobalMemory::allocate(std::uint64_t bytes, std::string name, Space space) {
  constexpr std::uint64_t kMaxAllocations = ((kSharedBase - kGlobalBase) >> kAllocationShift) - 2;
  if (bytes > kCapacity - used_bytes_ || regions_.size() == kMaxAllocations) throw std::bad_alloc();
  const bool numbered = name.empty();
  if (numbered) name = fmt::format("allocation {}", regions_.size() + 1);
  Region& region = regions_.emplace_back(std::move(name), space,
                                         kGlobalBase + window_address(regions_.size(), kAllocationShift), bytes);
  if (numbered) numbered_.push_back(&region);
  used_bytes_ += bytes;
  return region;
}

Region& GlobalMemory::allocate_on(int device, std::uint64_t capacity, std::uint64_t bytes) {
  if (bytes > capacity - device_bytes_[device]) throw std::bad_alloc();
  Region& region = allocate(bytes);
  region.device = device;
  device_bytes_[device] += bytes;
  return region;
}

Region& GlobalMemory::allocate_host_visible(std::uint64_t bytes, std::string name) {
  Region& region = allocate(bytes, std::move(name));
  region.host_visible = true;
  region.base = reinterpret_cast<std::uintptr_t>(region.data());
  region.set_known(0, bytes);
  host_visible_[region.base] = &region;
  return region;
}

void GlobalMemory::free(Region& region) {
  // The host may reuse the address for anything.
  if (region.host_visible) host_visible_.erase(region.base);
  used_bytes_ -= region.size;
  if (region.device >= 0) device_bytes_[region.device] -= region.size;
  region.free();
}

void GlobalMemory::free_numbered() {
  for (Region* region : numbered_) {
    if (!region->is_freed()) free(*region);
  }
  numbered_.clear();
}

Region* GlobalMemory::find(std::uint64_t address) {
  const std::uint64_t index = window_index(address - kGlobalBase, kAllocationShift);
  if (index < regions_.size()) return regions_[index].host_visible ? nullptr : &regions_[index];
  const auto after = host_visible_.upper_bound(address);
  if (after == host_visible_.begin()) return nullptr;
  Region* region = std::prev(after)->second;
  return address - region->base <= region->size ? region : nullptr;
}

}  // namespace quantcheck::sim
