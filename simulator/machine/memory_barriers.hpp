// The mbarriers of a cluster. A phase of one ends when all its arrivals have come, and as many bytes have landed as
// were expected. A wait that sees this follows those arrivals and copies, and no others.
//
// A barrier's eight bytes are opaque, and here hold only a signature. Its initialisation writes them and every other
// operation reads them, so the checks of shared memory find a barrier that is used too early or overwritten.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "simulator/machine/cluster_memory.hpp"

namespace quantcheck::sim {

class Warp;

struct MemoryBarrier {
  int agent = 0;
  bool is_valid = false;
  Epoch setup;           // Of the warp that initialised it.
  Time first_phase = 0;  // The setup counts as the phase before. Phases count on when it is initialised again.
  Time phase = 0;
  std::int64_t arrivals = 0;  // Of each phase.
  Meeting arriving;
  Meeting completed;

  // Of the present phase.
  std::int64_t pending = 0;
  std::int64_t expected_bytes = 0;
  std::int64_t landed_bytes = 0;
  std::int64_t bytes_in_flight = 0;
  bool has_had_copies = false;
  Place latest_count;            // Where bytes were last expected or sent.
  std::map<int, Place> pollers;  // The warps that have found it unfinished.

  std::vector<std::optional<Time>> seen_by;  // For each warp: the phase that its latest wait passed in.

  [[nodiscard]] Epoch epoch() const { return {agent, phase}; }
  [[nodiscard]] bool is_awaited_in_vain() const { return pending == 0 && bytes_in_flight == 0 && !pollers.empty(); }
};

class MemoryBarriers {
 public:
  MemoryBarriers(ClusterMemory& memory, HappensBefore& order, FindingLog& log, std::vector<Warp>& warps)
      : memory_(&memory), order_(&order), log_(&log), warps_(&warps) {}

  void start() { barriers_.clear(); }
  void initialise(const Request& request, const std::uint32_t* counts);
  // fence.mbarrier_init: it releases the setups that the warp knows of, and no other write.
  void release_setups(int warp);
  // The one at the address that all lanes of the request have. Throws an Abort if there is none.
  MemoryBarrier& find(Request request);

  // Each may end the phase.
  void arrive(MemoryBarrier& barrier, const Place& place, std::int64_t count, bool drops);
  void expect_bytes(MemoryBarrier& barrier, const Place& place, std::int64_t bytes);
  void complete_bytes(MemoryBarrier& barrier, std::int64_t bytes);
  void on_copy_landed(MemoryBarrier& barrier, std::int64_t bytes);

  void pass(MemoryBarrier& barrier, int warp);

  // A wait that gives up after some time lets a cluster end with a phase whose copies were too few.
  void require_all_bytes() const;
  // What the barriers show to be wrong, if no warp can go on.
  [[nodiscard]] std::optional<Finding> explain_deadlock() const;
  void add_to(Fingerprint& fingerprint) const;

 private:
  void end_phase_if_complete(MemoryBarrier& barrier);
  [[nodiscard]] Finding miscount(const MemoryBarrier& barrier) const;

  ClusterMemory* memory_;
  HappensBefore* order_;
  FindingLog* log_;
  std::vector<Warp>* warps_;
  std::map<std::uint64_t, MemoryBarrier> barriers_;  // By address.
};

}  // namespace quantcheck::sim
