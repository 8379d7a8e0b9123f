// Decides, once for a process and before any plug-in, whether CUDA's libraries are the real ones or the simulator's.
#pragma once

#include "device/backend.hpp"
#include "device/installation.hpp"
#include "device/library.hpp"

namespace quantcheck {

struct FoundDevice {
  DeviceKind kind;
  Gpu gpu;
};

// "auto" is the GPU, or else the simulator if it was built. Throws an InputError if the device is not there.
FoundDevice load_cuda_libraries(const Installation& installation, DeviceChoice wanted);

// So that no kernel is blamed for a bad one among the variables of sim.h.
void require_valid_settings(const Library& simulator);

}  // namespace quantcheck
