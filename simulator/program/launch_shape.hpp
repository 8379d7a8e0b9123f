// The sizes of a grid and of its blocks.
#pragma once

#include <array>
#include <cstdint>

namespace quantcheck::sim {

using Extent = std::array<std::uint32_t, 3>;

constexpr std::uint64_t volume(const Extent& extent) { return std::uint64_t{extent[0]} * extent[1] * extent[2]; }

// The coordinates of the item with this number; x runs fastest.
constexpr Extent unflatten(std::uint64_t index, const Extent& extent) {
  return {static_cast<std::uint32_t>(index % extent[0]), static_cast<std::uint32_t>(index / extent[0] % extent[1]),
          static_cast<std::uint32_t>(index / extent[0] / extent[1])};
}

struct LaunchShape {
  Extent grid{1, 1, 1};
  Extent block{1, 1, 1};
  std::uint64_t dynamic_shared_bytes = 0;
  std::uint64_t grid_barrier = 0;  // The address at which a cooperative launch finds it.
};

}  // namespace quantcheck::sim
