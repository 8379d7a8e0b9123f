#include "device/host_backend.hpp"

#include <chrono>

namespace quantcheck {

Timing Backend::time(const Work& enqueue) {
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return {.seconds = taken.count(), .host_seconds = taken.count()};
}

Backend::Work Backend::capture_side_by_side(const Work& first, const Work& second) {
  return [first, second] {
    first();
    second();
  };
}

std::unique_ptr<Backend> make_host_backend() { return std::make_unique<HostBackend>(); }

}  // namespace quantcheck
