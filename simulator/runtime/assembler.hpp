// Runs ptxas on PTX that comes without machine code for the card, as the driver would.
#pragma once

#include "simulator/runtime/cubin.hpp"

namespace quantcheck::sim {

struct Assembler {
  std::string program = "ptxas";
  std::string cache;  // A folder for the results; or empty.

  // For an architecture such as "sm_90a". Without an entry it takes them all. Throws an Abort if ptxas refuses the
  // text, or cannot be run.
  [[nodiscard]] Cubin assemble(const std::string& ptx, const std::string& architecture, const std::string& entry) const;
};

}  // namespace quantcheck::sim
