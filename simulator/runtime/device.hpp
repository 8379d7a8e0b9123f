// The one simulated GPU of a process. It can pose as several, each with a share of its memory.
#pragma once

#include <mutex>

#include "simulator/machine/thread_pool.hpp"
#include "simulator/runtime/modules.hpp"
#include "simulator/runtime/rehearsal.hpp"
#include "simulator/runtime/report.hpp"
#include "simulator/runtime/settings.hpp"
#include "simulator/runtime/streams.hpp"

namespace quantcheck::sim {

// Bytes of an allocation.
struct Span {
  Region* region;
  std::uint64_t offset;
};

class Device {
 public:
  // Never destroyed: programs call the runtime from their own static destructors.
  static Device& instance();

  // Runs the body of an API function alone. An Abort becomes a finding; both it and an ApiError become the result.
  // After a kernel's fault the body is skipped and the result is that fault, as with the real runtime.
  cudaError_t call(const char* function, const std::function<void(Device&)>& body);
  // For functions that work whatever went before.
  template <class Body>
  auto locked(Body body) {
    const std::scoped_lock lock(mutex_);
    return body(*this);
  }
  cudaError_t last_error(bool clear);
  // The errors of the driver's functions are not the runtime's last error.
  static cudaError_t call_as_driver(const std::function<cudaError_t()>& body);
  void reset();  // Forgets errors and frees allocations.

  // Throws an ApiError unless there is such a device.
  [[nodiscard]] std::uint64_t capacity(int ordinal) const {
    require_argument(ordinal >= 0 && ordinal < std::ssize(settings.capacities), cudaErrorInvalidDevice);
    return settings.capacities[ordinal];
  }
  Region& allocate(std::uint64_t bytes) { return memory.allocate_on(current, capacity(current), bytes); }

  // `call` lacks only the program and the arguments.
  void launch(cudaStream_t stream, const Symbol& kernel, KernelCall call, void** arguments);
  std::shared_ptr<LoadedModule> make_module(std::function<ModuleCode()> extract) {
    return std::make_shared<LoadedModule>(std::move(extract), memory, settings);
  }
  // Does the work that still waits, so that its findings and counts are in.
  void catch_up();
  static std::uint64_t dynamic_shared_limit(const Symbol& kernel);
  // Throws an Abort unless all the bytes lie in one live allocation. `role` names the pointer in it.
  Span span(const void* pointer, std::uint64_t bytes, std::string_view role);
  // Frees the region when the last copy of the result is gone, as with the nodes of a graph.
  std::shared_ptr<Region> own(Region& region);
  // Records the finding, and fails all later calls.
  [[noreturn]] void fail(const Finding& finding);

  static inline thread_local int current = 0;
  Settings settings;
  Report report;
  GlobalMemory memory;
  Modules modules;
  Rehearsal rehearsal{memory};
  Streams streams{report, [this](const std::vector<ConcurrentCall>& calls) { return run(calls); }};

 private:
  Device();
  std::vector<Footprint> run(const std::vector<ConcurrentCall>& calls);
  std::unique_ptr<Launch> make_launch(const KernelCall& call);
  std::shared_ptr<Region> allocate_grid_barrier();

  std::recursive_mutex mutex_;
  std::optional<ThreadPool> pool_;
  cudaError_t fault_ = cudaSuccess;
};

inline cudaError_t api(const char* function, const std::function<void(Device&)>& body) {
  return Device::instance().call(function, body);
}

template <class T>
void give(T* result, const std::type_identity_t<T>& value) {
  require_argument(result != nullptr);
  *result = value;
}

}  // namespace quantcheck::sim
