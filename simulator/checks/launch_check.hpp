#pragma once

#include "simulator/machine/launch.hpp"

namespace quantcheck::sim {

// Throws an Abort for a launch that a GPU would refuse.
void check_launch(const Program& program, const LaunchShape& shape, const Card& card,
                  std::uint64_t dynamic_shared_limit);
// Likewise for a cooperative launch, all of whose blocks must fit the GPU at once.
void check_all_resident(const Program& program, const LaunchShape& shape, const Card& card);

// What __launch_bounds__, its registers and the card allow.
int max_block_threads(const Program& program, const Card& card);

}  // namespace quantcheck::sim
