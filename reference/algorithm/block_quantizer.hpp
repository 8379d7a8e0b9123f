// Rounding to nearest, block by block: a block's values give its scale, and each value then gets its code.
#pragma once

#include <functional>
#include <span>

#include "reference/algorithm/rounding_rules.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {

// How far one run of a kernel with approximate operations was off. The reference is off by nothing.
struct Approximation {
  double scale = 0;       // Relative.
  double zero_point = 0;  // Relative, in the quotient that gives it.
  // A logarithm in fp32 takes a number that is close to a power of two for that power.
  bool logarithm_rounds = false;
};

struct BlockScale {
  float stored = 0;      // What the format keeps of it.
  float step = 0;        // What values are divided by: it is fp32, and includes any global scale.
  float multiplier = 0;  // Its reciprocal, as the rules compute it.
  float origin = 0;      // What is subtracted from a value first.
  double zero_point = 0;
};

// Before any packing.
struct QuantizedBlocks {
  Codes codes;     // [rows, K]
  Doubles scales;  // One for each block, as stored.
  // Likewise a zero point, GGUF's m or Q8_1's s; or 0.
  Doubles second_fields;
};

// Where a block lies. Those at the edges may be short.
struct BlockPlace {
  Index number;  // In row-major order.
  Index top;
  Index left;
  Index rows;
  Index channels;

  template <class Whole>
  [[nodiscard]] auto in(Whole& matrix) const {
    return matrix.block(top, left, rows, channels);
  }
};

class BlockQuantizer {
 public:
  BlockQuantizer(const RoundingRules& given, Index block_rows, Index block_channels)
      : rules(given), block_rows_(block_rows), block_channels_(block_channels) {}
  virtual ~BlockQuantizer() = default;

  [[nodiscard]] virtual BlockScale fit(const Floats& block, const Approximation& error) const = 0;
  // For a value that is so many steps from the origin. More steps never give a code of less value.
  [[nodiscard]] virtual int code(float steps, const BlockScale& scale) const = 0;
  // A sum of the values is off by `error` times that of their magnitudes.
  [[nodiscard]] virtual double second_field(const Floats& block, const Codes& codes, const BlockScale& scale,
                                            double error) const = 0;
  // The steps in a block's largest magnitude; or with a zero point or a minimum, in its range.
  [[nodiscard]] virtual float largest() const = 0;

  // Under a scale of 0, a zero with the value's sign.
  [[nodiscard]] float steps(float value, const BlockScale& scale) const;
  void for_each_block(Index rows, Index channels, const std::function<void(const BlockPlace&)>& visit) const;
  // Of zeros, in the shapes that such a matrix gets.
  [[nodiscard]] QuantizedBlocks blank(Index rows, Index channels) const;
  // From [rows, K]. Throws a DataError for a value that is not finite.
  [[nodiscard]] QuantizedBlocks quantize(const Floats& values) const;

  RoundingRules rules;

 protected:
  // For a step that is `maximum / largest_steps`, unless a floor or a power of two has changed it.
  [[nodiscard]] float multiplier_of(float step, float maximum, float largest_steps) const;

 private:
  // kNoGroups stands for all.
  Index block_rows_;
  Index block_channels_;
};

inline float with_error(float value, double error) { return static_cast<float>(value * (1 + error)); }

}  // namespace quantcheck
