// The simulated cards. Their limits are from the CUDA programming guide's table of compute capabilities.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "simulator/lanes.hpp"
#include "simulator/program/launch_shape.hpp"

namespace quantcheck::sim {

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
constexpr int kMaxBlockThreads = 1024;
constexpr Extent kMaxBlock{1024, 1024, 64};
constexpr Extent kMaxGrid{0x7fffffff, 65535, 65535};
constexpr int kMultiprocessorRegisters = 65536;  // One block may take them all.
constexpr std::uint64_t kDefaultSharedBytes = 48 * kKiB;
constexpr std::uint64_t kReservedSharedBytes = kKiB;  // The driver's share of each block.
constexpr int kBarriers = 16;
constexpr int kHopper = 90;  // The first architecture with clusters and overlapping launches.
constexpr std::uint64_t kPortableClusterBlocks = 8;
constexpr std::uint64_t kMaxClusterBlocks = 16;  // For a kernel that allows more than is portable.

// What ptxas has given a kernel.
struct Resources {
  int registers = 0;                      // For each thread.
  std::uint64_t static_shared_bytes = 0;  // With the padding before dynamic shared memory.
  bool moves_registers = false;  // ptxas has kept its setmaxnreg. It ignores those of a kernel without launch bounds.
};

struct Card {
  std::string_view name;
  int architecture;  // 80 for sm_80.
  int multiprocessors;
  std::uint64_t multiprocessor_shared_bytes;
  int multiprocessor_threads;
  int multiprocessor_blocks;
  std::uint64_t l2_bytes;
  int memory_bus_bits;
  int clock_kilohertz;
  int memory_clock_kilohertz;

  [[nodiscard]] constexpr std::uint64_t block_shared_bytes() const {
    return multiprocessor_shared_bytes - kReservedSharedBytes;
  }

  // Blocks at once on a multiprocessor.
  [[nodiscard]] int occupancy(const Resources& resources, int block_threads, std::uint64_t dynamic_shared_bytes) const;
  // On the whole card, if a multiprocessor holds `blocks` at once.
  [[nodiscard]] std::uint64_t resident_clusters(int blocks, std::uint64_t cluster_blocks) const;
};

inline constexpr std::array kCards{Card{"a100", 80, 108, 164 * kKiB, 2048, 32, 40 * kMiB, 5120, 1'410'000, 1'593'000},
                                   Card{"l4", 89, 58, 100 * kKiB, 1536, 24, 48 * kMiB, 192, 2'040'000, 6'251'000},
                                   Card{"h100", 90, 132, 228 * kKiB, 2048, 32, 50 * kMiB, 5120, 1'980'000, 2'619'000}};

// The card cut down to a few multiprocessors. Kernels that size their grids by that number are quick to simulate on it,
// and a persistent block walks over several tiles even in a small problem.
constexpr Card cut_down(Card card) {
  card.name = "small";
  card.multiprocessors = 4;
  card.l2_bytes = 4 * kMiB;
  return card;
}

}  // namespace quantcheck::sim
