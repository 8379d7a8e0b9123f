// GPTQ's codes cannot be compared with a reference's: one rounding that falls the other way changes all later ones.
// But a kernel's own result fixes the errors that it propagated, and so the values that it must have rounded.
#pragma once

#include <functional>

#include "properties/judges/verdict.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {

// Values that an fp32 kernel held, give or take.
struct Estimate {
  Doubles values;
  Doubles margins;

  static Estimate exactly(const Doubles& known) { return {known, Doubles::Zero(known.rows(), known.cols())}; }
  [[nodiscard]] Doubles lowest() const { return values - margins; }
  [[nodiscard]] Doubles highest() const { return values + margins; }
};

// All matrices are in sorted row order.
class Replay {
 public:
  Replay(Doubles weights, Doubles quantized, const Doubles& upper);

  // Some rows as they were once the errors of the first `corrected_by` rows had reached them.
  [[nodiscard]] Estimate rows_before(Index first, Index count, Index corrected_by) const;

  // code_of(k, n, value) must not fall as the value rises. `names` gives the row that a message calls sorted row k.
  Certainty judge_codes(const Codes& codes, const Indices& names,
                        const std::function<int(Index, Index, double)>& code_of) const;

 private:
  Doubles weights_;
  Doubles quantized_;
  Doubles upper_;
  Doubles inverse_;  // Of upper_.
  Doubles errors_;
  Doubles roundoff_;  // What the sum behind each value may have lost.
};

}  // namespace quantcheck
