#include "reference/algorithm/rounding_rules.hpp"

#include <algorithm>
#include <cmath>

namespace quantcheck {
namespace {

// Far less than a last place of fp32, so it moves a tie to one side and no other value across one.
double off_the_tie(float steps, RoundingRules::Ties ties) {
  using enum RoundingRules::Ties;
  constexpr double kNudge = 0x1p-40;
  if (ties == kEven) return steps;
  const bool grows = ties == kAway || (ties == kUp && steps > 0);
  return steps * (grows ? 1 + kNudge : 1 - kNudge);
}

bool gets_sign_bit(float steps, bool rounds_to_zero, RoundingRules::ZeroSign rule) {
  using enum RoundingRules::ZeroSign;
  if (rule == kDropped && rounds_to_zero) return false;
  if (steps == 0 && rule != kKept) return rule == kMinus;
  return std::signbit(steps);
}

}  // namespace

float RoundingRules::scale_of(float maximum, float largest) const {
  if (scale == Division::kReciprocal) return maximum * (1 / largest);
  if (scale == Division::kFromMaximum && maximum != 0) return 1 / (largest / maximum);
  return maximum / largest;
}

double RoundingRules::nearest_integer(float steps) const { return std::rint(off_the_tie(steps, ties)); }

int RoundingRules::nearest_code(const NarrowFloat& type, float steps) const {
  const double magnitude = std::abs(off_the_tie(steps, ties));
  int code = type.code(magnitude);
  if (!saturates && magnitude > type.largest()) {
    // Twice the value is the same code with the next exponent. The code above the largest is NaN or infinity.
    code = std::min(type.code(magnitude / 2) + (1 << type.fraction_bits), type.largest_code + 1);
  }
  return gets_sign_bit(steps, code == 0, zero_sign) ? code | type.sign_bit() : code;
}

}  // namespace quantcheck
