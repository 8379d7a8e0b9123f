#include "reference/formats/awq/layout.hpp"

#include <algorithm>

#include "reference/formats/bit_stream.hpp"

namespace quantcheck::awq {
namespace {

constexpr Index kGemvStepRows = 128;

// Returns the group size.
Index require_awq_layer(const ScaledMatrix& layer) {
  require(layer.bits == kBits, "AWQ has 4 bits, not {}", layer.bits);
  require_consistent(layer);
  require_codes(layer.codes, kBits, "codes");
  require_codes(layer.zeros, kBits, "zeros");
  const Index rows = layer.codes.rows();
  const Index groups = layer.scales.rows();
  require(groups > 0 && rows % groups == 0 && layer.g_idx == consecutive_groups(rows, rows / groups),
          "AWQ cannot express groups that are unequal or out of order");
  return rows / groups;
}

template <class T>
Matrix<T> pad_rows(const Matrix<T>& matrix, Index rows) {
  Matrix<T> padded = Matrix<T>::Zero(rows, matrix.cols());
  padded.topRows(matrix.rows()) = matrix;
  return padded;
}

struct FastPosition {
  Index row, column, shift;
};

FastPosition fast_position(Index k, Index n) {
  return {n / kFastTileColumns,
          k / kFastTileRows * kFastTileRows + 16 * (n % kFastTileColumns) + 8 * (k / 32 % 2) + k % 8,
          kBits * (k / 8 % 4)};
}

void require_fast_tiles(Index rows, Index columns) {
  require(rows % kFastTileRows == 0 && columns % kFastTileColumns == 0,
          "AWQ GEMV-fast needs K to be a multiple of 64 and N of 4, not {} and {}", rows, columns);
}

Codes codes_of(const GemvFast& packed, Index group_size) {
  Codes codes = unpack_fast_codes(packed.qweight);
  require_shape(packed.scales, padded_groups(codes.rows(), group_size), codes.cols(), "scales");
  require_shape(packed.offsets, padded_groups(codes.rows(), group_size), codes.cols(), "qzeros");
  return codes;
}

}  // namespace

void require_whole_groups(Index rows, Index group_size) {
  require(group_size > 0 && rows % group_size == 0, "AWQ's group size {} must divide K = {}", group_size, rows);
}

bool is_gemv_group_size(Index group_size) {
  return group_size >= kGemvStepRows || group_size == 64 || group_size == 32;
}

Index padded_groups(Index rows, Index group_size) {
  require_whole_groups(rows, group_size);
  require(is_gemv_group_size(group_size), "AWQ's GEMV layouts need a group size of 32, 64 or at least 128, not {}",
          group_size);
  const Index word_multiple = std::max<Index>(1, kGemvStepRows / group_size);
  return round_up(rows / group_size, kNibblesPerWord * word_multiple);
}

Gemm pack_gemm(const ScaledMatrix& layer) {
  require_awq_layer(layer);
  return {interleave_nibbles(pack_rows(layer.codes, kBits)), interleave_nibbles(pack_rows(layer.zeros, kBits)),
          layer.scales};
}

ScaledMatrix unpack_gemm(const Gemm& packed) {
  const Index rows = packed.qweight.rows();
  const Index groups = packed.scales.rows();
  require(groups > 0 && rows % groups == 0, "{} groups do not divide K = {}", groups, rows);
  ScaledMatrix layer{kBits, unpack_rows(deinterleave_nibbles(packed.qweight), kBits),
                     unpack_rows(deinterleave_nibbles(packed.qzeros), kBits), packed.scales,
                     consecutive_groups(rows, rows / groups)};
  require_consistent(layer);
  return layer;
}

Gemv pack_gemv(const ScaledMatrix& layer) {
  const Index padded = padded_groups(layer.codes.rows(), require_awq_layer(layer));
  return {pack_rows(layer.codes.transpose(), kBits), pack_rows(pad_rows(layer.zeros, padded).transpose(), kBits),
          pad_rows(layer.scales, padded).transpose()};
}

ScaledMatrix unpack_gemv(const Gemv& packed, Index group_size) {
  const Codes codes = unpack_rows(packed.qweight, kBits).transpose();
  const Index padded = padded_groups(codes.rows(), group_size);
  require_shape(packed.scales, codes.cols(), padded, "scales");
  require_shape(packed.qzeros, codes.cols(), padded / kNibblesPerWord, "qzeros");
  const Index groups = codes.rows() / group_size;
  return {kBits, codes, unpack_rows(packed.qzeros, kBits).leftCols(groups).transpose(),
          packed.scales.leftCols(groups).transpose(), consecutive_groups(codes.rows(), group_size)};
}

Words pack_fast_codes(const Codes& codes) {
  require_fast_tiles(codes.rows(), codes.cols());
  Words qweight = Words::Zero(codes.cols() / kFastTileColumns, codes.rows());
  for (Index k = 0; k < codes.rows(); ++k) {
    for (Index n = 0; n < codes.cols(); ++n) {
      const FastPosition at = fast_position(k, n);
      qweight(at.row, at.column) |= codes(k, n) << at.shift;
    }
  }
  return qweight;
}

Codes unpack_fast_codes(const Words& qweight) {
  const Index rows = qweight.cols();
  const Index columns = qweight.rows() * kFastTileColumns;
  require_fast_tiles(rows, columns);
  return tabulate<int>(rows, columns, [&](Index k, Index n) {
    const FastPosition at = fast_position(k, n);
    return qweight(at.row, at.column) >> at.shift & top_code(kBits);
  });
}

GemvFast pack_gemv_fast(const ScaledMatrix& layer) {
  const Index columns = layer.codes.cols();
  const Index padded = padded_groups(layer.codes.rows(), require_awq_layer(layer));
  const Floats offsets = tabulate<float>(layer.scales.rows(), columns, [&](Index group, Index n) {
    return -round_to_half(layer.scales(group, n) * static_cast<float>(layer.zeros(group, n)));
  });
  return {pack_fast_codes(layer.codes), pad_rows(offsets, padded), pad_rows(layer.scales, padded)};
}

ScaledMatrix unpack_gemv_fast(const GemvFast& packed, Index group_size) {
  const Codes codes = codes_of(packed, group_size);
  const Index groups = codes.rows() / group_size;
  const Codes zeros = tabulate<int>(groups, codes.cols(), [&](Index group, Index n) {
    for (int zero = 0; zero <= top_code(kBits); ++zero) {
      if (packed.offsets(group, n) == -round_to_half(packed.scales(group, n) * static_cast<float>(zero))) return zero;
    }
    reject("qzeros[{}, {}] is not its scale times a zero point", group, n);
  });
  return {kBits, codes, zeros, packed.scales.topRows(groups), consecutive_groups(codes.rows(), group_size)};
}

Floats dequantize_gemv_fast(const GemvFast& packed, Index group_size) {
  const Codes codes = codes_of(packed, group_size);
  // An offset is a small multiple of its scale's last place, so the sum is exact in fp32 and rounds once.
  return tabulate<float>(codes.rows(), codes.cols(), [&](Index k, Index n) {
    return round_to_half(static_cast<float>(codes(k, n)) * packed.scales(k / group_size, n) +
                         packed.offsets(k / group_size, n));
  });
}

}  // namespace quantcheck::awq
