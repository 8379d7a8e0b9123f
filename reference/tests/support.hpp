#pragma once

#include <gmock/gmock.h>

#include <random>

#include "reference/matrix.hpp"

namespace quantcheck {

inline auto Rejects(const std::string& cause) { return testing::ThrowsMessage<InputError>(testing::HasSubstr(cause)); }

inline Codes random_codes(Index rows, Index columns, int bits) {
  std::mt19937 random(rows * columns + bits);
  return tabulate<int>(rows, columns, [&](Index, Index) { return random() & top_code(bits); });
}

// fp16 values from -1 to 1.
inline Floats random_values(Index rows, Index columns) {
  return (random_codes(rows, columns, 11).cast<float>().array() - 1024) / 1024;
}

}  // namespace quantcheck
