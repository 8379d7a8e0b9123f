// One description of y = x W + bias, for every format. The judge, the decoys, diagnosis and the benchmarks' samples all
// work on it.
//
//   x --> [scales, rotation] --> times its group's weights --> [rotation, scales] --> + bias --> [SwiGLU] --> y
#pragma once

#include <functional>
#include <optional>

#include "properties/products/arithmetic.hpp"

namespace quantcheck {

// The weights of some rows of x: of all in a dense layer, and of one expert's tokens in a layer of experts.
struct RowGroup {
  ScaledMatrix weights;  // [K, N]
  Doubles bias;          // One row; zeros if there is none. It lacks any padding columns of the weights.
};

// EXL3's steps before and after the sum. Each rotation mixes runs of 128 values, so the weights are padded to those.
struct Rotations {
  Floats input_scales;   // [1, K]
  Floats output_scales;  // [1, N]
};

struct Product {
  ScaledMatrix x;  // [K, M]: a column is a token, which gives a row of y.
  std::vector<RowGroup> groups;
  Arithmetic arithmetic;
  bool swiglu = false;
  Indices group_of_row;  // [M]; empty if all rows are in the first group.
  std::optional<Rotations> rotations;

  [[nodiscard]] Index rows() const { return x.codes.cols(); }
  [[nodiscard]] Index output_columns() const { return groups.front().bias.cols() / (swiglu ? 2 : 1); }
  [[nodiscard]] Indices rows_of(std::size_t group) const;

  [[nodiscard]] Doubles activations() const;                            // [M, K]
  [[nodiscard]] Doubles declared_weights(const RowGroup& group) const;  // With the global scale.
  // Puts y together from what `compute` gives for each group and that group's rows of x.
  [[nodiscard]] Doubles by_group(const std::function<Doubles(const RowGroup&, const Doubles& x)>& compute) const;
  // One right answer.
  [[nodiscard]] Doubles result() const;

  // Columns of y depend on each other only within runs of this many.
  [[nodiscard]] Index column_run() const;
  // The product that gives only these columns of y. They must be whole runs, in rising order.
  [[nodiscard]] Product only_columns(const Indices& columns) const;
};

// [M, K] activations that are not quantized. They must be fp32 values.
ScaledMatrix plain_activations(const Doubles& x);

// Throws an InputError unless the operands fit each other.
void require_consistent(const Product& product);

}  // namespace quantcheck
