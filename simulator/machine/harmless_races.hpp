// Tells the races that matter from those that do not, such as a pipeline's last fetch, whose value is never used.
//
// Memory is put back as it was, and the launches run again in the same order. This time each value that depends on the
// order of a race is unknown, and is followed bit by bit as uninitialised memory is. If none of them decides a branch
// or an address, or is stored to global memory, the other order would have given the same results.
#pragma once

#include "simulator/machine/wave.hpp"

namespace quantcheck::sim {

// Makes warnings of the harmless races among the wave's findings, and leaves memory as it found it.
void excuse_harmless_races(const Wave& wave, std::vector<LaunchResult>& results, ThreadPool& pool, Journal& journal);

}  // namespace quantcheck::sim
