// CUDA's driver API, as far as programs use it beside the runtime. Its functions are written in terms of the runtime's.
//
// They are found by name, and none is exported under its own: a process may hold the simulator beside a real driver,
// and neither may then be taken for the other.
#pragma once

#include <cuda.h>

#include <map>
#include <string>

#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {

using DriverFunction = void (*)();
// By the names in cuda.h, without a version such as _v2.
using DriverTable = std::map<std::string, DriverFunction, std::less<>>;

// `Signature` is that of the real function, so that the compiler holds ours to it.
template <class Signature>
void add_driver_function(DriverTable& table, const char* name, Signature* function) {
  table[name] = reinterpret_cast<DriverFunction>(function);
}

#define QC_DRIVER_FUNCTION(name, ...) add_driver_function<decltype(name)>(table, #name, __VA_ARGS__)

// Runs calls of the runtime, and gives their result as the driver would.
CUresult as_driver(const std::function<cudaError_t()>& body);

void add_device_functions(DriverTable& table);
void add_launch_functions(DriverTable& table);
void add_tensor_map_functions(DriverTable& table);

}  // namespace quantcheck::sim
