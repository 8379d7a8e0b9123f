#include "simulator/machine/write_buffer.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::uint64_t byte_mask(std::uint64_t first, std::uint64_t count) {
  return (~std::uint64_t{0} >> (kLineBytes - count)) << first;
}

}  // namespace

std::uint64_t WriteBuffer::region_bit(const Region& region) {
  return std::uint64_t{1} << ((region.base >> kAllocationShift) % 64);
}

WriteBuffer::Line& WriteBuffer::line_at(Region& region, std::uint64_t offset) {
  if (latest_ < lines_.size() && lines_[latest_].region == &region && lines_[latest_].offset == offset)
    return lines_[latest_];
  const auto [entry, is_new] = index_.try_emplace(region.base + offset, lines_.size());
  if (is_new) lines_.push_back({.region = &region, .offset = offset});
  regions_ |= region_bit(region);
  line_filter_.set(filter_bit(region.base + offset));
  latest_ = entry->second;
  return lines_[latest_];
}

void WriteBuffer::write(Region& region, std::uint64_t offset, std::span<const std::byte> data, const std::byte* known,
                        const Origin& origin) {
  for (std::uint64_t done = 0; done < data.size();) {
    const std::uint64_t first = (offset + done) % kLineBytes;
    const std::uint64_t count = std::min(data.size() - done, kLineBytes - first);
    Line& line = line_at(region, offset + done - first);
    line.written |= byte_mask(first, count);
    std::memcpy(&line.data[first], &data[done], count);
    if (known == nullptr) {
      std::fill_n(&line.known[first], count, kAllKnown);
    } else {
      std::memcpy(&line.known[first], known + done, count);
      line.origin = origin;
    }
    done += count;
  }
}

void WriteBuffer::overlay(const Region& region, std::uint64_t offset, std::span<std::byte> data,
                          std::byte* known) const {
  const std::uint64_t first = offset % kLineBytes;
  const std::uint64_t address = region.base + offset - first;
  if (!line_filter_.test(filter_bit(address))) return;
  const auto entry = index_.find(address);
  if (entry == index_.end()) return;
  const Line& line = lines_[entry->second];
  const std::uint64_t wanted = byte_mask(first, data.size());
  if ((line.written & wanted) == wanted) {
    std::memcpy(data.data(), &line.data[first], data.size());
    std::memcpy(known, &line.known[first], data.size());
    return;
  }
  for (std::uint64_t i = 0; i < data.size(); ++i) {
    if (((line.written >> (first + i)) & 1) == 0) continue;
    data[i] = line.data[first + i];
    known[i] = line.known[first + i];
  }
}

bool WriteBuffer::commit_line(const Line& line) {
  Region& region = *line.region;
  std::byte* known = line.origin != nullptr && !region.host_visible ? region.track_known() : region.known();
  bool changed = false;
  for (std::uint64_t left = line.written; left != 0;) {
    const int first = std::countr_zero(left);
    const int count = std::countr_one(left >> first);
    left &= ~byte_mask(first, count);
    std::byte* target = region.data() + line.offset + first;
    changed = changed || std::memcmp(target, &line.data[first], count) != 0;
    std::memcpy(target, &line.data[first], count);
    if (known == nullptr) continue;
    std::memcpy(known + line.offset + first, &line.known[first], count);
    for (int i = first; line.origin != nullptr && i < first + count; ++i) {
      if (line.known[i] != kAllKnown) region.set_origin(line.offset + i, line.origin);
    }
  }
  return changed;
}

bool WriteBuffer::commit(Journal& journal) {
  if (lines_.empty()) return false;
  bool changed = false;
  for (const Line& line : lines_) {
    journal.save(*line.region, line.offset);
    changed |= commit_line(line);
  }
  lines_.clear();
  index_.clear();
  regions_ = 0;
  line_filter_.reset();
  return changed;
}

}  // namespace quantcheck::sim
