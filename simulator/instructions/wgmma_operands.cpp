#include "simulator/instructions/wgmma_operands.hpp"

#include <cstring>

#include "simulator/machine/tensor_map.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

// PTX manual, "Matrix Descriptor Format". An operand is made of atoms of eight lines, each as long as the swizzle's
// span, or 16 bytes without one. A line runs along K, or if the operand is transposed along M or N.
class MatrixDescriptor {
 public:
  MatrixDescriptor(uint64_t bits, bool is_transposed)
      : start_(field(bits, 0)), base_offset_(static_cast<int>(bits >> 49) % 8) {
    constexpr std::array kSpans{0, 128, 64, 32};
    span_ = kSpans[bits >> 62];
    if (span_ == 0 && is_transposed) {
      atom_across_ = field(bits, 16);
      atom_along_ = field(bits, 32);
    } else {
      atom_along_ = field(bits, 16);
      atom_across_ = field(bits, 32);
    }
  }

  // Of the chunk that lies `along` bytes into a line.
  [[nodiscard]] uint64_t address(uint32_t line, uint32_t along) const {
    const uint32_t line_bytes = span_ == 0 ? kChunkBytes : span_;
    const int shift = std::countr_zero(line_bytes);
    const uint64_t atom = line / kFragmentSide * atom_across_ + (along >> shift) * atom_along_;
    return swizzled(start_ + atom + ((line % kFragmentSide) << shift) + (along & (line_bytes - 1)), span_,
                    base_offset_);
  }

 private:
  // Fourteen bits, in units of a chunk.
  static uint64_t field(uint64_t bits, int position) { return (bits >> position) % (1 << 14) * kChunkBytes; }

  uint64_t start_;
  int base_offset_;
  int span_;
  uint64_t atom_along_;
  uint64_t atom_across_;
};

void place_bytes(WgmmaOperand& operand, int line, int at, const std::byte* data, const std::byte* twin, int bytes) {
  std::memcpy(&operand.lines[line][at], data, bytes);
  if (twin == nullptr || std::memcmp(data, twin, bytes) == 0) return;
  operand.has_unknown = true;
  for (int i = 0; i < bytes; ++i) operand.unknown[line] |= (data[i] == twin[i] ? 0U : 1U) << (at + i);
}

}  // namespace

// Each request is for 16 lines. Only 16-bit types can be transposed, and then a chunk has one element of eight lines.
void read_operand(Warp& warp, Request request, uint64_t descriptor, bool is_transposed, int first, int count,
                  WgmmaOperand& operand) {
  constexpr int kLinesAtOnce = kLanes * kChunkBytes / kWgmmaLineBytes;
  constexpr int kElementBytes = 2;
  constexpr int kDepth = kWgmmaLineBytes / kElementBytes;
  const MatrixDescriptor layout(descriptor, is_transposed);
  const uint64_t base = with_rank(kSharedBase, warp.rank());
  for (int line = first; line < first + count; line += kLinesAtOnce) {
    const int chunks = 2 * std::min(kLinesAtOnce, first + count - line);
    request.lanes = kAllLanes >> (kLanes - chunks);
    for (int lane = 0; lane < kLanes; ++lane) {
      request.addresses[lane] =
          base + (is_transposed ? layout.address(lane % kDepth, line * kElementBytes + lane / kDepth * kChunkBytes)
                                : layout.address(line + lane / 2, lane % 2 * kChunkBytes));
    }
    Payload payload;
    warp.memory().load(request, payload);
    const auto place = [&](int to_line, int at, int from, int bytes) {
      place_bytes(operand, to_line, at, &payload.data[from], payload.has_twin ? &payload.twin[from] : nullptr, bytes);
    };
    for (int lane = 0; lane < chunks; ++lane) {
      if (!is_transposed) place(line + lane / 2, lane % 2 * kChunkBytes, lane * kChunkBytes, kChunkBytes);
      for (int i = 0; is_transposed && i < kFragmentSide; ++i)
        place(line + lane / kDepth * kFragmentSide + i, lane % kDepth * kElementBytes,
              lane * kChunkBytes + i * kElementBytes, kElementBytes);
    }
  }
}

// A fragment has 16 bytes of each of eight rows. They go down the rows first.
void read_operand(Warp& warp, std::span<const uint32_t> fragments, int first, WgmmaOperand& operand) {
  for (int i = 0; i < std::ssize(fragments); ++i) {
    for (int row = 0; row < kFragmentSide; ++row) {
      const std::ptrdiff_t from = std::ptrdiff_t{row} * kChunkBytes;
      place_bytes(operand, first + i % 2 * kFragmentSide + row, i / 2 * kChunkBytes,
                  warp.registers().at<std::byte>(fragments[i]) + from,
                  warp.has_twin() ? warp.twin().at<std::byte>(fragments[i]) + from : nullptr, kChunkBytes);
    }
  }
}

}  // namespace quantcheck::sim
