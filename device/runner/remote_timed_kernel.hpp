// Both ends of a timed kernel that lives in the runner.
#pragma once

#include <functional>
#include <map>

#include "device/backend.hpp"
#include "device/plugin.hpp"
#include "device/runner/timed_kernel.hpp"
#include "device/wire.hpp"

namespace quantcheck {

// `ask` sends a request, and returns the answer.
std::unique_ptr<TimedKernel> open_remote_timed_kernel(std::function<Json(Json)> ask, const Job& job,
                                                      const Rotation& rotation, IsAccepted is_accepted);

class TimingService {
 public:
  Json answer(Backend& backend, const qc_kernel& kernel, const Json& request);

 private:
  Json perform(Backend& backend, const qc_kernel& kernel, const Json& request);

  std::map<int, std::unique_ptr<TimedKernel>> timed_kernels_;
};

}  // namespace quantcheck
