#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace quantcheck {

// Bad usage or unreadable input: exit status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Well-formed, but beyond what can be checked: exit status 3.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Why values cannot be quantized. A kernel writes the same numbers to its `status` tensor.
enum class DataFault : std::uint8_t { kNone = 0, kNotFinite = 1, kNotInvertible = 2, kOutOfRange = 3 };

// Values from which upstream would silently produce garbage.
class DataError : public InputError {
 public:
  DataError(DataFault fault, const std::string& message) : InputError(message), fault_(fault) {}
  [[nodiscard]] DataFault fault() const { return fault_; }

 private:
  DataFault fault_;
};

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) reject(message, std::forward<Args>(args)...);
}

}  // namespace quantcheck
