// EXL3's codebooks as tables (docs/formats/exl3.md, section 2).
#pragma once

#include <array>
#include <bit>

#include "kernels/cpu/rows.hpp"

namespace kernels::cpu {

constexpr int kTrellisSide = 16;
constexpr int kTrellisValues = kTrellisSide * kTrellisSide;
constexpr int kStateBits = 16;
constexpr int kStates = 1 << kStateBits;

struct alignas(kVectorBytes) CodebookTable {
  template <class Value>
  explicit CodebookTable(const Value& value_of) {
    for (uint32_t state = 0; state < kStates; ++state) values[state] = static_cast<Half>(value_of(state));
  }

  std::array<float, kStates> values;
};

// Each is made at its first use.
inline const float* codebook_values(const qc::Call& call) {
  const auto number = [](uint32_t bits) -> double { return std::bit_cast<Half>(static_cast<uint16_t>(bits)); };
  const auto folded = [&](uint32_t scrambled) {
    constexpr uint32_t kKeptBits = 0x8FFF8FFF;
    constexpr uint32_t kFlippedBits = 0x3B603B60;
    const uint32_t pair = (scrambled & kKeptBits) ^ kFlippedBits;
    return number(pair) + number(pair >> kStateBits);
  };
  if (call.text("codebook") == "3inst") {
    constexpr uint32_t kMultiplier = 89226354;
    constexpr uint32_t kIncrement = 64248484;
    static const CodebookTable table([&](uint32_t state) { return folded(kMultiplier * state + kIncrement); });
    return table.values.data();
  }
  if (call.text("codebook") == "mcg") {
    constexpr uint32_t kMultiplier = 0xCBAC1FED;
    static const CodebookTable table([&](uint32_t state) { return folded(kMultiplier * state); });
    return table.values.data();
  }
  static const CodebookTable table([&](uint32_t state) {
    constexpr uint32_t kMultiplier = 0x83DCD12D;
    constexpr int kBias = 1024;
    constexpr uint32_t kScale = 0x1EEE;
    constexpr uint32_t kShift = 0xC931;
    const auto bytes = std::bit_cast<std::array<uint8_t, 4>>(kMultiplier * state);
    return (kBias + bytes[0] + bytes[1] + bytes[2] + bytes[3]) * number(kScale) + number(kShift);
  });
  return table.values.data();
}

}  // namespace kernels::cpu
