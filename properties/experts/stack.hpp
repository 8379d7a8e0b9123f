// A dense product's layer, once for each expert, along a leading axis of every tensor.
#pragma once

#include "properties/experts/contracts.hpp"

namespace quantcheck {

class ExpertStack {
 public:
  // The names of its tensors start with `prefix`.
  ExpertStack(DenseProduct dense, std::string prefix) : dense_(std::move(dense)), prefix_(std::move(prefix)) {}

  [[nodiscard]] const Contract& dense() const { return *dense_; }
  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  [[nodiscard]] std::vector<TensorRole> tensors() const;
  [[nodiscard]] std::vector<std::string> weights() const;  // Those whose bytes a benchmark counts.
  // The dense product's axes, without those that are named or concern a batch or its ranks.
  [[nodiscard]] std::vector<Axis> axes_without(std::vector<std::string> names) const;
  // Derives the dense product's scalars from its choices. Its x is [m, k] even where it could have a batch.
  bool derive(Scalars& choices, const Acceptance& rules) const;

  // The layer for the dense product's choices, and with it that product's x. As far as a second allows, all experts
  // differ; the used ones come first.
  TensorMap draw(Data& data, const Scalars& choices, const Indices& used) const;

  // The dense problem of one expert. `tokens` has the dense product's scalars, notes and x.
  [[nodiscard]] Problem expert(Problem tokens, const TensorMap& stacked, Index number) const;
  // With a group for each expert that has a row. If `columns` are given, the product gives only those.
  [[nodiscard]] Product read(Problem tokens, const TensorMap& stacked, const Indices& expert_of_row,
                             const Indices& columns = {}) const;

 private:
  DenseProduct dense_;
  std::string prefix_;
};

// The scalars of a dense product that describe x and y, and not its layer.
bool describes_rows(const std::string& scalar);

}  // namespace quantcheck
