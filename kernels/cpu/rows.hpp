// Row-major matrices in host memory.
#pragma once

#include <quantcheck/kernel.hpp>

#include <cmath>

#include "kernels/cpu/tasks.hpp"

namespace kernels::cpu {

using Half = _Float16;

template <class T>
struct Rows {
  T* data;
  int64_t stride;

  T* operator[](int64_t row) const { return data + row * stride; }
};

template <class T>
Rows<T> rows_of(const qc::Call& call, std::string_view name) {
  return {call.data<T>(name), call.tensor(name).strides[0]};
}

inline bool all_finite(const float* values, int64_t count) {
  int others = 0;
  for (int64_t i = 0; i < count; ++i) others |= std::abs(values[i]) < INFINITY ? 0 : 1;
  return others == 0;
}

// Lays matrices out in the caller's memory. In `plan` there is none yet, and it only finds the size.
class Arena {
 public:
  explicit Arena(char* memory) : memory_(memory) {}

  template <class T>
  Rows<T> place(int64_t rows, int64_t stride) {
    constexpr int64_t kCacheLine = 64;
    T* first = memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + bytes_);
    bytes_ += round_up(rows * stride * static_cast<int64_t>(sizeof(T)), kCacheLine);
    return {first, stride};
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  char* memory_;
  size_t bytes_ = 0;
};

// The steps of a kernel that is a class with a constructor (call, workspace), and a run() that may return a status.
template <class Operation>
qc::Kernel class_kernel(const char* name, const char* contract, const char* accepts = nullptr) {
  return {.name = name,
          .contract = contract,
          .accepts = accepts,
          .target = QC_HOST,
          .plan =
              [](const qc::Call& call) {
                Arena workspace(nullptr);
                const Operation placed(call, workspace);
                return qc::Plan{.workspace_bytes = workspace.bytes()};
              },
          .run =
              [](const qc::Call& call) {
                Arena workspace(call.workspace<char>());
                Operation operation(call, workspace);
                if constexpr (std::is_void_v<decltype(operation.run())>) {
                  operation.run();
                } else {
                  *call.data<int>("status") = operation.run();
                }
              }};
}

// For one that needs no workspace.
inline qc::Kernel host_kernel(const char* name, const char* contract, void (*run)(const qc::Call&)) {
  return {.name = name, .contract = contract, .target = QC_HOST, .run = run};
}

}  // namespace kernels::cpu
