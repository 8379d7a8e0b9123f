// What a kernel with a given fault would compute, as a change to the reference.
#pragma once

#include "properties/contract.hpp"
#include "properties/products/judge.hpp"

namespace quantcheck {

// The hooks that are set apply in this order.
struct Alteration {
  std::string detail;  // Completes "the outputs are those of a kernel that ...".
  std::function<void(Problem&)> inputs;
  std::function<void(ScaledMatrix&)> layer;               // Of a product or a dequantizer.
  std::function<void(ScaledMatrix&)> scaled_activations;  // These are of a product alone.
  std::function<void(Doubles& x)> activations;
  std::function<void(Doubles& bias)> bias;
  std::function<void(Product&)> product;
  // A group's rows of y, bit for bit.
  std::function<Doubles(const Product&, const RowGroup&, const Doubles& x)> compute;
  std::function<double(double, const FloatFormat&)> rounding = [](double y, const FloatFormat& io) {
    return io.round(y);
  };
  std::function<void(TensorMap& expected)> outputs;  // Where they are judged by equality.
  Index values_per_element = 1;                      // What a reproduced element counts for, where only some are.
};

// For each output, whether each element differs.
using Differences = std::map<std::string, std::vector<bool>>;

// Against the altered reference. A judge that only knows right from wrong marks every element or none.
// Empty if the alteration makes no sense for this problem.
std::optional<Differences> compare_with_altered(const Contract& contract, Problem problem, const Alteration& alteration,
                                                const TensorMap& outputs);

Index count_differences(const Differences& differences);
inline bool is_judged_by_element(const Contract& contract) {
  return contract.has_arithmetic() || contract.settle_order || contract.is_own || contract.judge == nullptr;
}

}  // namespace quantcheck
