#include "properties/scaled/windows.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "properties/products/quantum.hpp"

namespace quantcheck::scaled {
namespace {

constexpr int kWindowBits = 8;
constexpr double kBeyondAnyBudget = 0x1p24;
// Before a window's power, the scales of the exact probes are at least 2^-10, and below 2^-4.
constexpr int kLeastProbeScale = -10;
constexpr int kMostProbeScale = -4;

// Powers of two, from the least to the most.
struct Exponents {
  int least;
  int most;

  void keep_within(const Exponents& other) {
    least = std::max(least, other.least);
    most = std::min(most, other.most);
  }
};

// Those that keep values from 2^least to 2^most among the format's normal numbers.
Exponents room_in(const FloatFormat& format, int least, int most) {
  return {std::ilogb(format.smallest_normal) - least, std::ilogb(format.largest) - most};
}

// As the kernel multiplies by it.
double seen_level(double level, const Arithmetic& arithmetic) {
  using enum Arithmetic::Weights;
  const bool is_rounded =
      arithmetic.weights == kRounded || arithmetic.weights == kRoundedOffset || arithmetic.weights == kRoundedTable;
  return is_rounded ? arithmetic.operands.round(level) : level;
}

bool can_be_judged(double magnitude, const Arithmetic& arithmetic) {
  // The judge counts a subnormal level as the smallest normal one, which loosens its bounds by as much.
  constexpr double kMostLoosening = 64;
  const double seen = seen_level(magnitude, arithmetic);
  if (seen == 0 || !std::isfinite(seen)) return false;
  const double loosening = arithmetic.has_bfloat_range() ? kMostLoosening : 1;
  return !arithmetic.scales_after_sum() || seen * loosening >= arithmetic.operands.smallest_normal;
}

// Divides the power between the scales and x. Returns false if they cannot take it.
bool divide_exponent(Window& window, int exponent, const Format& format, const Arithmetic& arithmetic,
                     int scale_shift) {
  // The probes' x is below 2^11. In bf16 some cases also multiply it by 2^24 or 2^-40.
  constexpr Exponents kOfHalfX{-14, 4};
  constexpr Exponents kOfBfloatX{-88, 88};
  // A kernel may add up levels times x before it applies a scale. These keep such a sum within its type.
  constexpr Exponents kOfSingleTerms{-100, 100};
  constexpr Exponents kLikedSingleTerms{-40, 40};
  constexpr Exponents kLikedHalfTerms{-4, 5};
  // A weight keeps a few bits above the subnormals, and has room for its offset.
  constexpr int kWeightBits = 4;
  constexpr int kOffsetBits = 3;

  const int top = std::ilogb(window.top);
  Exponents of_scales = room_in(range_of_scales(format.scale_type), kLeastProbeScale, kMostProbeScale);
  if (narrows_scales(arithmetic))
    of_scales.keep_within(room_in(arithmetic.operands, kLeastProbeScale, kMostProbeScale));
  if (!arithmetic.scales_after_sum()) {
    of_scales.keep_within(
        room_in(arithmetic.operands, top + kLeastProbeScale - kWeightBits, top + kMostProbeScale + kOffsetBits));
  }

  Exponents of_x = arithmetic.operands.largest > kHalfMax ? kOfBfloatX : kOfHalfX;
  of_x.keep_within({exponent - of_scales.most, exponent - of_scales.least});
  of_x.keep_within({kOfSingleTerms.least - top, kOfSingleTerms.most - top});
  if (of_x.least > of_x.most) return false;

  const Exponents terms = arithmetic.has_bfloat_range() ? kLikedSingleTerms : kLikedHalfTerms;
  const int liked = std::clamp(0, terms.least - top, terms.most - top) - scale_shift;
  window.x_exponent = std::clamp(liked, of_x.least, of_x.most);
  window.scale_exponent = exponent - window.x_exponent;
  return true;
}

Windows windows_of_integers(const Format& format, const Arithmetic& arithmetic, int scale_shift) {
  const int span = 1 << format.bits;
  const bool is_centred = format.is_signed && format.zeros != Zeros::kInteger;
  Window window{.top = static_cast<double>(is_centred ? middle_code(format.bits) : top_code(format.bits)),
                .quanta = std::max(arithmetic.pieces(0, span), arithmetic.pieces(span, span)),
                .steps = span};
  if (!divide_exponent(window, 0, format, arithmetic, scale_shift)) return {.left_out = {window.top}};
  return {.usable = {window}};
}

Index capped_ratio(double large, double small) {
  return static_cast<Index>(std::clamp(std::ceil(large / small), 1.0, kBeyondAnyBudget));
}

// Sets the window's bottom, quanta and steps, and returns the exponent that makes its levels small integers.
int measure(Window& window, const Format& format, const Arithmetic& arithmetic) {
  window.bottom = std::ldexp(window.top, -kWindowBits);
  std::vector<double> levels;
  for (const int code : format.codes) {
    const double magnitude = std::abs(format.level(code));
    if (magnitude > window.top || (magnitude != 0 && magnitude < window.bottom)) continue;
    const double seen = seen_level(format.level(code), arithmetic);
    if (levels.empty() || seen != levels.back()) levels.push_back(seen);
  }
  double quantum = kNoQuantum;
  double least_step = HUGE_VAL;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    quantum = std::min(quantum, quantum_of(levels[i]));
    if (i > 0) least_step = std::min(least_step, levels[i] - levels[i - 1]);
  }
  window.quanta = capped_ratio(window.top, quantum);
  window.steps = capped_ratio(levels.back() - levels.front(), least_step);
  // Weights that are all alike would hide a wrong index, so the smaller levels join a single one.
  if (levels.size() == 1) {
    window.bottom = 0;
    window.quanta = static_cast<Index>(kBeyondAnyBudget);
  }
  return -std::max(std::ilogb(quantum), std::ilogb(window.top) + 1 - kWindowBits);
}

}  // namespace

bool narrows_scales(const Arithmetic& arithmetic) {
  using enum Arithmetic::Weights;
  return arithmetic.weights == kRounded || arithmetic.weights == kRoundedOffset ||
         arithmetic.weights == kRoundedScale || arithmetic.operands.flushes_subnormals;
}

FloatFormat range_of_scales(DType type) {
  if (type == DType::kF8E4M3) return {kE4M3Float.fraction_bits + 1, kE4M3Float.smallest_normal(), kE4M3Float.largest()};
  return type == DType::kF8E8M0 ? kSingleFormat : format_of(type);
}

Windows find_windows(const Format& format, const Arithmetic& arithmetic, int scale_shift) {
  if (format.element().is_integer()) return windows_of_integers(format, arithmetic, scale_shift);
  std::set<double, std::greater<>> magnitudes;
  for (const int code : format.codes) magnitudes.insert(std::abs(format.level(code)));
  magnitudes.erase(0);

  Windows windows;
  for (const double magnitude : magnitudes) {
    if (!windows.usable.empty() && magnitude >= std::ldexp(windows.usable.back().top, -kWindowBits)) continue;
    Window window{.top = magnitude};
    if (can_be_judged(magnitude, arithmetic) &&
        divide_exponent(window, measure(window, format, arithmetic), format, arithmetic, scale_shift)) {
      windows.usable.push_back(window);
    } else {
      windows.left_out.push_back(magnitude);
    }
  }
  return windows;
}

}  // namespace quantcheck::scaled
