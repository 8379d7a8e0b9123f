#include "simulator/machine/region.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <vector>

namespace quantcheck::sim {
namespace {

constexpr std::uint64_t kAllocationAlignment = 256;  // As cudaMalloc promises.

std::byte* align_allocation(std::byte* start) {
  return start + (-reinterpret_cast<std::uintptr_t>(start) % kAllocationAlignment);
}

}  // namespace

void Region::Free::operator()(std::byte* bytes) const {
  if (mapped_bytes == 0) return std::free(bytes);
  munmap(bytes, mapped_bytes);
}

// Huge ones may exceed the host's memory, as long as few of their pages are touched.
Region::Storage Region::zeros(std::uint64_t bytes) {
  constexpr std::uint64_t kLeastMappedBytes = std::uint64_t{1} << 20;
  if (bytes < kLeastMappedBytes) {
    Storage storage(static_cast<std::byte*>(std::calloc(bytes + 1, 1)));
    if (storage == nullptr) throw std::bad_alloc();
    return storage;
  }
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages), Free{bytes}};
}

Region::Region(std::string label, Space home, std::uint64_t address, std::uint64_t bytes, std::uint64_t copies)
    : name(std::move(label)),
      space(home),
      base(address),
      size(bytes),
      thread_stride(copies > 1 ? bytes : 0),
      open_end(static_cast<std::int64_t>(bytes)),
      total_bytes_(bytes * copies),
      storage_(zeros(total_bytes_ + kAllocationAlignment)),
      data_(align_allocation(storage_.get())),
      known_(zeros(total_bytes_)) {}

bool Region::is_known(std::uint64_t offset, std::uint64_t bytes) const {
  if (known_ == nullptr || bytes == 0) return true;
  const std::byte* first = known() + offset;
  return *first == kAllKnown && std::memcmp(first, first + 1, bytes - 1) == 0;
}

std::string Region::describe(std::int64_t offset) const {
  return fmt::format("byte {} of {} ({} bytes)",
                     static_cast<std::int64_t>(static_cast<std::uint64_t>(offset) - open_begin), name,
                     open_end - open_begin);
}

void Region::set_known(std::uint64_t offset, std::uint64_t bytes) {
  if (bytes == total_bytes_) {
    known_.reset();
    tainted_.clear();
  }
  if (known_ != nullptr) std::fill_n(known() + offset, bytes, kAllKnown);
}

void Region::set_unknown(std::uint64_t offset, std::uint64_t bytes) {
  if (bytes == total_bytes_) return forget();
  std::fill_n(track_known() + offset, bytes, std::byte{});
  tainted_.erase(tainted_.lower_bound(offset / kLineBytes),
                 tainted_.lower_bound((offset + bytes + kLineBytes - 1) / kLineBytes));
}

std::byte* Region::track_known() {
  if (known_ == nullptr) {
    known_ = zeros(total_bytes_);
    std::fill_n(known(), total_bytes_, kAllKnown);
  }
  return known();
}

void Region::forget() {
  known_ = zeros(total_bytes_);
  tainted_.clear();
  on_demand_.reset();
}

void Region::fill_on_demand(Source source) {
  forget();
  on_demand_ = std::make_unique<OnDemand>(std::move(source));
}

void Region::demand(std::uint64_t offset, std::uint64_t bytes) {
  if (on_demand_ == nullptr) return;
  const std::scoped_lock lock(on_demand_->mutex);
  for (std::uint64_t page = offset / kPageBytes; page * kPageBytes < offset + bytes; ++page) {
    if (!on_demand_->filled_pages.insert(page).second) continue;
    const std::uint64_t begin = std::max<std::uint64_t>(page * kPageBytes, open_begin);
    const std::uint64_t end = std::min<std::uint64_t>((page + 1) * kPageBytes, open_end);
    if (begin >= end) continue;
    on_demand_->source(begin - open_begin, {data_ + begin, data_ + end});
    std::fill(track_known() + begin, track_known() + end, kAllKnown);
  }
}

void Region::free() {
  set_known(0, total_bytes_);
  on_demand_.reset();
  storage_.reset();
  data_ = nullptr;
}

void Region::set_origin(std::uint64_t offset, const Origin& origin) {
  TaintedLine& line = tainted_[offset / kLineBytes];
  line.bytes |= std::uint64_t{1} << (offset % kLineBytes);
  line.origin = origin;
}

// Stops when visit(offset, origin) returns false.
template <class Visit>
void Region::for_each_origin(std::uint64_t offset, std::uint64_t bytes, Visit visit) const {
  const std::uint64_t end = offset + bytes;
  for (auto line = tainted_.lower_bound(offset / kLineBytes); line != tainted_.end() && line->first * kLineBytes < end;
       ++line) {
    const std::uint64_t start = line->first * kLineBytes;
    for (std::uint64_t at = std::max(start, offset); at < std::min(start + kLineBytes, end); ++at) {
      const bool tainted = ((line->second.bytes >> (at - start)) & 1) != 0 && !is_known(at, 1);
      if (tainted && !visit(at, line->second.origin)) return;
    }
  }
}

Origin Region::find_origin(std::uint64_t offset, std::uint64_t bytes) const {
  Origin found;
  for_each_origin(offset, bytes, [&](std::uint64_t, const Origin& origin) {
    found = origin;
    return false;
  });
  return found;
}

void Region::copy_from(const Region& source, std::uint64_t from, std::uint64_t to, std::uint64_t bytes) {
  std::memmove(data_ + to, source.data_ + from, bytes);
  if (host_visible || source.is_known(from, bytes)) return set_known(to, bytes);
  std::vector<std::pair<std::uint64_t, Origin>> origins;
  source.for_each_origin(from, bytes, [&](std::uint64_t at, const Origin& origin) {
    origins.emplace_back(at - from + to, origin);
    return true;
  });
  std::memmove(track_known() + to, source.known() + from, bytes);
  for (const auto& [at, origin] : origins) set_origin(at, origin);
}

}  // namespace quantcheck::sim
