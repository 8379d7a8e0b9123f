#pragma once

#include <string>
#include <vector>

#include "simulator/machine/card.hpp"
#include "simulator/runtime/assembler.hpp"

namespace quantcheck::sim {

struct Settings {
  std::uint64_t seed = 1;
  int threads = 1;
  Card card = cut_down(kCards[0]);
  Assembler assembler;
  std::uint64_t instruction_budget = 0;
  bool counts_traffic = false;
  std::vector<std::uint64_t> capacities{0};  // Of each device, in bytes.
};

// One of kCards, or "small". Throws an Abort for any other name.
Card card_named(std::string_view name);

// From the variables that sim.h names. Throws an Abort for a value that makes no sense.
Settings read_settings();

}  // namespace quantcheck::sim
