// Both ends of a rig that lives in the runner.
#pragma once

#include <functional>
#include <map>

#include "device/backend.hpp"
#include "device/plugin.hpp"
#include "device/runner/rig.hpp"
#include "device/wire.hpp"

namespace quantcheck {

// `ask` sends a request, and returns the answer.
std::unique_ptr<Rig> open_remote_rig(std::function<Json(Json)> ask, const Job& job, const Rotation& rotation,
                                     IsAccepted is_accepted);

class RigService {
 public:
  Json answer(Backend& backend, const qc_kernel& kernel, const Json& request);

 private:
  Json perform(Backend& backend, const qc_kernel& kernel, const Json& request);

  std::map<int, std::unique_ptr<Rig>> rigs_;
};

}  // namespace quantcheck
