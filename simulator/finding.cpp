#include "simulator/finding.hpp"

#include <fmt/ranges.h>

namespace quantcheck::sim {

std::string describe(const Coordinates& coordinates) { return fmt::format("({})", fmt::join(coordinates, ", ")); }

std::string Finding::message() const {
  std::string text = kernel;
  if (thread != kNowhere) text += fmt::format(", block {}, thread {}", describe(block), describe(thread));
  if (!source.empty()) text += fmt::format(", at {}", source);
  return text.empty() ? detail : text + ": " + detail;
}

}  // namespace quantcheck::sim
