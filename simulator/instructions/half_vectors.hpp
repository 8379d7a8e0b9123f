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

}  // namespace quantcheck::sim
