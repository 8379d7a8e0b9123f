// The sizes of a grid and of its blocks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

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
  std::optional<Extent> cluster;   // In blocks, if the launch or the kernel asks for clusters.

  [[nodiscard]] constexpr Extent cluster_extent() const { return cluster.value_or(Extent{1, 1, 1}); }
  // The grid, in clusters.
  [[nodiscard]] constexpr Extent clusters() const {
    const Extent each = cluster_extent();
    return {grid[0] / each[0], grid[1] / each[1], grid[2] / each[2]};
  }
  // The coordinates in the grid of a cluster's block.
  [[nodiscard]] constexpr Extent block_at(std::uint64_t cluster_number, int rank) const {
    const Extent each = cluster_extent();
    const Extent outer = unflatten(cluster_number, clusters());
    const Extent inner = unflatten(rank, each);
    return {outer[0] * each[0] + inner[0], outer[1] * each[1] + inner[1], outer[2] * each[2] + inner[2]};
  }
};

}  // namespace quantcheck::sim
