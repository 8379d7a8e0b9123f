// The product of one tile of 16 x 8 sums, which is what every mma and wmma is made of. matrix.hpp has the layout.
#pragma once

#include <array>
#include <cstdint>

#include "simulator/instructions/matrix.hpp"
#include "simulator/instructions/tensor_core.hpp"

namespace quantcheck::sim {

// It is an instruction's immediate, and so must fill eight bytes.
struct TileForm {
  Element a, b, sums;
  bool saturates;
  int32_t deep_tiles;  // 1 or 2. Each has 16 bytes of a line.
};

// D = A B + C. Each pointer is to the 32 lanes of a register. D may be in any of the sources' registers.
struct TileRegisters {
  using Words = std::array<uint32_t, kMmaRows * kMmaColumns>;

  TileForm form{};
  std::array<const uint32_t*, 4> a{};  // For each deep tile: the upper eight rows, then the lower.
  std::array<const uint32_t*, 2> b{};
  std::array<const uint32_t*, 4> c{};
  std::array<uint32_t*, 4> d{};

  [[nodiscard]] int sum_registers() const { return form.sums == Element::kHalf ? 2 : 4; }

  // Sums of 32 bits, row by row. Two registers hold the even and the odd sums of eight rows.
  [[nodiscard]] Words read_c() const {
    Words sums;
    for (int half = 0; half < 2; ++half) {
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[2 * (half * kLanes + lane)] = c[2 * half][lane];
        sums[2 * (half * kLanes + lane) + 1] = c[2 * half + 1][lane];
      }
    }
    return sums;
  }

  void write_d(const Words& sums) const {
    for (int i = 0; i < 4; ++i) {
      uint32_t* result = d[i];
      const uint32_t* first = &sums[i / 2 * 2 * kLanes + i % 2];
      for (int lane = 0; lane < kLanes; ++lane) result[lane] = first[2 * lane];
    }
  }
};

using TileProduct = void (*)(const TileRegisters& tile, int architecture);

// Product::run, vectorised for this CPU.
template <class Product>
void run_compiled(const TileRegisters& tile, int architecture) {
  static const TileProduct product = compiled<Product>();
  product(tile, architecture);
}

// Refuses nothing: the form must be one that tensor cores have.
TileProduct tile_product(const TileForm& form);

// For e4m3 and e5m2 in any mixture, with fp32 or fp16 sums.
void multiply_fp8_tile(const TileRegisters& tile, int architecture);

}  // namespace quantcheck::sim
