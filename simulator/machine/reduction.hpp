// What a copy that reduces does to each element of its target.
#pragma once

#include <cstdint>

#include "simulator/ptx/types.hpp"

namespace quantcheck::sim {

struct Reduction {
  enum Operation : std::uint8_t { kAdd, kMin, kMax, kInc, kDec, kAnd, kOr, kXor };

  Operation operation = kAdd;
  Type type;
  bool flushes_subnormals = false;

  // Whether PTX defines it ("cp.reduce.async.bulk.tensor").
  [[nodiscard]] bool is_defined() const;
  // The bits above the type's are 0 in both operands, and mean nothing in the result.
  [[nodiscard]] std::uint64_t apply(std::uint64_t old, std::uint64_t value) const;
};

}  // namespace quantcheck::sim
