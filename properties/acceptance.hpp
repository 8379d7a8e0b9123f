// A kernel's `accepts` rules, such as "bits=4,8 k%128 n<=4096". Generators steer by them, so that a narrow kernel
// gets as many cases as a general one.
#pragma once

#include <optional>

#include "device/scalars.hpp"

namespace quantcheck {

// One thing that varies between cases. The simplest value comes first: a failure shrinks towards it.
struct Axis {
  enum Kind : std::uint8_t {
    kChoice,
    kSize,     // Any positive number would do, so values are moved to fit a kernel's rules.
    kSpecial,  // Each value but the first, such as a NaN in the input, gets a few cases of its own.
  };

  std::string name;
  std::vector<Scalar> values;
  Kind kind = kChoice;
  std::vector<Scalar> deep_values;  // Added at the deep level.
  int cases_per_special = 2;
};

class Acceptance {
 public:
  Acceptance() = default;
  // Throws an InputError for a malformed rule, or one on a scalar that is not among `scalar_names`.
  Acceptance(const std::string& text, const std::vector<std::string>& scalar_names);

  [[nodiscard]] std::vector<Scalar> narrow(const Axis& axis) const;
  // Rounds the scalar up to a multiple of `multiple`, and of whatever the kernel asks for.
  Index round_up(Scalars& scalars, const std::string& name, Index multiple) const;
  // The first rule that the scalars break.
  [[nodiscard]] std::optional<std::string> broken_rule(const Scalars& scalars) const;

 private:
  struct Rule {
    std::string text;
    std::string name;
    std::string relation;
    std::vector<std::string> choices;
    Index number = 0;

    [[nodiscard]] bool allows(const Scalar& value) const;
  };

  [[nodiscard]] Index multiple_of(const std::string& name) const;

  std::vector<Rule> rules_;
};

}  // namespace quantcheck
