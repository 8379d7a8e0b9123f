// Writes GGUF files, sound or not. It shares no code with the reader.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reference/numbers.hpp"

namespace quantcheck {

template <class T>
std::string raw_bytes(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

inline std::string gguf_string(const std::string& text) { return raw_bytes<std::uint64_t>(text.size()) + text; }

struct GgufDraft {
  // The numbers of some types of values, and of tensors.
  enum Value : std::uint8_t { kU8 = 0, kU16 = 2, kU32 = 4, kI32 = 5, kString = 8, kArray = 9 };
  enum Type : std::uint8_t { kF32 = 0, kF16 = 1, kQ41 = 3, kQ80 = 8, kIq2Xxs = 16, kInt32 = 26, kMxfp4 = 39 };

  struct Entry {
    std::string name;
    std::uint32_t type;
    std::vector<std::uint64_t> extents;  // Fastest first.
    std::string data;
    std::optional<std::uint64_t> offset;  // What the header says, if not where the data lies.
  };

  static std::string array_start(Value type, std::uint64_t count) {
    return raw_bytes<std::uint32_t>(type) + raw_bytes(count);
  }

  // Blocks of Q8_0, whose codes count from -16 to 15.
  static Entry ramps(const std::string& name, std::uint64_t k = 64, std::uint64_t n = 2, float scale = 0.5) {
    std::string block = raw_bytes(half_bits(scale));
    for (int code = -16; code < 16; ++code) block += static_cast<char>(code);
    Entry entry{name, kQ80, {k, n}};
    for (std::uint64_t i = 0; i < k * n / 32; ++i) entry.data += block;
    return entry;
  }

  GgufDraft& add(const std::string& key, std::uint32_t type, const std::string& value) {
    pairs.push_back(gguf_string(key) + raw_bytes(type) + value);
    return *this;
  }

  [[nodiscard]] std::string bytes() const {
    constexpr Index kAlignment = 32;
    const auto padded = [](std::string text) {
      return text.append(round_up(std::ssize(text), kAlignment) - text.size(), '\0');
    };
    std::string header =
        "GGUF" + raw_bytes(version) + raw_bytes<std::uint64_t>(tensors.size()) + raw_bytes<std::uint64_t>(pairs.size());
    std::string data;
    for (const std::string& pair : pairs) header += pair;
    for (const Entry& tensor : tensors) {
      header += gguf_string(tensor.name) + raw_bytes<std::uint32_t>(tensor.extents.size());
      for (const std::uint64_t extent : tensor.extents) header += raw_bytes(extent);
      header += raw_bytes(tensor.type) + raw_bytes(tensor.offset.value_or(data.size()));
      data += padded(tensor.data);
    }
    return padded(header) + data;
  }

  std::vector<Entry> tensors{ramps("a.weight"), ramps("b.weight")};
  std::vector<std::string> pairs;
  std::uint32_t version = 3;
};

}  // namespace quantcheck
