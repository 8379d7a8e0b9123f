#pragma once

#include "simulator/machine/launch.hpp"

namespace quantcheck::sim {

// What cudaFuncSetAttribute says of a kernel's clusters.
struct ClusterAttributes {
  Extent required{};  // Zeros for any.
  bool allows_non_portable = false;
};

// The cluster that the kernel's source or attributes fix, if any.
std::optional<Extent> required_cluster(const Program& program, const ClusterAttributes& attributes);
std::uint64_t max_cluster_blocks(const Program& program, const Card& card, const ClusterAttributes& attributes);

// Throws an Abort for a launch that a GPU would refuse.
void check_launch(const Program& program, const LaunchShape& shape, const Card& card,
                  std::uint64_t dynamic_shared_limit);
// Likewise for its clusters. A launch that names none gets those that the kernel requires.
void settle_clusters(const Program& program, LaunchShape& shape, const Card& card, const ClusterAttributes& attributes);
// Likewise for a cooperative launch, all of whose blocks must fit the GPU at once.
void check_all_resident(const Program& program, const LaunchShape& shape, const Card& card);

// What __launch_bounds__, its registers and the card allow.
int max_block_threads(const Program& program, const Card& card);

}  // namespace quantcheck::sim
