// Device addresses are made up, and the same in every run. Each allocation and each variable has a window of its
// own with nothing else in it, so an access that strays names the object that it left. Shared memory has gaps instead
// (shared_layout.hpp).
#pragma once

#include <quantcheck/sim.h>

#include <cstdint>

#include "simulator/ptx/types.hpp"

namespace quantcheck::sim {

constexpr int kSpaceShift = 56;
constexpr std::uint64_t kGlobalBase = std::uint64_t{0x40} << kSpaceShift;
constexpr std::uint64_t kSharedBase = std::uint64_t{0x51} << kSpaceShift;
constexpr std::uint64_t kLocalBase = std::uint64_t{0x52} << kSpaceShift;
constexpr std::uint64_t kParameterBase = std::uint64_t{0x53} << kSpaceShift;

constexpr int kAllocationShift = 36;
constexpr int kVariableShift = 20;
static_assert(QC_SIM_ALLOCATION_BITS == (std::uint64_t{1} << kSpaceShift) - (std::uint64_t{1} << kAllocationShift));

// One of the bases above, if the generic address lies in that space.
constexpr std::uint64_t base_of_space(std::uint64_t address) { return (address >> kSpaceShift) << kSpaceShift; }

// As on a GPU, the top byte of a 32-bit shared address is the rank of its block in the cluster.
constexpr int kRankShift = 24;
constexpr std::uint64_t kRankBits = std::uint64_t{0xff} << kRankShift;
constexpr int rank_of_shared(std::uint64_t address) { return static_cast<int>((address & kRankBits) >> kRankShift); }
constexpr std::uint64_t with_rank(std::uint64_t address, std::uint64_t rank) {
  return (address & ~kRankBits) | ((rank << kRankShift) & kRankBits);
}

// An object starts in the middle of its window. Window 0 stays empty, so that null belongs to nothing.
constexpr std::uint64_t window_address(std::uint64_t index, int shift) { return (index + 1) << shift; }
constexpr std::uint64_t window_capacity(int shift) { return std::uint64_t{1} << (shift - 1); }
constexpr std::uint64_t window_index(std::uint64_t offset, int shift) {
  return ((offset + window_capacity(shift)) >> shift) - 1;
}

// What cvta adds to make an address generic. Global and constant addresses already are.
constexpr std::uint64_t generic_base(Space space) {
  switch (space) {
    case Space::kShared:
    case Space::kClusterShared:
      return kSharedBase;
    case Space::kLocal:
      return kLocalBase;
    case Space::kParameter:
      return kParameterBase;
    default:
      return 0;
  }
}

}  // namespace quantcheck::sim
