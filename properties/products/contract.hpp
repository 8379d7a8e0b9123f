// All product contracts are one contract over different weight formats.
#pragma once

#include "properties/contract.hpp"
#include "properties/products/judge.hpp"
#include "properties/products/probes.hpp"
#include "reference/formats/sharding.hpp"

namespace quantcheck {

struct ProductFormat {
  std::string name;
  std::string weights;  // Completes "x times ...".
  std::vector<ScalarRole> scalars;
  std::vector<TensorRole> tensors;
  std::vector<std::string> matrices;  // Of those tensors, the ones that grow with K times N.
  std::vector<Axis> axes;             // All but k and n. One of them, or `derive`, gives "bits".
  std::vector<Scalar> dtypes{"f16", "bf16"};
  Element element;
  bool has_zero_points = true;
  OwnCodes own_codes = OwnCodes::kIntegers;
  std::set<Stage> stages;
  std::function<bool(Scalars& choices, const Acceptance& rules)> derive;
  std::function<TensorMap(Data& data, const Probe& probe)> generate;
  std::function<ScaledMatrix(const Problem& problem)> read;  // With its rows in channel order, and n columns.

  // For the formats that are sharded as checkpoints. `shard` replaces the weights and their scalars with one rank's.
  void (*shard)(Problem& problem, const Shard& shard, bool by_rows) = nullptr;
  Index shard_multiple = 1;  // Of a shard's rows and columns.
};

Contract make_product_contract(const ProductFormat& format);

// Gives a contract that has `product` what follows from that: its reference, its judge, its decoys and its samples.
Contract with_product_judge(Contract contract);

// For a product whose x is not quantized.
ScaledMatrix read_plain_activations(const Problem& problem);
// Drawing millions of values would take longer than a measurement. So only a few rows are drawn, and later rows are
// earlier ones, turned.
Tensor draw_many_rows(DType dtype, Index rows, const std::function<Doubles(Index rows)>& draw);

// The output's rounding hides most differences in the order of a sum. This makes the bias cancel the first row's sums,
// which leaves only their errors.
void cancel_first_row(Problem& problem, const Product& product);
// `result_among` runs the kernel on so many copies of one row.
void observe_batch_invariance(Traits& traits, const std::function<TensorMap(Index rows)>& result_among);

// Unless the kernel's rules forbid it.
void lower_to(Scalars& choices, const Acceptance& rules, const std::string& name, Index most);

constexpr Index kTallRows = 4100;
// Lowers k and n, so that a case is large in one direction at most.
void limit_work(Scalars& choices, const Acceptance& rules);
// Makes m so many, as far as the kernel's rules and the case's size allow.
void take_needed_rows(Scalars& choices, const Acceptance& rules, Index needed);

Product read_product(const ProductFormat& format, const Problem& problem);
// Replaces x with a dense one of these rows, and sets the scalars that describe it.
void set_activations(Problem& problem, const Doubles& x);

}  // namespace quantcheck
