// A cluster's bulk and tensor copies that are under way. Each is checked, and reads its source, when it is issued. It
// lands as late as the program allows:
//
//   one that counts on an mbarrier   when no warp can go on, and some warp waits for that barrier
//   one in a bulk group              at the wait_group without .read that covers it, or else when the cluster ends
//
// One that reduces into global memory then waits for the round's commit, as an atomic does.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "simulator/machine/memory_barriers.hpp"
#include "simulator/machine/tensor_map.hpp"

namespace quantcheck::sim {

struct BulkCopy {
  Place place;
  Space source_space = Space::kGlobal;
  std::vector<Chunk> chunks;
  std::optional<Reduction> reduction;
  // What a tensor map asks of a load.
  bool fills_with_nan = false;
  bool rounds_to_tf32 = false;
};

class BulkCopies {
 public:
  BulkCopies(const Launch& launch, ClusterMemory& memory, MemoryBarriers& barriers, HappensBefore& order,
             FindingLog& log)
      : launch_(&launch), memory_(&memory), barriers_(&barriers), order_(&order), log_(&log) {}

  void start();

  // Into shared memory: at the same offsets in each of the blocks of `multicast`, or without it as the addresses say.
  // Returns a phase that cannot end before the source has been read.
  Epoch send(const BulkCopy& copy, std::uint64_t barrier, std::optional<std::uint32_t> multicast);
  // For st.async and red.async, from one lane.
  void send(const Request& target, const Payload& payload, const std::optional<Reduction>& reduction,
            std::uint64_t barrier);
  // Lands the oldest copy that some warp waits for. Returns whether there was one.
  bool land_awaited();

  // Into global memory.
  void add_to_group(const BulkCopy& copy);
  // When the copies that the thread issues now will have read their sources.
  Epoch end_of_reads(int thread);
  // An empty group before a thread's first copy changes nothing, and often all threads commit one.
  void commit(int thread) {
    if (const auto found = groups_.find(thread); found != groups_.end()) ++found->second.committed;
  }
  // For all but the thread's `newest` groups.
  void wait(int thread, std::uint64_t newest, bool only_reads);
  void land_all_groups();

  [[nodiscard]] bool has_due_reductions() const { return !due_reductions_.empty(); }
  void land_due_reductions();

 private:
  // Up to 32 chunks.
  struct Piece {
    Request target;
    Payload payload;
  };
  using Pieces = std::list<Piece>;

  struct Delivery {
    Pieces pieces;
    std::optional<Reduction> reduction;
    MemoryBarrier* barrier = nullptr;
    std::int64_t bytes = 0;
    Time group = 0;
  };

  // They belong to threads, not to warps.
  struct Groups {
    int reading_agent = 0;
    int writing_agent = 0;
    Time committed = 0;
    std::list<Delivery> pending;
  };

  Groups& groups_of(int thread);
  Piece& add_piece(Pieces& pieces);
  MemoryBarrier& find_barrier(const Place& place, std::uint64_t address, std::uint64_t target);
  Pieces read_source(const BulkCopy& copy, const WarpView& view);
  void read_row_end(Request whole, int lane, int bytes, Payload& payload);
  void announce(Delivery& delivery, const WarpView& view);
  void dispatch(Delivery delivery, const Place& place, bool in_async_proxy);
  void land(Delivery& delivery);
  void land_groups(Groups& groups, Time count);

  const Launch* launch_;
  ClusterMemory* memory_;
  MemoryBarriers* barriers_;
  HappensBefore* order_;
  FindingLog* log_;
  std::list<Delivery> inbound_;   // The oldest first.
  std::map<int, Groups> groups_;  // By thread.
  std::list<Delivery> due_reductions_;
  Pieces spare_;  // A piece is large and aligned, so allocating one would cost more than filling it.
};

}  // namespace quantcheck::sim
