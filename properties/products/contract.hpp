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
  std::vector<Axis> axes;  // All but k and n. One of them, or `derive`, gives "bits".
  std::vector<Scalar> dtypes{"f16", "bf16"};
  bool has_zero_points = true;
  bool (*derive)(Scalars& choices, const Acceptance& rules) = nullptr;
  TensorMap (*generate)(Data& data, const Probe& probe) = nullptr;
  ScaledMatrix (*read)(const Problem& problem) = nullptr;  // With its rows in channel order, and n columns.

  // For the formats that are sharded as checkpoints. `shard` replaces the weights and their scalars with one rank's.
  void (*shard)(Problem& problem, const Shard& shard, bool by_rows) = nullptr;
  Index shard_multiple = 1;  // Of a shard's rows and columns.
};

Contract make_product_contract(const ProductFormat& format);

ProductProblem read_product(const Problem& problem, ScaledMatrix layer);
inline ProductProblem read_product(const ProductFormat& format, const Problem& problem) {
  return read_product(problem, format.read(problem));
}
// Replaces x with a dense one of these rows, and sets the scalars that describe it.
void set_activations(Problem& problem, const Doubles& x);

}  // namespace quantcheck
