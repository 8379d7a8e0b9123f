// Turns a function of single values into an instruction over 32 lanes.
#pragma once

#include <bit>
#include <type_traits>
#include <utility>

#include "simulator/host_isa.hpp"
#include "simulator/program/instruction.hpp"

namespace quantcheck::sim {

template <class T>
using LaneOf = std::conditional_t<sizeof(T) == sizeof(std::uint64_t), std::uint64_t, std::uint32_t>;

// GPUs return this NaN from every fp32 operation, whatever the payloads of its operands.
constexpr std::uint32_t kCanonicalNan = 0x7fffffff;

template <class T>
T from_lane(LaneOf<T> lane) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(lane);
  } else {
    return static_cast<T>(lane);
  }
}

template <class T>
LaneOf<T> to_lane(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    constexpr auto kNan = static_cast<LaneOf<T>>(std::is_same_v<T, float> ? kCanonicalNan : ~std::uint64_t{0} >> 1);
    return value != value ? kNan : std::bit_cast<LaneOf<T>>(value);
  } else {
    return static_cast<LaneOf<T>>(value);
  }
}

// The function also sees the garbage in inactive lanes, so it must be defined for all operands.
template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Sources>
struct Lanewise<Function, Result (Function::*)(Sources...) const> {
  static constexpr bool kWideResult = sizeof(Result) == sizeof(std::uint64_t);

  static bool accepts(const std::array<bool, sizeof...(Sources)>& wide) {
    return wide == std::array<bool, sizeof...(Sources)>{(sizeof(Sources) == sizeof(std::uint64_t))...};
  }

  static void run(const Instruction& instruction, RegisterFile registers, LaneMask /*lanes*/) {
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      over_lanes(registers.at<LaneOf<Result>>(instruction.result()),
                 registers.at<LaneOf<Sources>>(instruction.operands[1 + kIndex])...);
    }(std::index_sequence_for<Sources...>());
  }

 private:
  static void over_lanes(LaneOf<Result>* results, const LaneOf<Sources>*... sources) {
    // A result may be the same register as a source, but lanes never overlap otherwise.
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane)
      results[lane] = to_lane<Result>(Function()(from_lane<Sources>(sources[lane])...));
  }
};

}  // namespace quantcheck::sim
