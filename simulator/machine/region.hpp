// One allocation or variable, and which of its bits have been initialised.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_set>

#include "simulator/finding.hpp"
#include "simulator/ptx/types.hpp"

namespace quantcheck::sim {

constexpr std::uint64_t kLineBytes = 64;
constexpr std::uint64_t kPageBytes = 4096;
constexpr std::byte kAllKnown{0xff};

// Uninitialised bits are followed through a kernel by computing with two guesses at them: what the memory holds, and
// a twin with those bits flipped. This turns a mask of known bits into the twin, and the twin back into the mask.
constexpr std::byte twin_or_known(std::byte data, std::byte other) { return data ^ ~other; }

// The finding to report if a stored value that was computed from uninitialised memory reaches the host.
using Origin = std::shared_ptr<const Finding>;

class Region {
 public:
  // With `copies` above 1, each thread has a copy of its own. Pages that nobody touches cost nothing.
  Region(std::string label, Space home, std::uint64_t address, std::uint64_t bytes, std::uint64_t copies = 1);

  [[nodiscard]] std::byte* data() const { return data_; }
  // A mask of the initialised bits of each byte, or null if all are.
  [[nodiscard]] std::byte* known() const { return known_.get(); }
  [[nodiscard]] std::uint64_t start() const { return base + open_begin; }
  [[nodiscard]] bool is_freed() const { return data_ == nullptr; }
  [[nodiscard]] bool is_known(std::uint64_t offset, std::uint64_t bytes) const;
  // Such as "byte 12 of 'weight' (64 bytes)".
  [[nodiscard]] std::string describe(std::int64_t offset) const;

  void set_known(std::uint64_t offset, std::uint64_t bytes);
  void set_unknown(std::uint64_t offset, std::uint64_t bytes);
  std::byte* track_known();
  void forget();  // Makes all of it unknown, and touches no page.

  // Leaves the bytes to `source` until they are needed, so that a huge input costs only the pages that are read.
  using Source = std::function<void(std::uint64_t offset, std::span<std::byte> bytes)>;
  void fill_on_demand(Source source);
  [[nodiscard]] bool is_filled_on_demand() const { return on_demand_ != nullptr; }
  // Must come before any access to such a region, on any thread.
  void demand(std::uint64_t offset, std::uint64_t bytes);

  void free();

  void set_origin(std::uint64_t offset, const Origin& origin);
  // Of the first byte in the range that holds a value computed from uninitialised memory.
  [[nodiscard]] Origin find_origin(std::uint64_t offset, std::uint64_t bytes) const;
  void copy_from(const Region& source, std::uint64_t from, std::uint64_t to, std::uint64_t bytes);

  std::string name;
  Space space;
  std::uint64_t base;
  std::uint64_t size;
  std::uint64_t thread_stride;
  // What kernels and libraries may touch.
  std::int64_t open_begin = 0;
  std::int64_t open_end;
  bool is_described = false;   // qc_sim_describe was called for it.
  bool host_visible = false;   // The host reads and writes it unseen.
  std::size_t number = 0;      // Of a shared variable, among its block's.
  bool is_pinned = false;      // Host-visible, and not managed.
  bool is_from_graph = false;  // A graph allocates it.
  int device = -1;             // Whose capacity it counts against, if any.
  // While traffic is counted.
  std::uint64_t bytes_read = 0;
  std::uint64_t sectors_read = 0;

 private:
  struct Free {
    std::uint64_t mapped_bytes;  // 0 if it is from the heap.
    void operator()(std::byte* bytes) const;
  };
  using Storage = std::unique_ptr<std::byte, Free>;
  struct OnDemand {
    Source source;
    std::mutex mutex;
    std::unordered_set<std::uint64_t> filled_pages;
  };
  struct TaintedLine {
    std::uint64_t bytes = 0;  // One bit each.
    Origin origin;
  };

  static Storage zeros(std::uint64_t bytes);
  template <class Visit>
  void for_each_origin(std::uint64_t offset, std::uint64_t bytes, Visit visit) const;

  std::uint64_t total_bytes_;
  Storage storage_;
  std::byte* data_;
  Storage known_;
  std::map<std::uint64_t, TaintedLine> tainted_;
  std::unique_ptr<OnDemand> on_demand_;
};

}  // namespace quantcheck::sim
