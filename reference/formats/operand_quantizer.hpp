// Quantizes weights or activations to FP8, int8, MXFP4, MXFP8 or NVFP4 (docs/formats/fp8.md and fp4.md).
#pragma once

#include <optional>

#include "reference/algorithm/block_quantizer.hpp"
#include "reference/formats/operand.hpp"

namespace quantcheck {

// What a quantizer is told besides the scheme.
struct OperandSettings {
  bool has_zero_point = false;
  bool has_power_scales = false;  // fp32 scales that are powers of two. Those in e8m0 always are.
  std::optional<float> cap;       // On a block's largest magnitude.
  std::optional<float> static_scale;
  int static_zero_point = 0;
  // NVFP4's. ModelOpt stores one that multiplies the block scales, and compressed-tensors one that divides them.
  float global_scale = 1;
  bool global_divides = false;
};

class OperandQuantizer : public BlockQuantizer {
 public:
  OperandQuantizer(const OperandScheme& scheme, const RoundingRules& given, const OperandSettings& settings = {});

  [[nodiscard]] BlockScale fit(const Floats& block, const Approximation& error) const override;
  [[nodiscard]] int code(float steps, const BlockScale& scale) const override;
  [[nodiscard]] double second_field(const Floats& block, const Codes& codes, const BlockScale& scale,
                                    double error) const override;

  [[nodiscard]] float largest() const override { return largest_; }

  // Its global scale is the one that multiplies.
  [[nodiscard]] Operand pack(const QuantizedBlocks& blocks) const;
  [[nodiscard]] QuantizedBlocks unpack(const Operand& operand) const;

 private:
  [[nodiscard]] BlockScale fit_under_global_scale(float maximum, const Approximation& error) const;
  [[nodiscard]] float power_scale(float maximum, float scale, const Approximation& error) const;

  OperandScheme scheme_;
  OperandSettings settings_;
  const NarrowFloat* type_;  // Null for int8.
  float largest_;
};

// From [rows, K]. Throws a DataError for a value that is not finite.
Operand quantize_operand(const OperandScheme& scheme, const Floats& values, const RoundingRules& rules,
                         const OperandSettings& settings = {});

// The rules of the best-known quantizer for such a scheme: vLLM's for activations, DeepGEMM's for blocks of FP8, and
// the OCP's for MX.
RoundingRules usual_rules(const OperandScheme& scheme, const OperandSettings& settings = {});

// ModelOpt's NVFP4 weights, whose global scale gives the largest of them the largest block scale.
Operand quantize_nvfp4_weights(const Floats& weights);

}  // namespace quantcheck
