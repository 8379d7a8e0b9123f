#pragma once

#include <cstdint>
#include <map>

#include "simulator/runtime/api_error.hpp"

namespace quantcheck::sim {

// Objects behind opaque handles. A handle is never used twice, so a stale one is recognised.
template <class Handle, class Object>
class Handles {
 public:
  Handle add(Object object) {
    objects_.emplace(++latest_, std::move(object));
    return reinterpret_cast<Handle>(latest_);  // NOLINT(performance-no-int-to-ptr)
  }
  Object& at(Handle handle) {
    const auto found = objects_.find(reinterpret_cast<std::uintptr_t>(handle));
    require_argument(found != objects_.end(), cudaErrorInvalidResourceHandle);
    return found->second;
  }
  void remove(Handle handle) {
    require_argument(objects_.erase(reinterpret_cast<std::uintptr_t>(handle)) != 0, cudaErrorInvalidResourceHandle);
  }
  std::map<std::uintptr_t, Object>& all() { return objects_; }

 private:
  std::map<std::uintptr_t, Object> objects_;
  std::uintptr_t latest_ = 0x1000;  // Above the handles of the default streams.
};

}  // namespace quantcheck::sim
