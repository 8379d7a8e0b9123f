// The product of a format whose 4-bit codes index a table: W[row, column] = table[code] * scale.
//
// Such a format is one class, and one source in this folder. For W [k, n], it has:
//
//   Table                a class with a static constexpr CodeTable kTable
//   a constructor from the qc::Call, which finds its tensors
//   code(row, column)    from 0 to 15
//   scale(row, column)   fp32, and the same for each `group_size` consecutive rows
#pragma once

#include "kernels/matmul/product.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {

constexpr int kTableCodeBits = 4;
constexpr int kTableSize = 1 << kTableCodeBits;

struct CodeTable {
  float values[kTableSize];
};

// The table, rounded to T, in eight registers. Registers cannot be indexed, and shared memory would cost a load for
// each code. But prmt picks four of eight bytes by four nibbles, so it looks up four codes at once if the values' low
// and high bytes are kept apart.
template <class T>
class RegisterTable {
 public:
  __device__ explicit RegisterTable(const CodeTable& table) {
#pragma unroll
    for (int i = 0; i < kTableSize; ++i) {
      const uint32_t value = Format<T>::bits(table.values[i]);
      low_bytes_[i / kQuad] |= (value & UINT8_MAX) << (i % kQuad * 8);
      high_bytes_[i / kQuad] |= (value >> 8) << (i % kQuad * 8);
    }
  }

  // Like decode_pairs. A word's low half has the first codes of four pairs, and its high half their second ones.
  __device__ void decode(uint32_t tile, uint32_t (&pairs)[kLanePairs]) const {
    constexpr uint32_t kLowHalves = 0x5410;
    constexpr uint32_t kHighHalves = 0x7632;
    uint32_t words[Planes::words(kTableCodeBits)];
    load_lane_words<kTableCodeBits>(tile, words);
#pragma unroll
    for (int word = 0; word < Planes::words(kTableCodeBits); ++word) {
      const uint2 firsts = look_up(words[word]);
      const uint2 seconds = look_up(words[word] >> 16);
      pairs[word * kQuad] = __byte_perm(firsts.x, seconds.x, kLowHalves);
      pairs[word * kQuad + 1] = __byte_perm(firsts.x, seconds.x, kHighHalves);
      pairs[word * kQuad + 2] = __byte_perm(firsts.y, seconds.y, kLowHalves);
      pairs[word * kQuad + 3] = __byte_perm(firsts.y, seconds.y, kHighHalves);
    }
  }

 private:
  // The four 16-bit values of the four lowest nibbles.
  [[nodiscard]] __device__ uint2 look_up(uint32_t codes) const {
    constexpr uint32_t kInterleaveLow = 0x5140;
    constexpr uint32_t kInterleaveHigh = 0x7362;
    const uint32_t low = pick_bytes(low_bytes_, codes);
    const uint32_t high = pick_bytes(high_bytes_, codes);
    return {__byte_perm(low, high, kInterleaveLow), __byte_perm(low, high, kInterleaveHigh)};
  }

  // A code's three low bits pick a byte in each half of the table, and its top bit then picks the half.
  __device__ static uint32_t pick_bytes(const Quad<uint32_t>& bytes, uint32_t codes) {
    constexpr uint32_t kLowBits = 0x7777;
    constexpr uint32_t kFromSecondOperand = 0x4444;
    constexpr uint32_t kInPlace = 0x3210;
    const uint32_t from_lower = __byte_perm(bytes[0], bytes[1], codes & kLowBits);
    const uint32_t from_upper = __byte_perm(bytes[2], bytes[3], codes & kLowBits);
    return __byte_perm(from_lower, from_upper, mask_into(codes >> 1, kFromSecondOperand, kInPlace));
  }

  Quad<uint32_t> low_bytes_{};
  Quad<uint32_t> high_bytes_{};
};

template <class T, class Table>
struct TableReader : FloatScaleReader {
  RegisterTable<T> table;

  __device__ TableReader(const TileRun& run, int own_quad) : FloatScaleReader(run, own_quad), table(values()) {}

  // Device code may copy a host's constant, but not refer to it.
  __device__ static CodeTable values() {
    constexpr CodeTable kCopy = Table::kTable;
    return kCopy;
  }
};

template <class Table>
struct TableKind : FloatScales<kTableCodeBits> {
  static constexpr bool kHasTable = true;

  template <class T>
  using Reader = TableReader<T, Table>;
};

template <class TableFormat>
struct TableDecoder {
  using Kind = TableKind<typename TableFormat::Table>;

  TableFormat format;

  [[nodiscard]] __device__ uint32_t code(int row, int column) const { return format.code(row, column); }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    return {format.scale(row, column)};
  }
  __device__ static int channel(int row) { return row; }
};

template <class TableFormat>
struct TableLayer : SortedLayer {
  using SortedLayer::SortedLayer;
  using Kind = TableKind<typename TableFormat::Table>;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, kTableCodeBits, RowOrder::kNatural, kSymmetric);
  }

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    repack_sorted(call, layout, TableDecoder<TableFormat>{TableFormat(call)}, sources);
  }
};

template <class TableFormat>
qc::Kernel table_product(const char* name, const char* contract) {
  return ProductSteps<TableLayer<TableFormat>>::kernel(name, contract);
}

}  // namespace kernels
