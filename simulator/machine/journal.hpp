// What a launch has overwritten in global memory, so that it can be run again from its start.
#pragma once

#include <array>
#include <deque>

#include "simulator/machine/region.hpp"

namespace quantcheck::sim {

class Journal {
 public:
  void save(Region& region, std::uint64_t line_offset);
  [[nodiscard]] bool is_complete() const { return is_complete_; }

  // Memory goes back to how it was, and then forward again.
  void undo();
  void redo();

 private:
  struct Line {
    Region* region;
    std::uint64_t offset;
    std::array<std::byte, kLineBytes> data;
    std::array<std::byte, kLineBytes> known;

    void swap_with_memory();
  };

  std::deque<Line> lines_;
  bool is_complete_ = true;
};

}  // namespace quantcheck::sim
