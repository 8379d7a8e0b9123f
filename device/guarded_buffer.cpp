#include "device/guarded_buffer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "device/repetition.hpp"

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

// Calls visit(offset, buffer) for pieces of a tensor that may not fit the host's memory.
template <class Visit>
void for_each_piece(Index bytes, Visit visit) {
  constexpr Index kPieceBytes = Index{1} << 22;
  std::vector<std::byte> buffer(std::min(bytes, kPieceBytes));
  for (Index offset = 0; offset < bytes; offset += kPieceBytes)
    visit(offset, std::span(buffer).first(std::min(kPieceBytes, bytes - offset)));
}

}  // namespace

Index extent_in_bytes(const Argument& argument) {
  if (argument.strides.empty() || argument.spec.elements() == 0) return argument.spec.bytes();
  Index last = 0;
  for (std::size_t axis = 0; axis < argument.strides.size(); ++axis)
    last += (argument.spec.shape[axis] - 1) * argument.strides[axis];
  return (last + 1) * dtype_size(argument.spec.dtype);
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
  if (!argument.period.empty()) {
    return for_each_piece(bytes_, [&](Index offset, std::span<std::byte> piece) {
      write_repeated(argument, offset, piece);
      backend_->upload(data() + offset, piece);
    });
  }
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

FoldedOutput GuardedBuffer::fold(const Argument& output, const FoldedOutput* before) const {
  OutputFolder folder(output, before);
  for_each_piece(bytes_, [&](Index offset, std::span<std::byte> piece) {
    backend_->download(piece, data() + offset);
    folder.add(offset, piece);
  });
  return folder.take();
}

std::optional<Index> GuardedBuffer::find_change(const Argument& input) const {
  std::optional<Index> first;
  std::vector<std::byte> wanted;
  for_each_piece(bytes_, [&](Index offset, std::span<std::byte> piece) {
    wanted.resize(piece.size());
    write_repeated(input, offset, wanted);
    backend_->download(piece, data() + offset);
    if (!first && std::memcmp(piece.data(), wanted.data(), piece.size()) != 0)
      first = offset + (std::ranges::mismatch(piece, wanted).in1 - piece.begin());
  });
  return first;
}

std::optional<Finding> GuardedBuffer::check_guards() const {
  if (guard_bytes_ == 0) return std::nullopt;
  std::array<std::byte, kGuardBytes> guard{};
  for (const Index start : {-kGuardBytes, bytes_}) {
    backend_->download(guard, data() + start);
    const auto* changed = std::ranges::find_if(guard, [](std::byte value) { return value != kGuardPattern; });
    if (changed == guard.end()) continue;
    return Finding{FindingKind::kOutOfBounds,
                   fmt::format("byte {} of '{}' ({} bytes) was written, which is out of bounds",
                               start + (changed - guard.begin()), name_, bytes_)};
  }
  return std::nullopt;
}

}  // namespace quantcheck
