#include "simulator/checks/launch_check.hpp"

#include <driver_types.h>
#include <fmt/ranges.h>

#include <numeric>
#include <utility>

namespace quantcheck::sim {

namespace {

std::uint64_t declared_block_threads(const Program& program) {
  const auto bounds = program.function->directives.find("maxntid");
  if (bounds == program.function->directives.end()) return kMaxBlockThreads;
  return std::min<std::uint64_t>(kMaxBlockThreads, std::accumulate(bounds->second.begin(), bounds->second.end(),
                                                                   std::uint64_t{1}, std::multiplies()));
}

int threads_that_registers_allow(const Program& program, const Card& card) {
  int threads = kMaxBlockThreads;
  while (threads > kLanes && card.occupancy({.registers = program.resources.registers}, threads, 0) == 0)
    threads -= kLanes;
  return threads;
}

}  // namespace

int max_block_threads(const Program& program, const Card& card) {
  return std::min(static_cast<int>(declared_block_threads(program)), threads_that_registers_allow(program, card));
}

void check_launch(const Program& program, const LaunchShape& shape, const Card& card,
                  std::uint64_t dynamic_shared_limit) {
  const auto require = [&](bool holds, const auto& cause, cudaError_t error = cudaErrorInvalidConfiguration) {
    if (holds) return;
    throw Abort({.kind = "bad_launch",
                 .detail = fmt::format("a grid of ({}) blocks of ({}) threads cannot be launched: {}",
                                       fmt::join(shape.grid, ", "), fmt::join(shape.block, ", "), cause()),
                 .kernel = program.name,
                 .error = error});
  };
  for (int axis = 0; axis < 3; ++axis) {
    const char letter = "xyz"[axis];
    require(shape.grid[axis] >= 1 && shape.grid[axis] <= kMaxGrid[axis],
            [&] { return fmt::format("the grid's {} must be from 1 to {}", letter, kMaxGrid[axis]); });
    require(shape.block[axis] >= 1 && shape.block[axis] <= kMaxBlock[axis],
            [&] { return fmt::format("the block's {} must be from 1 to {}", letter, kMaxBlock[axis]); });
  }
  require(volume(shape.block) <= declared_block_threads(program), [&] {
    return fmt::format("a block of this kernel has at most {} threads", declared_block_threads(program));
  });
  const int fitting = threads_that_registers_allow(program, card);
  require(
      std::cmp_less_equal(volume(shape.block), fitting),
      [&] {
        return fmt::format("ptxas gives each thread {} registers, so a block has room for {} threads",
                           program.resources.registers, fitting);
      },
      cudaErrorLaunchOutOfResources);
  if (const auto exact = program.function->directives.find("reqntid"); exact != program.function->directives.end()) {
    std::vector<std::uint64_t> wanted = exact->second;
    wanted.resize(shape.block.size(), 1);
    require(std::ranges::equal(wanted, shape.block),
            [&] { return fmt::format("the kernel requires blocks of ({})", fmt::join(wanted, ", ")); });
  }
  require(program.resources.static_shared_bytes <= kDefaultSharedBytes,
          [] { return fmt::format("static shared memory is at most {} bytes", kDefaultSharedBytes); });
  require(shape.dynamic_shared_bytes <= dynamic_shared_limit, [&] {
    return fmt::format(
        "it asks for {} bytes of dynamic shared memory, and the kernel's limit is {} (cudaFuncSetAttribute sets it)",
        shape.dynamic_shared_bytes, dynamic_shared_limit);
  });
}

std::optional<Extent> required_cluster(const Program& program, const ClusterAttributes& attributes) {
  const auto declared = program.function->directives.find("reqnctapercluster");
  if (declared == program.function->directives.end())
    return volume(attributes.required) == 0 ? std::nullopt : std::optional(attributes.required);
  Extent extent{1, 1, 1};
  for (std::size_t axis = 0; axis < std::min(extent.size(), declared->second.size()); ++axis)
    extent[axis] = declared->second[axis];
  return extent;
}

std::uint64_t max_cluster_blocks(const Program& program, const Card& card, const ClusterAttributes& attributes) {
  if (card.architecture < kHopper) return 1;
  const std::uint64_t most = attributes.allows_non_portable ? kMaxClusterBlocks : kPortableClusterBlocks;
  const auto declared = program.function->directives.find("maxclusterrank");
  return declared == program.function->directives.end() || declared->second.empty()
             ? most
             : std::min(most, declared->second[0]);
}

void settle_clusters(const Program& program, LaunchShape& shape, const Card& card,
                     const ClusterAttributes& attributes) {
  const std::optional<Extent> required = required_cluster(program, attributes);
  if (!shape.cluster || shape.cluster == Extent{}) shape.cluster = required;
  const Extent cluster = shape.cluster_extent();
  const auto require = [&](bool holds, std::string_view cause) {
    if (holds) return;
    throw Abort({.kind = "bad_launch",
                 .detail = fmt::format("a grid of ({}) blocks cannot be launched in clusters of ({}): {}",
                                       fmt::join(shape.grid, ", "), fmt::join(cluster, ", "), cause),
                 .kernel = program.name,
                 .error = cudaErrorInvalidClusterSize});
  };
  require(shape.cluster || !program.function->directives.contains("explicitcluster"),
          "the kernel requires that their size is given");
  if (!shape.cluster) return;
  if (required) require(cluster == *required, fmt::format("the kernel requires ({})", fmt::join(*required, ", ")));
  const std::uint64_t most = max_cluster_blocks(program, card, attributes);
  require(std::ranges::max(cluster) <= most && volume(cluster) <= most,
          fmt::format("on this card, a cluster of this kernel has at most {} blocks", most));
  for (std::size_t axis = 0; axis < cluster.size(); ++axis)
    require(cluster[axis] != 0 && shape.grid[axis] % cluster[axis] == 0,
            "each side of the grid must be a multiple of the cluster's");
}

void check_all_resident(const Program& program, const LaunchShape& shape, const Card& card) {
  const std::uint64_t room = resident_clusters(program, shape, card) * volume(shape.cluster_extent());
  if (volume(shape.grid) <= room) return;
  throw Abort(
      {.kind = "grid_too_large",
       .detail = fmt::format(
           "a cooperative launch has {} blocks, and the simulated GPU, with {} multiprocessors, holds {} at once",
           volume(shape.grid), card.multiprocessors, room),
       .kernel = program.name,
       .error = cudaErrorCooperativeLaunchTooLarge});
}

}  // namespace quantcheck::sim
