// What `quantcheck check` puts in the place of <torch/extension.h> and its kin, unless -I names the real ones.
#pragma once

// PyTorch's headers bring these, and launchers count on it.
#include <cassert>
#include <cmath>
#include <iostream>
#include <map>
#include <tuple>
#include <unordered_map>

#include "tensor.hpp"

namespace at {
using namespace c10;
namespace cuda = c10::cuda;
}  // namespace at

namespace torch {
using namespace c10;
using Dtype = ScalarType;
}  // namespace torch

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)

// Bindings to Python become templates that are never instantiated.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define QC_TORCH_JOIN(a, b) a##b
#define QC_TORCH_BINDING(line, module) \
  template <class Module>              \
  static void QC_TORCH_JOIN(unused_binding_, line)(Module & module)
#define PYBIND11_MODULE(name, module) QC_TORCH_BINDING(__LINE__, module)
#define TORCH_LIBRARY(name, module) QC_TORCH_BINDING(__LINE__, module)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_LIBRARY_IMPL(name, key, module) QC_TORCH_BINDING(__LINE__, module)

#define AT_PRIVATE_CASE_TYPE_USING_HINT(type, alias, ...)           \
  case type: {                                                      \
    using alias [[maybe_unused]] = c10::ScalarTypeToCPPTypeT<type>; \
    return __VA_ARGS__();                                           \
  }
#define AT_DISPATCH_CASE(type, ...) AT_PRIVATE_CASE_TYPE_USING_HINT(type, scalar_t, __VA_ARGS__)
#define AT_DISPATCH_SWITCH(type, name, ...)                                        \
  [&] {                                                                            \
    switch (type) {                                                                \
      __VA_ARGS__                                                                  \
      default:                                                                     \
        c10::fail_check("a known type", name, " is not implemented for ", (type)); \
    }                                                                              \
  }()
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
  AT_DISPATCH_CASE(c10::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(c10::kFloat, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(extra, type, name, ...) \
  AT_DISPATCH_SWITCH(type, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(extra, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND2(first, second, type, name, ...)                                \
  AT_DISPATCH_SWITCH(type, name,                                                                       \
                     AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(first, __VA_ARGS__) \
                         AT_DISPATCH_CASE(second, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(type, name, ...) \
  AT_DISPATCH_FLOATING_TYPES_AND(c10::kHalf, type, name, __VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(type, name, ...) \
  AT_DISPATCH_SWITCH(type, name,                            \
                     AT_DISPATCH_CASE(c10::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(c10::kBFloat16, __VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses)
