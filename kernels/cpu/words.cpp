// Plain codes to and from the words of each layout (docs/formats/gptq-awq.md, sections 2, 3 and 5).
#include <array>
#include <cstring>

#include "kernels/cpu/codes.hpp"
#include "kernels/cpu/rows.hpp"

namespace kernels::cpu {
namespace {

constexpr int kWordNibbles = 8;

// Columns [begin, end) of all `rows` rows of codes.
struct WordStrip {
  Rows<uint8_t> codes;
  Rows<uint32_t> words;
  int64_t rows;
  int64_t begin;
  int64_t end;
  int bits;
};

// GPTQ: each column is a stream of bits, so a code lies in one row of words, or in two.
void unpack_streams(const WordStrip strip) {
  const uint32_t top = (1U << strip.bits) - 1;
  for (int64_t row = 0; row < strip.rows; ++row) {
    const int64_t bit = row * strip.bits;
    const int shift = static_cast<int>(bit % kWordBits);
    const uint32_t* __restrict low = strip.words[bit / kWordBits];
    const uint32_t* __restrict high = strip.words[(bit + strip.bits - 1) / kWordBits];
    uint8_t* __restrict codes = strip.codes[row];
    if (shift + strip.bits <= kWordBits) {
      for (int64_t n = strip.begin; n < strip.end; ++n) codes[n] = (low[n] >> shift) & top;
    } else {
      for (int64_t n = strip.begin; n < strip.end; ++n)
        codes[n] = ((low[n] >> shift) | (high[n] << (kWordBits - shift))) & top;
    }
  }
}

void pack_streams(const WordStrip strip) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    const int64_t bit = row * strip.bits;
    const int shift = static_cast<int>(bit % kWordBits);
    const uint8_t* __restrict codes = strip.codes[row];
    uint32_t* __restrict low = strip.words[bit / kWordBits];
    const uint32_t kept = shift == 0 ? 0 : ~0U;
    for (int64_t n = strip.begin; n < strip.end; ++n) low[n] = (low[n] & kept) | (uint32_t{codes[n]} << shift);
    const bool straddles = shift != 0 && shift + strip.bits > kWordBits;
    if (!straddles) continue;
    uint32_t* __restrict next = strip.words[bit / kWordBits + 1];
    for (int64_t n = strip.begin; n < strip.end; ++n) next[n] = uint32_t{codes[n]} >> (kWordBits - shift);
  }
}

// AWQ's GEMM: a word's lower half holds the even ones of eight columns, and its upper half the odd ones.
//   nibble  7 6 5 4 3 2 1 0
//   column  7 5 3 1 6 4 2 0
// So its bytes 0 and 2 give columns 0 to 3, and its bytes 1 and 3 give columns 4 to 7.
constexpr uint32_t kEvenBytes = 0x00ff00ff;
constexpr uint32_t kLowNibbles = 0x0f0f0f0f;

// Between two bytes at bits 0 and 16, and their four nibbles in the order of the columns, one in each byte.
uint32_t spread_nibbles(uint32_t pair) {
  const uint32_t adjacent = (pair | (pair >> 8)) & 0xffff;
  return (adjacent | (adjacent << 12)) & kLowNibbles;
}
uint32_t gather_nibbles(uint32_t bytes) {
  const uint32_t adjacent = (bytes | (bytes >> 12)) & 0xffff;
  return (adjacent | (adjacent << 8)) & kEvenBytes;
}

void unpack_gemm_words(const WordStrip strip) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    const uint32_t* __restrict words = strip.words[row];
    uint8_t* __restrict codes = strip.codes[row];
    for (int64_t i = strip.begin / kWordNibbles; i < strip.end / kWordNibbles; ++i) {
      const uint32_t first = spread_nibbles(words[i] & kEvenBytes);
      const uint32_t second = spread_nibbles((words[i] >> 8) & kEvenBytes);
      std::memcpy(codes + i * kWordNibbles, &first, sizeof(first));
      std::memcpy(codes + i * kWordNibbles + sizeof(first), &second, sizeof(second));
    }
  }
}

void pack_gemm_words(const WordStrip strip) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    const uint8_t* __restrict codes = strip.codes[row];
    uint32_t* __restrict words = strip.words[row];
    for (int64_t i = strip.begin / kWordNibbles; i < strip.end / kWordNibbles; ++i) {
      uint32_t first = 0;
      uint32_t second = 0;
      std::memcpy(&first, codes + i * kWordNibbles, sizeof(first));
      std::memcpy(&second, codes + i * kWordNibbles + sizeof(first), sizeof(second));
      words[i] = gather_nibbles(first) | (gather_nibbles(second) << 8);
    }
  }
}

// The other layouts permute the codes of a tile into a run of words.
struct TileOrder {
  static constexpr int kMostCodes = 1024;

  int rows = 0;
  int columns = 0;
  bool has_row_for_columns = false;           // Whether a row of words holds a column of tiles, and not a row of them.
  std::array<int64_t, kMostCodes> offsets{};  // For each field of the words in turn: where its code lies in the tile.
};

TileOrder gemv_order(int64_t stride) {
  TileOrder order{.rows = kWordNibbles, .columns = 1, .has_row_for_columns = true};
  for (int k = 0; k < order.rows; ++k) order.offsets[k] = k * stride;
  return order;
}

// Each column has 16 elements of four nibbles, whose rows are 8 apart.
TileOrder gemv_fast_order(int64_t stride) {
  TileOrder order{.rows = 64, .columns = 4, .has_row_for_columns = true};
  for (int field = 0; field < order.rows * order.columns; ++field) {
    const int element = field / 4 % 16;
    const int k = element / 8 * 32 + field % 4 * 8 + element % 8;
    order.offsets[field] = k * stride + field / order.rows;
  }
  return order;
}

// Each of 32 lanes has the eight codes of its mma fragments, in each of four blocks of 16 columns.
TileOrder marlin_order(int64_t stride, int bits) {
  constexpr std::array kNibbleOrder{0, 2, 4, 6, 1, 3, 5, 7};
  constexpr std::array kByteOrder{0, 2, 1, 3, 4, 6, 5, 7};
  TileOrder order{.rows = 16, .columns = 64};
  for (int field = 0; field < order.rows * order.columns; ++field) {
    const int lane = field / 32;
    const int block = field / 8 % 4;
    const int element = (bits == 4 ? kNibbleOrder : kByteOrder)[field % 8];
    const int k = lane % 4 * 2 + element % 2 + element / 2 % 2 * 8;
    const int n = block * 16 + element / 4 * 8 + lane / 4;
    order.offsets[field] = k * stride + n;
  }
  return order;
}

template <bool kPacks, int kBits>
void move_tiles(const WordStrip strip, const TileOrder& order) {
  constexpr int kFields = kWordBits / kBits;
  const int tile_words = order.rows * order.columns / kFields;
  for (int64_t down = 0; down < strip.rows / order.rows; ++down) {
    for (int64_t across = strip.begin / order.columns; across < strip.end / order.columns; ++across) {
      uint8_t* __restrict tile = strip.codes[down * order.rows] + across * order.columns;
      uint32_t* __restrict words =
          order.has_row_for_columns ? strip.words[across] + down * tile_words : strip.words[down] + across * tile_words;
      for (int i = 0; i < tile_words; ++i) {
        uint32_t word = kPacks ? 0 : words[i];
        for (int field = 0; field < kFields; ++field) {
          uint8_t& code = tile[order.offsets[i * kFields + field]];
          if constexpr (kPacks) word |= uint32_t{code} << (field * kBits);
          if constexpr (!kPacks) code = (word >> (field * kBits)) & ((1U << kBits) - 1);
        }
        if constexpr (kPacks) words[i] = word;
      }
    }
  }
}

template <bool kPacks>
void move_codes(const qc::Call& call) {
  const std::string_view layout = call.text("layout");
  const auto bits = static_cast<int>(call.integer("bits"));
  const WordStrip whole{
      rows_of<uint8_t>(call, "codes"), rows_of<uint32_t>(call, "words"), call.integer("k"), 0, 0, bits};
  TileOrder order;
  if (layout == "awq_gemv") order = gemv_order(whole.codes.stride);
  if (layout == "awq_gemv_fast") order = gemv_fast_order(whole.codes.stride);
  if (layout == "marlin") order = marlin_order(whole.codes.stride, bits);

  for_each_piece(call.integer("n"), kTaskColumns, [&](int64_t begin, int64_t end) {
    WordStrip strip = whole;
    strip.begin = begin;
    strip.end = end;
    if constexpr (kPacks) {
      if (layout == "gptq") return pack_streams(strip);
      if (layout == "awq") return pack_gemm_words(strip);
    } else {
      if (layout == "gptq") return unpack_streams(strip);
      if (layout == "awq") return unpack_gemm_words(strip);
    }
    if (bits == 4) return move_tiles<kPacks, 4>(strip, order);
    move_tiles<kPacks, 8>(strip, order);
  });
}

const qc::Registration kCodesPack(host_kernel("codes.pack.cpu", "codes.pack", move_codes<true>));
const qc::Registration kCodesUnpack(host_kernel("codes.unpack.cpu", "codes.unpack", move_codes<false>));

}  // namespace
}  // namespace kernels::cpu
