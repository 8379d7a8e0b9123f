// How the probes of a product (products/probes.hpp) reach a format whose levels may be anything.
//
// The probes are made for small integers. So a case takes a *window* of the levels, which are within a factor of 256 of
// each other, and powers of two make them act as numbers of at most 256:
//
//   e4m3:   | 448 ... 1.75 | 1.625 ... 2^-7 | 3 * 2^-9 ... 2^-9 |
//
// The scales take that power as far as their type and the kernel's arithmetic let them, and x takes the rest.
#pragma once

#include "properties/products/arithmetic.hpp"
#include "properties/scaled/declaration.hpp"

namespace quantcheck::scaled {

struct Window {
  // The magnitudes of its levels. Zero is in every window.
  double top = 0;
  double bottom = 0;
  // In multiples of the largest power of two that divides all its levels: the most that one weight adds to a sum.
  Index quanta = 0;
  Index steps = 0;  // From its lowest level to its highest, in the least step between two.

  // A level acts as itself times 2^(scale_exponent + x_exponent).
  int scale_exponent = 0;
  int x_exponent = 0;

  [[nodiscard]] int exponent() const { return scale_exponent + x_exponent; }
};

struct Windows {
  std::vector<Window> usable;  // From the largest levels down.
  // Magnitudes that no scale and no x can bring into the range of this arithmetic.
  std::vector<double> left_out;
};

// Where there is room, the scales get 2^`scale_shift` times larger than they need be, and x as much smaller.
Windows find_windows(const Format& format, const Arithmetic& arithmetic, int scale_shift = 0);

// Whether a kernel that computes so holds scales and offsets in the type of x.
bool narrows_scales(const Arithmetic& arithmetic);
// The range of the type's normal numbers, and for all but e8m0 their precision.
FloatFormat range_of_scales(DType type);

}  // namespace quantcheck::scaled
