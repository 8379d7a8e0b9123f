#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels {

// Hands out aligned parts of a call's workspace. In `plan` there is no memory yet, and it only adds up the sizes,
// so one function can describe the layout for both steps.
class Workspace {
 public:
  explicit Workspace(char* base) : base_(base) {}
  explicit Workspace(const qc::Call& call) : Workspace(call.workspace<char>()) {}

  template <class T>
  View<T> take(int64_t rows, int64_t columns) {
    constexpr int64_t kAlignment = 256;
    const int64_t start = ceil_div(used_, kAlignment) * kAlignment;
    used_ = start + rows * columns * static_cast<int64_t>(sizeof(T));
    return {base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + start), rows, columns};
  }

  [[nodiscard]] qc::Plan plan() const { return {.workspace_bytes = static_cast<size_t>(used_)}; }

 private:
  char* base_;
  int64_t used_ = 0;
};

}  // namespace kernels
