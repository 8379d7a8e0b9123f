// The words of global memory through which a launch's blocks synchronise. An atomic or volatile write after a fence
// releases what came before the fence, and an atomic or volatile read receives all releases to that word so far.
// Only ordered accesses come here, so it needs no lock.
#pragma once

#include <map>
#include <unordered_map>

#include "simulator/checks/knowledge.hpp"

namespace quantcheck::sim {

class Flags {
 public:
  void release(std::uint64_t address, std::uint64_t cluster, const Knowledge& released, const Proxied& proxied);
  [[nodiscard]] Received receive(std::uint64_t address) const;
  // How far a thread that has `received` is ordered after the agents of `cluster`, and after its proxy fences.
  [[nodiscard]] Knowledge knowledge_of(std::uint64_t cluster, const FlagCounts& received) const;

 private:
  struct Flag {
    std::uint32_t releases = 0;
    Received carried;  // Those releases, and what their threads had received.
  };
  struct Release {
    std::uint32_t position;  // Among the releases of its flag.
    Clock clock;             // With the cluster's earlier releases to that flag.
    Proxied proxied;
  };

  std::unordered_map<std::uint64_t, Flag> flags_;
  std::unordered_map<std::uint64_t, std::map<std::uint64_t, std::vector<Release>>> by_cluster_;  // Then by flag.
};

}  // namespace quantcheck::sim
