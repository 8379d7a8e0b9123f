// A problem of one of the activation quantizers' contracts, read into the reference's terms.
#pragma once

#include <memory>

#include "properties/problem.hpp"
#include "properties/rounding/declared_rules.hpp"
#include "reference/algorithm/block_quantizer.hpp"

namespace quantcheck {

// The name of the input.
constexpr const char* kUnquantized = "activations";

struct Quantization {
  DeclaredRules declared;
  std::shared_ptr<const BlockQuantizer> quantizer;
  // Between the blocks and the contract's outputs.
  std::function<TensorMap(const QuantizedBlocks&)> pack;
  std::function<QuantizedBlocks(const TensorMap&)> unpack;

  // For the generator, which plants ties.
  const NarrowFloat* narrow_float = nullptr;  // Of the codes, unless they are integers.
  bool is_asymmetric = false;
  float global_scale = 0;  // The one that multiplies, where block scales are e4m3.
  bool has_fp16_scales = false;

  [[nodiscard]] TensorMap outputs_for(const Problem& problem) const;
};

// A known fault may change the rules after they are read.
using RuleChange = std::function<void(RoundingRules&)>;
using ReadQuantization = std::function<Quantization(const Problem&, const RuleChange&)>;

// [m, k]. A row that is spoiled on purpose has free results, and reads as zeros.
Floats unquantized_values(const Problem& problem);

}  // namespace quantcheck
