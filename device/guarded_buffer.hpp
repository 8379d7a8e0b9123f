// Device memory between two guard zones, which show a stray write on any device.
#pragma once

#include "device/backend.hpp"

namespace quantcheck {

// From its first element to the end of its last.
Index extent_in_bytes(const Argument& argument);

class GuardedBuffer {
 public:
  static constexpr Index kGuardBytes = 4096;

  // A bare one has no guard zones, and is never poisoned.
  GuardedBuffer(Backend& backend, std::string name, Index bytes, bool bare = false);
  ~GuardedBuffer() { backend_->free(block_); }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  [[nodiscard]] std::byte* data() const { return block_ + guard_bytes_; }
  void poison(std::byte pattern);
  // With strides, what lies between the rows is poisoned.
  void write(const Argument& argument);
  [[nodiscard]] Tensor read(const Argument& argument) const;
  // Both are for repeated arguments. The second gives the index of the first byte that differs from the input, if any.
  [[nodiscard]] FoldedOutput fold(const Argument& output, const FoldedOutput* before) const;
  [[nodiscard]] std::optional<Index> find_change(const Argument& input) const;
  [[nodiscard]] Index bytes() const { return bytes_; }
  [[nodiscard]] Tensor read_bytes() const { return read({.spec = {DType::kU8, {bytes_}}}); }
  [[nodiscard]] std::optional<Finding> check_guards() const;

 private:
  // A NaN in every floating type and -1 as an index, so that a stray read spoils the result too.
  static constexpr std::byte kGuardPattern{0xff};

  Backend* backend_;
  std::string name_;
  Index bytes_;
  Index guard_bytes_;
  std::byte* block_;
};

}  // namespace quantcheck
