#include "simulator/machine/tensor_map.hpp"

#include <algorithm>
#include <utility>

#include "simulator/machine/card.hpp"

namespace quantcheck::sim {

Type TensorMap::type() const {
  constexpr auto kTypes = std::to_array<Type>({{Type::kUnsigned, 8},
                                               {Type::kUnsigned, 16},
                                               {Type::kUnsigned, 32},
                                               {Type::kSigned, 32},
                                               {Type::kUnsigned, 64},
                                               {Type::kSigned, 64},
                                               {Type::kFloat, 16},
                                               sim::kF32,
                                               sim::kF32,
                                               sim::kF64,
                                               {Type::kBFloat, 16},
                                               sim::kF32,
                                               sim::kF32});
  return kTypes.at(element);
}

// cuda.h says that the step along the first dimension is ignored.
std::uint32_t TensorMap::count(int dimension) const {
  return dimension == 0 ? box[0] : (box[dimension] + steps[dimension] - 1) / steps[dimension];
}

std::uint64_t TensorMap::lines() const {
  std::uint64_t all = 1;
  for (int dimension = 1; dimension < rank(); ++dimension) all *= count(dimension);
  return all;
}

std::string_view TensorMap::find_fault() const {
  constexpr std::uint64_t kPitchLimit = std::uint64_t{1} << 40;
  constexpr std::uint32_t kMaxBoxSide = 256;
  constexpr std::uint32_t kMaxStep = 8;
  constexpr int kWidestSwizzle = 3;
  if (rank() > kMaxTensorRank) return "its rank must be from 1 to 5";
  if (element > kTF32Ftz || interleave > kInterleaved32 || swizzle > kWidestSwizzle || fills_with_nan > 1)
    return "its type, interleave, swizzle or fill is none that this card has";
  const std::uint64_t alignment = interleave == kInterleaved32 ? 2 * kChunkBytes : kChunkBytes;
  // It may be null: CUTLASS encodes such maps, and fills in their addresses on the device.
  if (address % alignment != 0) return "its address must be a multiple of 16";
  for (int dimension = 0; dimension < rank(); ++dimension) {
    if (dimension > 0 && (pitches[dimension - 1] % alignment != 0 || pitches[dimension - 1] >= kPitchLimit))
      return "each stride must be a multiple of 16 bytes, and below 2^40";
    if (box[dimension] == 0 || box[dimension] > kMaxBoxSide) return "each side of its box must be from 1 to 256";
    if (steps[dimension] == 0 || steps[dimension] > kMaxStep) return "each element stride must be from 1 to 8";
  }
  if (fills_with_nan != 0 && !type().is_float()) return "only floating-point types can be filled with NaN";
  if (interleave != kNotInterleaved) {
    if (rank() < 3) return "an interleaved tensor has at least three dimensions";
    return interleave == kInterleaved32 && swizzle != 1 ? "an interleave of 32 bytes needs a swizzle of 32" : "";
  }
  const int line_bytes = static_cast<int>(box[0]) * type().bytes();
  if (line_bytes % kChunkBytes != 0) return "a line of its box must be a multiple of 16 bytes";
  if (swizzle != 0 && line_bytes > swizzle_span()) return "a line of its box must fit its swizzle";
  return lines() * line_bytes > kCards.back().multiprocessor_shared_bytes ? "its box must fit shared memory" : "";
}

std::vector<Chunk> TensorMap::chunks_of(const Coordinates& start, std::uint64_t shared) const {
  const std::int64_t element_bytes = type().bytes();
  const std::int64_t line_bytes = box[0] * element_bytes;
  const std::int64_t row_bytes = (std::int64_t{last_indices[0]} + 1) * element_bytes;
  // With a swizzle, a line takes its whole span even if it is shorter.
  const std::int64_t line_pitch = swizzle == 0 ? line_bytes : swizzle_span();
  const std::uint64_t all_lines = lines();
  std::vector<Chunk> chunks;
  chunks.reserve(all_lines * line_bytes / kChunkBytes);
  for (std::uint32_t line = 0; line < all_lines; ++line) {
    std::uint64_t row = address;
    bool is_inside = true;
    std::uint32_t rest = line;
    for (int dimension = 1; dimension < rank(); rest /= count(dimension++)) {
      const std::int64_t index = start[dimension] + std::int64_t{rest % count(dimension)} * steps[dimension];
      is_inside = is_inside && index >= 0 && std::cmp_less_equal(index, last_indices[dimension]);
      row += index * pitches[dimension - 1];
    }
    for (std::int64_t along = 0; along < line_bytes; along += kChunkBytes) {
      const std::int64_t offset = start[0] * element_bytes + along;
      const std::int64_t left = is_inside && offset >= 0 ? row_bytes - offset : 0;
      chunks.push_back({row + offset, swizzled(shared + line * line_pitch + along, swizzle_span()),
                        static_cast<int>(std::clamp<std::int64_t>(left, 0, kChunkBytes))});
    }
  }
  return chunks;
}

}  // namespace quantcheck::sim
