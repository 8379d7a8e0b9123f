// How judges answer, and the constants of their error bounds. docs/judges.md derives the bounds.
#pragma once

#include <fmt/format.h>

#include <limits>
#include <stdexcept>

#include "reference/numbers.hpp"

namespace quantcheck {

constexpr double kRoundoff = 0x1p-24;  // Of one fp32 operation, relative.
// What an fp32 operation may lose outright if it flushes subnormals.
constexpr double kUnderflow = std::numeric_limits<float>::min();
// What a rounding to fp16 may lose: relative, and outright among the subnormals.
constexpr double kHalfRoundoff = 0x1p-11;
constexpr double kHalfUnderflow = 0x1p-25;

// The relative error that so many roundings can add up to.
constexpr double compound(double roundings) { return roundings * kRoundoff / (1 - roundings * kRoundoff); }

// Outputs that no correct kernel can have produced.
class Mismatch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Write conditions so that NaN makes them false.
template <class... Args>
void expect(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) throw Mismatch(fmt::format(message, std::forward<Args>(args)...));
}

// Of the codes or products that were judged, for how many rounding allowed more than one answer.
struct Certainty {
  Index judged = 0;
  Index undecided = 0;
};

}  // namespace quantcheck
