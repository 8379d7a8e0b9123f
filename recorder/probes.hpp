// One small PTX kernel for each form of instruction that the simulator computes, and edge operands for it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "reference/tensor.hpp"

namespace quantcheck::recorder {

constexpr int kProbeThreads = 1024;  // One block, so that collectives see whole warps.
constexpr int kProbeSources = 4;
constexpr int kFirstArchitecture = 80;

struct Probe {
  std::string statement;           // On the registers d, a, b, c and e.
  std::vector<std::string> types;  // Of d, then of each source.
  int architecture;                // The first that has it: 89 for sm_89.

  [[nodiscard]] std::string signature() const;  // Of the sources.
  // Whether PTX allows both results for these operands.
  [[nodiscard]] bool agrees(std::uint64_t result, std::uint64_t recorded, const Tensor& operands, Index thread) const;
};

const std::vector<Probe>& all_probes();

// Entry i is named probe<i>, and takes pointers to the operands and to the results, both as 64-bit words.
std::string probe_module(std::span<const Probe> probes);
// U64 [kProbeThreads, kProbeSources]
Tensor edge_operands(const Probe& probe);

}  // namespace quantcheck::recorder
