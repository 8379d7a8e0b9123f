// All allocations, freed ones included, so that a late access can name what it reached for.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "simulator/machine/region.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {

class GlobalMemory {
 public:
  static constexpr std::uint64_t kCapacity = window_capacity(kAllocationShift);

  // Each throws std::bad_alloc. An empty name gives the allocation a number.
  Region& allocate(std::uint64_t bytes, std::string name = {}, Space space = Space::kGlobal);
  Region& allocate_on(int device, std::uint64_t capacity, std::uint64_t bytes);
  // Pinned and managed memory, whose device address is its host address.
  Region& allocate_host_visible(std::uint64_t bytes, std::string name = {});
  void free(Region& region);
  void free_numbered();  // All but the variables.

  // The allocation in whose window the address lies, though perhaps outside its bounds; or null.
  [[nodiscard]] Region* find(std::uint64_t address);
  [[nodiscard]] std::uint64_t used_bytes(int device) { return device_bytes_[device]; }

 private:
  std::deque<Region> regions_;
  std::map<std::uint64_t, Region*> host_visible_;
  std::vector<Region*> numbered_;
  std::uint64_t used_bytes_ = 0;
  std::map<int, std::uint64_t> device_bytes_;
};

}  // namespace quantcheck::sim
