// Counts what a warp's access would cost a GPU's memory system (CUDA programming guide, "Device Memory Accesses").
#pragma once

#include "simulator/checks/events.hpp"

namespace quantcheck::sim {

// Adds to the region's totals. Any thread may call it.
void count_global_read(const Access& access);

// Shared memory has 32 banks of 4-byte words, and serves 128 bytes' worth of lanes at a time: a whole warp, a half or a
// quarter. Within those, each further word in one bank takes another pass.
int count_bank_conflicts(const Access& access);

}  // namespace quantcheck::sim
