// Converting both halves of all 32 lanes at once. Compilers do not vectorise this into the CPU's own conversions.
#pragma once

#include "simulator/lanes.hpp"

namespace quantcheck::sim {

constexpr int kHalvesPerRegister = 2 * kLanes;

struct alignas(kVectorAlignment) WidenedHalves : std::array<float, kHalvesPerRegister> {};

struct HalfCodec {
  void (*widen)(const std::uint32_t* lanes, WidenedHalves& values);
  void (*narrow)(const WidenedHalves& values, std::uint32_t* lanes);  // To nearest even, with the GPU's NaN.
};

const HalfCodec& half_codec();
const HalfCodec& bfloat_codec();

enum class HalfOperation : std::uint8_t { kOther, kAdd, kSubtract, kMultiply, kFusedMultiplyAdd };

// Computes in the CPU's registers from end to end. It declines, and writes nothing, if a result is NaN or might be
// rounded wrongly by way of fp32.
// Only a fused multiply-add reads `c`.
using HalfShortcut = bool (*)(const std::uint32_t* a, const std::uint32_t* b, const std::uint32_t* c,
                              std::uint32_t* result);
// For fp16. Null if the CPU or the operation has none.
HalfShortcut half_shortcut(HalfOperation operation);

}  // namespace quantcheck::sim
