// A kernel's `accepts` rules, such as "bits=4,8 k%128 n<=4096 k%group_size". Generators steer by them, so that a narrow
// kernel gets as many cases as a general one.
#pragma once

#include <optional>

#include "reference/scalars.hpp"

namespace quantcheck {

// How far large cases take a size (docs/coverage.md).
struct SizeRange {
  // Whether a large problem can be copies of a small one along this size.
  enum Repeats : std::uint8_t {
    kNever,
    kAlways,            // And its outputs are then copies too.
    kOnlyForAddresses,  // Its outputs are not, so nothing but the simulator's checks can judge it.
  };

  Index most = 0;  // 0 if large cases leave it alone.
  Repeats repeats = kNever;
  Index unit = 1;            // A period is a multiple of this, and of what the format needs.
  Index most_generated = 0;  // With kOnlyForAddresses: up to this it is generated whole, and judged.
  std::string halved_by;     // A scalar that makes it two halves, each with copies of its own.
  std::string padded_as;     // The scalar that holds it with its padding, if there is one.
  bool is_padded = false;    // Outputs are padded to whole units, so at a ragged size they are no copies.
  std::string unit_choice;   // If given, this choice replaces `unit`.
};

// One thing that varies between cases. The simplest value comes first: a failure shrinks towards it.
struct Axis {
  enum Kind : std::uint8_t {
    kChoice,
    kSize,     // Any positive number would do, so values are moved to fit a kernel's rules.
    kReal,     // Likewise any real number from 0, which a benchmark may set.
    kSpecial,  // Each value but the first, such as a NaN in the input, gets a few cases of its own.
  };

  std::string name;
  std::vector<Scalar> values;
  Kind kind = kChoice;
  std::vector<Scalar> deep_values;  // Added at the deep level.
  int cases_per_special = 2;
  SizeRange range;
};

class Acceptance {
 public:
  // A rule may also name this: how many calls may run at the same time.
  static constexpr const char* kStreams = "streams";

  Acceptance() = default;
  // Throws an InputError for a malformed rule, or one on a scalar that is not among `scalar_names`.
  Acceptance(const std::string& text, const std::vector<std::string>& scalar_names);

  // Takes over those of its rules whose scalar has none here.
  void add_unless_ruled(const Acceptance& other);

  [[nodiscard]] std::vector<Scalar> narrow(const Axis& axis) const;
  // Rounds the scalar up to a multiple of `multiple`, and of whatever the kernel asks for.
  Index round_up(Scalars& scalars, const std::string& name, Index multiple) const;
  // An accepted size that is near this one; or if there is none, any.
  [[nodiscard]] Index nearest(const std::string& name, Index size) const;
  // The first rule that the scalars break.
  [[nodiscard]] std::optional<std::string> broken_rule(const Scalars& scalars) const;

 private:
  struct Rule {
    std::string text;
    std::string name;
    std::string relation;
    std::vector<std::string> choices;
    Index number = 0;
    std::string other;  // A scalar that takes the place of the number.

    [[nodiscard]] bool allows(const Scalar& value, Index bound) const;
  };

  [[nodiscard]] Index multiple_of(const std::string& name) const;

  std::vector<Rule> rules_;
};

}  // namespace quantcheck
