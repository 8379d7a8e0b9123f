// The entries of faults/faults.json, for the tests and for fault_table.
#pragma once

#include "device/installation.hpp"
#include "properties/checker.hpp"

namespace quantcheck {

struct PlantedFault {
  std::string name;
  std::string kernel;
  FindingKind caught_as;
  std::string cause;            // The right diagnosis; empty if no known fault is this one.
  std::optional<Scalars> deep;  // If it needs the deep level: the choices to narrow that to.

  // On the simulator, as a GPU would hide some of them.
  [[nodiscard]] KernelReport check(const Installation& installation, std::uint64_t seed = 1) const;
};

std::vector<PlantedFault> read_planted_faults(const std::filesystem::path& list);

}  // namespace quantcheck
