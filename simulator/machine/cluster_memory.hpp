// Memory as one cluster sees it.
#pragma once

#include <functional>
#include <vector>

#include "simulator/checks/cluster_checks.hpp"
#include "simulator/machine/fingerprint.hpp"
#include "simulator/machine/reduction.hpp"
#include "simulator/machine/write_buffer.hpp"

namespace quantcheck::sim {

// The bytes of each lane, one lane after another.
struct alignas(kVectorAlignment) Payload {
  using Bytes = std::array<std::byte, std::size_t{kLanes} * kMaxAccessBytes>;

  Bytes data;
  Bytes twin;  // The other guess, if any bit is uninitialised.
  bool has_twin = false;
  bool uniform = false;  // Set by a load: all lanes have read the same bytes.

  [[nodiscard]] const Bytes& guess(bool is_twin) const { return is_twin && has_twin ? twin : data; }
};

struct Guesses {
  std::uint64_t value;
  std::uint64_t twin;
};

struct Request {
  Lanes<std::uint64_t> addresses;  // In the generic address space.
  Space space;
  Strength strength;
  bool counted;  // As traffic. An asynchronous copy counts when it is issued.
  int size;
  int warp;
  LaneMask lanes;
  std::uint32_t statement;
  const WarpView* issued = nullptr;  // These three are as in an Access.
  Epoch phase;
  Epoch fenced_setup;
};

class ClusterMemory {
 public:
  using Update = std::function<Guesses(int lane, Space space, Guesses old)>;

  ClusterMemory(Launch& launch, ClusterChecks& checks);
  void start(WriteBuffer& writes);

  void load(const Request& request, Payload& payload);
  void store(const Request& request, const Payload& payload, CopyStage stage = CopyStage::kNone);
  // Announces an asynchronous copy to these bytes, and leaves them as they are.
  void reserve(const Request& request);
  void update(const Request& request, const Update& change);
  // A bulk copy's store in two halves: the checks when it is issued, and the bytes when it lands.
  void announce(const Request& request, const Payload& payload, bool reduces);
  void land(const Request& request, const Payload& payload, const std::optional<Reduction>& reduction);

  void add_to(Fingerprint& fingerprint) const;

 private:
  // How a statement has moved through global memory. A loop within a loop alternates between two strides.
  struct ReadWalk {
    std::int64_t offset = 0;
    std::int64_t stride = 0;
    std::int64_t other_stride = 0;
  };

  Region* find(const Request& request, int lane);
  Region* find_shared(std::uint64_t address, SharedSet meant);
  void clear(Region& region, std::uint64_t bytes) const;
  // Null if all bits count as known.
  [[nodiscard]] const std::byte* known_bits(const Region& region) const;
  // In a replay: the known bits of a value that depends on a race.
  [[nodiscard]] std::byte doubt(std::uint64_t address) const;
  void doubt_shared(const Access& access, LaneMask lanes) const;
  void count(const Access& access) const;
  template <class Use>
  void locate(const Request& request, AccessKind kind, const Use& use);
  // Likewise, with the checks.
  template <class Use>
  void for_each_region(const Request& request, AccessKind kind, const Use& use);
  // A lane's part of an access, with this cluster's own stores, and its known bits.
  void read_current(const Access& access, int lane, std::byte* data, std::byte* known) const;
  void reduce(const Access& access, const Reduction& reduction, std::byte* data, std::byte* known) const;
  void prefetch_next(const Access& access);
  void read(const Access& access, LaneMask doubtful, Payload& payload);
  // `known` is laid out as `data`, or null if all bits are known.
  // Returns the lanes that stored to shared or local memory what was already there.
  LaneMask write(const Access& access, LaneMask lanes, const std::byte* data, const std::byte* known);
  void write_global(const Access& access, LaneMask lanes, const std::byte* data, const std::byte* known);

  Launch* launch_;
  ClusterChecks* checks_;
  WriteBuffer* writes_ = nullptr;
  std::vector<Region> shared_;              // Block after block.
  std::vector<std::int64_t> shared_reach_;  // For each, the end of what has been touched.
  std::vector<Region> local_;
  std::array<ReadWalk, 128> walks_{};  // For each statement, by its low bits.
};

}  // namespace quantcheck::sim
