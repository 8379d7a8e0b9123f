// The limits of the simulated GPUs, from the CUDA programming guide's table of compute capabilities.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "simulator/lanes.hpp"
#include "simulator/program/launch_shape.hpp"

namespace quantcheck::sim {

constexpr std::uint64_t kKiB = 1024;
// Few, because kernels that size their grids by this number then stay quick to simulate.
constexpr int kMultiprocessors = 4;
constexpr int kMaxBlockThreads = 1024;
constexpr Extent kMaxBlock{1024, 1024, 64};
constexpr Extent kMaxGrid{0x7fffffff, 65535, 65535};
constexpr std::uint64_t kDefaultSharedBytes = 48 * kKiB;
constexpr std::uint64_t kReservedSharedBytes = kKiB;  // The driver's share of each block.
constexpr int kBarriers = 16;

struct Architecture {
  int number;  // 80 for sm_80.
  std::uint64_t multiprocessor_shared_bytes;
  int multiprocessor_threads;
  int multiprocessor_blocks;

  [[nodiscard]] constexpr std::uint64_t block_shared_bytes() const {
    return multiprocessor_shared_bytes - kReservedSharedBytes;
  }

  // Blocks at once on a multiprocessor. Registers set no limit here: only ptxas knows how many a kernel takes.
  [[nodiscard]] constexpr int occupancy(std::uint64_t block_threads, std::uint64_t shared_bytes) const {
    const std::uint64_t warps = std::max<std::uint64_t>(1, (block_threads + kLanes - 1) / kLanes);
    return static_cast<int>(std::min<std::uint64_t>(
        {static_cast<std::uint64_t>(multiprocessor_blocks), multiprocessor_threads / kLanes / warps,
         multiprocessor_shared_bytes / (shared_bytes + kReservedSharedBytes)}));
  }
};

inline constexpr std::array<Architecture, 3> kArchitectures{Architecture{80, 164 * kKiB, 2048, 32},
                                                            Architecture{89, 100 * kKiB, 1536, 24},
                                                            Architecture{90, 228 * kKiB, 2048, 32}};

}  // namespace quantcheck::sim
