#pragma once

#include "simulator/machine/launch.hpp"

namespace quantcheck::sim {

// Throws an Abort for a launch that a GPU would refuse.
void check_launch(const Program& program, const LaunchShape& shape, std::uint64_t dynamic_shared_limit);
// Likewise for a cooperative launch, all of whose blocks must fit the GPU at once.
void check_all_resident(const Program& program, const LaunchShape& shape, const Architecture& architecture);

// What __launch_bounds__ and the GPU allow.
std::uint64_t max_block_threads(const Program& program);

}  // namespace quantcheck::sim
