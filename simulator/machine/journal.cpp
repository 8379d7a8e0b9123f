#include "simulator/machine/journal.hpp"

#include <algorithm>

namespace quantcheck::sim {

void Journal::save(Region& region, std::uint64_t line_offset) {
  constexpr std::size_t kMostLines = std::size_t{1} << 21;  // 128 MiB of stores.
  is_complete_ = is_complete_ && lines_.size() < kMostLines;
  if (!is_complete_) return;
  Line& line = lines_.emplace_back(&region, line_offset);
  const std::uint64_t bytes = std::min(kLineBytes, region.size - line_offset);
  std::copy_n(region.data() + line_offset, bytes, line.data.begin());
  line.known.fill(kAllKnown);
  if (region.known() != nullptr) std::copy_n(region.known() + line_offset, bytes, line.known.begin());
}

void Journal::Line::swap_with_memory() {
  const std::uint64_t bytes = std::min(kLineBytes, region->size - offset);
  std::swap_ranges(data.data(), data.data() + bytes, region->data() + offset);
  if (region->known() != nullptr) std::swap_ranges(known.data(), known.data() + bytes, region->known() + offset);
}

void Journal::undo() {
  for (std::size_t i = lines_.size(); i > 0; --i) lines_[i - 1].swap_with_memory();
}

void Journal::redo() {
  for (Line& line : lines_) line.swap_with_memory();
}

}  // namespace quantcheck::sim
