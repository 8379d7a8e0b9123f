// Inputs that make a product's sums exact under the declared arithmetic, and that expose a fault (docs/products.md).
#pragma once

#include "properties/data.hpp"
#include "properties/notes.hpp"
#include "properties/products/arithmetic.hpp"

namespace quantcheck {

// Puts +-1 into a matrix of zeros, so that every channel is in one contiguous run and in one strided row. With too few
// rows for that, rows get more terms than the least.
void cover_channels(Random& random, Doubles& x, Index least_terms, Index most_terms);
Index rows_to_cover(Index channels, Index terms);

// Choices that take the place of what a Probe would work out from the element. Its levels must then act as numbers of
// at most 256. The first is the most quanta that one weight adds to a sum, at the scale 1. The second is how many of
// the least step between two levels the widest difference has.
constexpr const char* kLevelQuanta = "level_quanta";
constexpr const char* kLevelSteps = "level_steps";

class Probe {
 public:
  // From the choices probe, arithmetic, dtype, bits, k and swiglu.
  Probe(const Scalars& choices, const Element& element);

  // The rows of x that show every weight.
  [[nodiscard]] Index needed_rows() const;
  Doubles activations(Data& data, Index rows) const;
  Doubles bias(Data& data, Index columns, DType dtype) const;

  // If so, every scale must be a small multiple of unit(), of either sign: 1, 2 or 4 will do for all such probes.
  [[nodiscard]] bool wants_powers_of_two() const {
    return kind_ != ProbeKind::kOneHot && kind_ != ProbeKind::kTwoHot && kind_ != ProbeKind::kDense;
  }
  [[nodiscard]] float unit() const;
  [[nodiscard]] float largest_scale() const;
  void choose_scales(Data& data, Floats& scales) const;
  // What the declared arithmetic keeps out of the data, as sentences.
  [[nodiscard]] std::vector<std::string> narrowing() const;

 private:
  // The most that the magnitudes in a row of x may add up to, if its sums are to fit `precision` bits.
  [[nodiscard]] Index budget(int precision, int pieces) const;
  [[nodiscard]] Index exact_budget() const;
  [[nodiscard]] Index cover_terms() const;
  void fill_cover(Random& random, Doubles& x) const;
  void fill_width(Random& random, Doubles& x) const;
  void fill_pair(Random& random, Doubles& x) const;
  void fill_fractions(Random& random, Doubles& x) const;
  void fill_outlier(Random& random, Doubles& x) const;
  void fill_two_hot(Random& random, Doubles& x) const;

  ProbeKind kind_;
  Arithmetic arithmetic_;
  int pieces_ = 0;         // The most quanta that a weight's pieces have together, at the scale 1.
  int steps_ = 0;          // How many of the least step between two levels the widest difference has.
  double most_level_ = 0;  // No level is larger.
  Index channels_;
  bool swiglu_;
};

}  // namespace quantcheck
