// A tensor map says how a tensor lies in global memory, and which box of it one copy moves. Its bytes are opaque to
// programs, so this layout is ours. Triton fills one in from zeros, field by field, so no field may be a signature.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "simulator/ptx/types.hpp"

namespace quantcheck::sim {

constexpr int kMaxTensorRank = 5;
constexpr int kChunkBytes = 16;  // Bulk copies move nothing smaller.
constexpr std::uint64_t kTensorMapAlignment = 64;

// Where a swizzle that spans so many bytes, or 0, moves a shared address. Tensor copies and wgmma both use it.
constexpr std::uint64_t swizzled(std::uint64_t address, int span, int base_offset = 0) {
  constexpr int kLineShift = 7;
  if (span == 0) return address;
  return address ^ (((address >> kLineShift) - base_offset) % (span / kChunkBytes) * kChunkBytes);
}

// Sixteen bytes of a copy. The addresses are generic.
struct Chunk {
  std::uint64_t source;
  std::uint64_t target;
  int bytes_inside = kChunkBytes;  // Of a load: the others lie outside the tensor, and are filled.
};

struct TensorMap {
  // As tensormap.replace numbers them. The driver's order differs.
  enum Element : std::uint8_t { kU8, kU16, kU32, kS32, kU64, kS64, kF16, kF32, kF32Ftz, kF64, kBF16, kTF32, kTF32Ftz };
  enum Interleave : std::uint8_t { kNotInterleaved, kInterleaved16, kInterleaved32 };
  using Coordinates = std::array<std::int32_t, kMaxTensorRank>;

  std::uint64_t address;
  std::uint64_t unused;  // CUTLASS and Triton clear a bit here, to get round a fault of some drivers.
  std::array<std::uint64_t, kMaxTensorRank - 1> pitches;  // In bytes, from the second dimension on.
  std::array<std::uint32_t, kMaxTensorRank> last_indices;
  std::array<std::uint32_t, kMaxTensorRank> box;
  std::array<std::uint32_t, kMaxTensorRank> steps;
  std::uint8_t last_dimension;
  Element element;
  Interleave interleave;
  std::uint8_t swizzle;  // None, or 32, 64 or 128 bytes.
  std::uint8_t fills_with_nan;
  std::array<std::uint8_t, 15> padding;

  [[nodiscard]] int rank() const { return last_dimension + 1; }
  [[nodiscard]] Type type() const;
  [[nodiscard]] int swizzle_span() const { return swizzle == 0 ? 0 : kChunkBytes << swizzle; }
  // The first rule of cuTensorMapEncodeTiled that it breaks, or else nothing.
  [[nodiscard]] std::string_view find_fault() const;
  // The chunks of the box that starts at these coordinates, as a load moves them to that shared address.
  [[nodiscard]] std::vector<Chunk> chunks_of(const Coordinates& start, std::uint64_t shared) const;

 private:
  // The elements that a box takes along a dimension.
  [[nodiscard]] std::uint32_t count(int dimension) const;
  [[nodiscard]] std::uint64_t lines() const;
};
static_assert(sizeof(TensorMap) == 128 && std::has_unique_object_representations_v<TensorMap>);

}  // namespace quantcheck::sim
