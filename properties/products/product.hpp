// One description of y = x W + bias, for every format. The judge, the decoys, diagnosis and the benchmarks' samples all
// work on it.
//
//   x --> [scales, rotation] --> times its group's weights --> [rotation, scales] --> + bias --> [router weight]
//     --> [SwiGLU] --> y
#pragma once

#include <functional>
#include <optional>

#include "properties/products/arithmetic.hpp"

namespace quantcheck {

// EXL3's steps before and after the sum. Each rotation mixes runs of 128 values, so the weights are padded to those.
struct Rotations {
  Floats input_scales;   // [1, K]
  Floats output_scales;  // [1, N]
};

// The weights of some rows of y: of all in a dense layer, and of one expert's routes in a layer of experts.
struct RowGroup {
  ScaledMatrix weights;  // [K, N]
  Doubles bias;          // One row; zeros if there is none. It lacks any padding columns of the weights.
  std::optional<Rotations> rotations;
};

struct Product {
  static constexpr int kNoGroup = -1;  // Such a row of y is 0.

  ScaledMatrix x;  // [K, M]: a column is a token.
  std::vector<RowGroup> groups;
  Arithmetic arithmetic;
  bool swiglu = false;
  // For each row of y. If one is empty, all rows are in the first group; row i is token i's; there is no such factor.
  Indices group_of_row;
  Indices token_of_row;
  std::vector<double> router_weights;
  // [M, K], or empty: how far from its value in x an earlier product may have left each activation.
  Doubles x_radii;

  [[nodiscard]] Index rows() const { return token_of_row.empty() ? x.codes.cols() : std::ssize(token_of_row); }
  [[nodiscard]] Index token_of(Index row) const { return token_of_row.empty() ? row : token_of_row[row]; }
  [[nodiscard]] int group_of(Index row) const { return group_of_row.empty() ? 0 : group_of_row[row]; }
  [[nodiscard]] double router_weight(Index row) const;  // As the kernel declares that it holds it.
  [[nodiscard]] bool is_rotated() const { return groups.front().rotations.has_value(); }
  [[nodiscard]] Index output_columns() const { return groups.front().bias.cols() / (swiglu ? 2 : 1); }
  [[nodiscard]] Indices rows_of(std::size_t group) const;

  [[nodiscard]] Doubles activations() const;                            // [M, K]
  [[nodiscard]] Doubles declared_weights(const RowGroup& group) const;  // With the global scale.
  // Puts y together from what `compute` gives for each group. It gets a dense product of that group's rows.
  [[nodiscard]] Doubles by_group(const std::function<Doubles(const Product& dense)>& compute) const;
  // One right answer, and the same before its last rounding.
  [[nodiscard]] Doubles result() const;
  [[nodiscard]] Doubles unrounded_result() const;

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
