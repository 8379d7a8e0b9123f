// One allocation or variable, and which of its bits have been initialised.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "simulator/finding.hpp"
#include "simulator/ptx/types.hpp"

namespace quantcheck::sim {

constexpr std::uint64_t kLineBytes = 64;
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
  [[nodiscard]] bool is_freed() const { return data_ == nullptr; }
  [[nodiscard]] bool is_known(std::uint64_t offset, std::uint64_t bytes) const;
  // Such as "byte 12 of 'weight' (64 bytes)".
  [[nodiscard]] std::string describe(std::int64_t offset) const;

  void set_known(std::uint64_t offset, std::uint64_t bytes);
  void set_unknown(std::uint64_t offset, std::uint64_t bytes);
  std::byte* track_known();
  void reset();  // To zeros, none of them known.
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
  bool host_visible = false;  // The host reads and writes it unseen.
  int device = -1;            // Whose capacity it counts against, if any.
  // While traffic is counted.
  std::uint64_t bytes_read = 0;
  std::uint64_t sectors_read = 0;

 private:
  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };
  using Storage = std::unique_ptr<std::byte, Free>;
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
};

}  // namespace quantcheck::sim
