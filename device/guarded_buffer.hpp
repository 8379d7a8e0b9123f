// Device memory between two guard zones, which show a stray write on any device.
#pragma once

#include "device/backend.hpp"

namespace quantcheck {

class GuardedBuffer {
 public:
  GuardedBuffer(Backend& backend, std::string name, Index bytes);
  ~GuardedBuffer() { backend_->free(block_); }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  [[nodiscard]] std::byte* data() const { return block_ + kGuardBytes; }
  void poison(std::byte pattern);
  void write(const Tensor& tensor) { backend_->upload(data(), tensor.bytes()); }
  [[nodiscard]] Tensor read(const TensorSpec& spec) const;
  [[nodiscard]] std::optional<Finding> check_guards() const;

 private:
  static constexpr Index kGuardBytes = 4096;
  // A NaN in every floating type and -1 as an index, so that a stray read spoils the result too.
  static constexpr std::byte kGuardPattern{0xff};

  Backend* backend_;
  std::string name_;
  Index bytes_;
  std::byte* block_;
};

}  // namespace quantcheck
