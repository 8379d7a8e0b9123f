// %tid and its kin: values that are fixed when a block starts.
#pragma once

#include <cstdint>
#include <string_view>

#include "simulator/machine/card.hpp"
#include "simulator/program/launch_shape.hpp"

namespace quantcheck::sim {

struct ThreadIdentity {
  const LaunchShape* shape;
  const Card* card;
  Extent block;
  Extent thread;
  std::uint32_t warp;
  std::uint32_t lane;
  std::uint32_t rank;  // Of the block, in its cluster.
};

using SpecialRegister = std::uint32_t (*)(const ThreadIdentity&);

// Null for any other name.
SpecialRegister find_special_register(std::string_view name);
bool is_clock(std::string_view name);
// True for those that PTX defines and the simulator lacks, such as %gridid.
bool is_unsupported_special_register(std::string_view name);

}  // namespace quantcheck::sim
