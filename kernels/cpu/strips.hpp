// The layout that the CPU's products read, whatever the format.
//
// Rows are sorted by group, and groups padded to eight rows. A strip is 64 columns, stored as one run of words: each
// holds eight rows of one column as nibbles, or four as bytes if the group has more than 4 bits.
#pragma once

#include <bit>

#include "kernels/cpu/codes.hpp"
#include "kernels/cpu/rows.hpp"

namespace kernels::cpu {

constexpr int kStripColumns = 64;
constexpr int kGroupMultiple = 8;
constexpr int kPaddingRow = -1;

constexpr int field_bits(int bits) { return bits <= 4 ? 4 : 8; }

// An fp16 scale, widened to fp32, leaves its last 13 bits for the zero point.
class ScaleAndZero {
 public:
  ScaleAndZero() = default;
  ScaleAndZero(Half scale, uint32_t zero) : bits_(std::bit_cast<uint32_t>(static_cast<float>(scale)) | zero) {}

  [[nodiscard]] float scale() const { return std::bit_cast<float>(bits_ & ~kZeroMask); }
  [[nodiscard]] int zero() const { return static_cast<int>(bits_ & kZeroMask); }

 private:
  static constexpr uint32_t kZeroMask = (1U << 13) - 1;
  uint32_t bits_ = 0;
};

struct StripGroup {
  int field_bits;
  int begin;  // The group has the padded rows [begin, end).
  int end;
  int first_word;  // Where its codes start among the words of a column.
};

// What `plan` can know. With ragged groups, the rows and words are upper bounds.
struct StripSizes {
  int64_t groups;
  int64_t rows;
  int64_t words;
};

struct Strips {
  Strips(const qc::Call& call, const StripSizes& most)
      : sizes(most), count(ceil_div(call.integer("n"), kStripColumns)) {
    Arena prepared(call.prepared<char>());
    groups = prepared.place<StripGroup>(1, sizes.groups).data;
    channels = prepared.place<int>(1, sizes.rows).data;
    scales = prepared.place<ScaleAndZero>(count, sizes.groups * kStripColumns);
    words = prepared.place<uint32_t>(count, sizes.words * kStripColumns);
    bytes = prepared.bytes();
  }

  StripSizes sizes;
  int64_t count;
  StripGroup* groups;
  int* channels;              // The input channel of each padded row, or kPaddingRow.
  Rows<ScaleAndZero> scales;  // [strips, groups, 64]
  Rows<uint32_t> words;       // [strips, words, 64]
  size_t bytes;
};

size_t product_workspace_bytes(const qc::Call& call, const Strips& strips);
void multiply(const qc::Call& call, const Strips& strips);

}  // namespace kernels::cpu
