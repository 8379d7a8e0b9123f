// Runs the built-in CPU kernels on tensors in place, and on all cores.
#pragma once

#include <functional>

#include "reference/scalars.hpp"
#include "reference/tensor.hpp"

namespace quantcheck {

// A view of a tensor, or of other memory, under its name in a contract.
struct HostOperand {
  HostOperand(const char* own_name, const Tensor& tensor)
      : HostOperand(own_name, tensor.spec(), tensor.bytes().data()) {}
  HostOperand(const char* own_name, TensorSpec own_spec, const void* own_data)
      : name(own_name), spec(std::move(own_spec)), data(own_data) {}

  const char* name;
  TensorSpec spec;
  const void* data;
};

// For a contract with one output, whose kernel needs no workspace. Several threads may call this at once.
Tensor run_on_host(const std::string& contract, Scalars scalars, const std::vector<HostOperand>& inputs,
                   const char* output_name, TensorSpec output_spec);

// A strip is a run of a layer's columns. One of this width fits in the cache, and is a single task for a kernel.
constexpr Index kStripColumns = 256;

// Calls work(first column, count) for each strip, on several threads. Rethrows what the leftmost failure threw.
void for_each_strip(Index columns, const std::function<void(Index first, Index count)>& work);

}  // namespace quantcheck
