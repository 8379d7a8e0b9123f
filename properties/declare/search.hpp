// Finds the tightest arithmetic that a kernel meets, whatever it declares now (docs/declaring.md).
#pragma once

#include "properties/checker.hpp"
#include "properties/declare/accuracy.hpp"

namespace quantcheck {

// One key of a declaration that was found.
struct DeclaredPart {
  std::string pair;
  bool is_default = false;  // Then the line leaves it out.
  std::string effect;
  // What shows that the tightest value would not do: that pair, a finding under it, and the case. Or all are empty.
  std::string refuted_pair;
  std::string mismatch;
  std::string mismatch_case;
};

struct FoundDeclaration {
  // The check under the declaration in its `kernel`. That was found if this passed. Otherwise it is only the one that
  // shows the fault best.
  KernelReport report;
  bool is_unexplained = false;  // Every declaration refuses its outputs, or is too loose.
  int tried = 0;
  std::string too_loose;  // The tightest that refuses none of its outputs, if that would pass wrong ones too.

  std::vector<DeclaredPart> parts;
  std::vector<std::string> notes;  // On what cannot be told apart.
  std::vector<MeasuredError> errors;
};

// The contract must have keys. Throws an InputError if the kernel's other declarations make no sense.
FoundDeclaration find_declaration(Subject& subject, const CheckOptions& options);

}  // namespace quantcheck
