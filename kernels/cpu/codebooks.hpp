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

struct alignas(sizeof(float) * kVectorFloats) CodebookTable {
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
    const uint32_t pair = (scrambled & 0x8FFF8FFF) ^ 0x3B603B60;
    return number(pair) + number(pair >> kStateBits);
  };
  if (call.text("codebook") == "3inst") {
    static const CodebookTable table([&](uint32_t state) { return folded(89226354 * state + 64248484); });
    return table.values.data();
  }
  if (call.text("codebook") == "mcg") {
    static const CodebookTable table([&](uint32_t state) { return folded(0xCBAC1FED * state); });
    return table.values.data();
  }
  static const CodebookTable table([&](uint32_t state) {
    const auto bytes = std::bit_cast<std::array<uint8_t, 4>>(0x83DCD12D * state);
    return (1024 + bytes[0] + bytes[1] + bytes[2] + bytes[3]) * number(0x1EEE) + number(0xC931);
  });
  return table.values.data();
}

}  // namespace kernels::cpu
