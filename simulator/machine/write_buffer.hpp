// A block's stores to global memory, held back until its round ends. Blocks that run side by side therefore read the
// same memory however the host's threads are scheduled.
#pragma once

#include <array>
#include <bitset>
#include <unordered_map>
#include <vector>

#include "simulator/machine/journal.hpp"
#include "simulator/machine/region.hpp"

namespace quantcheck::sim {

class WriteBuffer {
 public:
  // `known` is null if all bits are, and then `origin` is not used.
  void write(Region& region, std::uint64_t offset, std::span<const std::byte> data, const std::byte* known,
             const Origin& origin);

  [[nodiscard]] bool may_hold(const Region& region) const { return (regions_ & region_bit(region)) != 0; }
  // Replaces the bytes that this block has stored to. The range must lie within one line.
  void overlay(const Region& region, std::uint64_t offset, std::span<std::byte> data, std::byte* known) const;

  // Returns whether memory changed.
  bool commit(Journal& journal);

 private:
  struct Line {
    Region* region;
    std::uint64_t offset;
    std::uint64_t written = 0;  // One bit for each byte.
    Origin origin;              // Set if any bit was unknown.
    std::array<std::byte, kLineBytes> data;
    std::array<std::byte, kLineBytes> known;
  };

  static constexpr std::size_t kFilterBits = 4093;  // A prime, as lines are often a power of two apart.

  static std::uint64_t region_bit(const Region& region);
  static std::size_t filter_bit(std::uint64_t address) { return address / kLineBytes % kFilterBits; }
  static bool commit_line(const Line& line);
  Line& line_at(Region& region, std::uint64_t offset);

  std::vector<Line> lines_;
  std::unordered_map<std::uint64_t, std::size_t> index_;  // By address.
  std::uint64_t regions_ = 0;                             // A one-word Bloom filter.
  std::bitset<kFilterBits> line_filter_;                  // Likewise, and it saves most searches of the index.
  std::size_t latest_ = 0;
};

}  // namespace quantcheck::sim
