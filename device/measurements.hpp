// What a device can say about work that it ran.
#pragma once

#include <string>
#include <vector>

namespace quantcheck {

struct Timing {
  double seconds = 0;          // By the device's own clock. The simulator has none, and gives 0.
  double host_seconds = 0;     // Until the stream had ended.
  bool work_left = false;      // The device was still busy then.
  unsigned processor_mhz = 0;  // Of a GPU, right afterwards; 0 if unknown.
  unsigned memory_mhz = 0;
  bool was_held = false;  // None of the work began before all of it was queued.
};

struct LaunchedFunction {
  std::string entry;
  std::string ptx;  // Of its module.
};

// Only the simulator has these.
struct Counts {
  double launches = 0;
  double library_calls = 0;
  double warp_instructions = 0;
  double bank_conflicts = 0;
  // Of the buffers that were watched.
  double bytes_read = 0;
  double sectors_read = 0;
  std::vector<LaunchedFunction> functions;
};

}  // namespace quantcheck
