// Quantizes to the GGUF types that need no search (docs/formats/gguf.md).
#pragma once

#include "reference/formats/gguf/blocks.hpp"
#include "reference/formats/operand_quantizer.hpp"

namespace quantcheck::gguf {

// Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q8_K and MXFP4. The others choose their scales by a search.
bool can_quantize(const BlockType& type);
// Those of ggml's portable code.
RoundingRules usual_rules(const BlockType& type);

class Quantizer : public BlockQuantizer {
 public:
  // Throws Unsupported for a type that needs a search.
  Quantizer(const BlockType& type, const RoundingRules& given);

  [[nodiscard]] BlockScale fit(const Floats& block, const Approximation& error) const override;
  [[nodiscard]] int code(float steps, const BlockScale& scale) const override;
  [[nodiscard]] double second_field(const Floats& block, const Codes& codes, const BlockScale& scale,
                                    double error) const override;
  [[nodiscard]] float largest() const override;

  [[nodiscard]] Tensor pack(const QuantizedBlocks& blocks) const;
  [[nodiscard]] QuantizedBlocks unpack(const Tensor& blocks) const;

  // Where the codes lie in a block.
  enum class Kind : std::uint8_t {
    kCentred,    // Q4_0 and Q5_0: the largest magnitude gets code 0.
    kFromLeast,  // Q4_1 and Q5_1.
    kBytes,      // Q8_0 and Q8_1.
    kLongBytes,  // Q8_K.
    kFloats,     // MXFP4.
  };
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  void pack_block(const QuantizedBlocks& blocks, Index number, std::span<std::byte> bytes) const;

  const BlockType* type_;
  Kind kind_;
  OperandQuantizer floats_;
};

// From [rows, K] to U8 [rows, row_bytes], bit for bit as ggml's portable code. Throws an InputError unless each row is
// whole blocks of finite values.
Tensor quantize(const BlockType& type, const Floats& values);

}  // namespace quantcheck::gguf
