// A contract's reference, measured as if it were a kernel.
#pragma once

#include <chrono>

#include "device/runner/timed_kernel.hpp"
#include "properties/contract.hpp"

namespace quantcheck::bench {

class TimedReference : public TimedKernel {
 public:
  TimedReference(const Contract& contract, const Job& job) : contract_(&contract), problem_{job.scalars} {
    for (const Argument& argument : job.arguments) {
      bytes_ += argument.spec.bytes();
      if (argument.role != Role::kOutput) problem_.inputs[argument.name] = argument.value;
    }
  }

  void replace(const std::string& input, const Tensor& value) override { problem_.inputs.at(input) = value; }
  Timing time(Mode /*mode*/, Index calls, Queuing /*queuing*/) override {
    const auto start = std::chrono::steady_clock::now();
    for (Index call = 0; call < calls; ++call) outputs_ = contract_->expected(problem_);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return {taken.count(), taken.count()};
  }
  Counts count() override { return {}; }
  TensorMap outputs() override { return outputs_; }
  Index bytes() override { return bytes_; }

 private:
  const Contract* contract_;
  Problem problem_;
  TensorMap outputs_;
  Index bytes_ = 0;
};

}  // namespace quantcheck::bench
