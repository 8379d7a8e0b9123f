#include "device/guarded_buffer.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace quantcheck {
namespace {

// Calls visit(offset in device memory, offset in the dense tensor, length) for each unbroken run of bytes.
template <class Visit>
void for_each_run(const Argument& argument, Visit visit) {
  const Shape& shape = argument.spec.shape;
  if (argument.strides.empty() || argument.spec.elements() == 0) return visit(0, 0, argument.spec.bytes());
  const Index item = dtype_size(argument.spec.dtype);
  for (Index row = 0; row < argument.spec.elements() / shape.back(); ++row) {
    Index offset = 0;
    for (Index axis = std::ssize(shape) - 2, left = row; axis >= 0; left /= shape[axis--])
      offset += left % shape[axis] * argument.strides[axis];
    visit(offset * item, row * shape.back() * item, shape.back() * item);
  }
}

}  // namespace

Index extent_in_bytes(const Argument& argument) {
  Index extent = 0;
  for_each_run(argument, [&](Index offset, Index, Index length) { extent = std::max(extent, offset + length); });
  return extent;
}

GuardedBuffer::GuardedBuffer(Backend& backend, std::string name, Index bytes, bool bare)
    : backend_(&backend),
      name_(std::move(name)),
      bytes_(bytes),
      guard_bytes_(bare && bytes != 0 ? 0 : kGuardBytes),
      block_(backend.allocate(bytes + 2 * guard_bytes_)) {
  backend.fill(block_, guard_bytes_, kGuardPattern);
  backend.fill(data() + bytes, guard_bytes_, kGuardPattern);
  backend.describe(data(), bytes, name_);
}

void GuardedBuffer::poison(std::byte pattern) {
  if (guard_bytes_ != 0) backend_->fill(data(), bytes_, pattern);
  backend_->mark_undefined(data(), bytes_);
}

void GuardedBuffer::write(const Argument& argument) {
  // Beyond this the gaps stay untouched, and so cost the simulator nothing; it knows them to be uninitialised anyway.
  constexpr Index kMostPoisonedBytes = Index{1} << 28;
  if (bytes_ != argument.spec.bytes() && bytes_ <= kMostPoisonedBytes) poison(kGuardPattern);
  for_each_run(argument, [&](Index offset, Index dense, Index length) {
    backend_->upload(data() + offset, argument.value.bytes().subspan(dense, length));
  });
}

Tensor GuardedBuffer::read(const Argument& argument) const {
  Tensor tensor(argument.spec);
  for_each_run(argument, [&](Index offset, Index dense, Index length) {
    backend_->download(tensor.bytes().subspan(dense, length), data() + offset);
  });
  return tensor;
}

std::optional<Finding> GuardedBuffer::check_guards() const {
  if (guard_bytes_ == 0) return std::nullopt;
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
