#pragma once

#include <algorithm>
#include <new>

#include "device/backend.hpp"

namespace quantcheck {

class HostBackend : public Backend {
 public:
  std::byte* allocate(Index bytes) override { return static_cast<std::byte*>(operator new(bytes, kAlignment)); }
  void free(std::byte* memory) noexcept override { operator delete(memory, kAlignment); }
  void upload(std::byte* to, std::span<const std::byte> from) override { std::copy_n(from.data(), from.size(), to); }
  void download(std::span<std::byte> to, const std::byte* from) override { std::copy_n(from, to.size(), to.begin()); }
  void fill(std::byte* to, Index bytes, std::byte value) override { std::fill_n(to, bytes, value); }
  void copy(std::byte* to, const std::byte* from, Index bytes) override { std::copy_n(from, bytes, to); }

 private:
  static constexpr std::align_val_t kAlignment{256};
};

}  // namespace quantcheck
