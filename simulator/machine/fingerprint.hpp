#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace quantcheck::sim {

// A hash of a sequence of things.
class Fingerprint {
 public:
  void add(std::uint64_t number) { value_ = (value_ ^ (value_ >> 29) ^ number) * 0x9e3779b97f4a7c15 + 1; }
  void add(const void* bytes, std::size_t size) {
    add(std::hash<std::string_view>()({static_cast<const char*>(bytes), size}));
  }
  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0;
};

}  // namespace quantcheck::sim
