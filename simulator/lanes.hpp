// A warp's 32 lanes, as arrays and as bit masks.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace quantcheck::sim {

constexpr int kLanes = 32;
constexpr int kMaxWarps = 32;
constexpr int kVectorAlignment = 64;

using LaneMask = std::uint32_t;
using WarpMask = std::uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

template <class T>
struct alignas(kVectorAlignment) Lanes : std::array<T, kLanes> {};

constexpr LaneMask lane_bit(int lane) { return LaneMask{1} << lane; }
constexpr bool has_lane(LaneMask mask, int lane) { return ((mask >> lane) & 1) != 0; }
constexpr int first_lane(LaneMask mask) { return std::countr_zero(mask); }

template <class Visit>
void for_each_lane(LaneMask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(first_lane(mask));
}

template <class Test>
LaneMask lanes_where(Test test) {
  LaneMask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= static_cast<LaneMask>(test(lane)) << lane;
  return mask;
}

}  // namespace quantcheck::sim
