#include "device/guarded_buffer.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace quantcheck {

GuardedBuffer::GuardedBuffer(Backend& backend, std::string name, Index bytes)
    : backend_(&backend), name_(std::move(name)), bytes_(bytes), block_(backend.allocate(bytes + 2 * kGuardBytes)) {
  backend.fill(block_, kGuardBytes, kGuardPattern);
  backend.fill(data() + bytes, kGuardBytes, kGuardPattern);
  backend.describe(data(), bytes, name_);
}

void GuardedBuffer::poison(std::byte pattern) {
  backend_->fill(data(), bytes_, pattern);
  backend_->mark_undefined(data(), bytes_);
}

Tensor GuardedBuffer::read(const TensorSpec& spec) const {
  Tensor tensor(spec);
  backend_->download(tensor.bytes(), data());
  return tensor;
}

std::optional<Finding> GuardedBuffer::check_guards() const {
  std::array<std::byte, kGuardBytes> guard{};
  for (const Index start : {-kGuardBytes, bytes_}) {
    backend_->download(guard, data() + start);
    const auto* changed = std::ranges::find_if(guard, [](std::byte value) { return value != kGuardPattern; });
    if (changed == guard.end()) continue;
    return Finding{"out_of_bounds", fmt::format("byte {} of '{}' ({} bytes) was written, which is out of bounds",
                                                start + (changed - guard.begin()), name_, bytes_)};
  }
  return std::nullopt;
}

}  // namespace quantcheck
