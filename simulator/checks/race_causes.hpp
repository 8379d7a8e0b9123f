// Names what a race in shared memory lacks, by the kinds of work that meet in it.
#pragma once

#include "simulator/checks/happens_before.hpp"
#include "simulator/checks/shared_history.hpp"

namespace quantcheck::sim {

struct RaceCause {
  const char* kind;
  const char* rival;  // What the earlier access was, such as "a read".
  const char* lack;
};

// `present` is the later access, which writes unless the earlier one does.
RaceCause find_race_cause(const HappensBefore& order, const SharedVisit& present, const SharedVisit& earlier,
                          bool present_writes, bool earlier_writes);

}  // namespace quantcheck::sim
