// Kernels that are functions in the test's own process.
#pragma once

#include <functional>

#include "device/subject.hpp"

namespace quantcheck {

class FunctionSubject : public Subject {
 public:
  FunctionSubject(KernelInfo info, std::function<Outcome(const Job&)> function)
      : Subject(std::move(info)), function_(std::move(function)) {}

  Outcome run(const Job& job) override { return function_(job); }

 private:
  std::function<Outcome(const Job&)> function_;
};

inline Outcome give_zeros(const Job& job) {
  TensorMap outputs;
  for (const Argument& argument : job.arguments) {
    if (argument.role != Role::kInput) outputs[argument.name] = Tensor(argument.spec);
  }
  return {.runs = {outputs}};
}

}  // namespace quantcheck
