#include "reference/formats/operand.hpp"

#include <algorithm>

#include "reference/formats/bit_stream.hpp"

namespace quantcheck {
namespace {

// The same bytes, as another type of one byte.
Tensor retyped(const Tensor& tensor, DType dtype) {
  require(dtype_bits(tensor.dtype()) == kByteBits, "expected one byte for each element, found {}",
          tensor.spec().describe());
  Tensor result({dtype, tensor.shape()});
  std::ranges::copy(tensor.bytes(), result.bytes().begin());
  return result;
}

Codes decode_codes(const OperandScheme& scheme, const Tensor& codes) {
  require(codes.dtype() == scheme.code_type() && !codes.shape().empty(), "the codes are {}, and should be {}",
          codes.spec().describe(), dtype_name(scheme.code_type()));
  if (scheme.element == Element::Kind::kE2M1) return unpack_nibble_pairs(codes);
  return to_matrix<int>(is_floating(codes.dtype()) ? retyped(codes, DType::kU8) : codes);
}

// As [columns, rows], which is how a ScaledMatrix has them.
template <class T>
Matrix<T> read_per_block(const Tensor& tensor, Index rows, Index columns, std::string_view name) {
  require(tensor.size() == rows * columns, "the {} are {}, and should be [{}, {}]", name, tensor.spec().describe(),
          rows, columns);
  return tabulate<T>(columns, rows, [&](Index column, Index row) { return tensor.at(row * columns + column); });
}

}  // namespace

DType OperandScheme::code_type() const {
  if (element == Element::Kind::kE4M3) return DType::kF8E4M3;
  if (element == Element::Kind::kE5M2) return DType::kF8E5M2;
  return element == Element::Kind::kE2M1 ? DType::kU8 : DType::kI8;
}

Index OperandScheme::scale_rows(Index rows) const { return block_rows == kNoGroups ? 1 : ceil_div(rows, block_rows); }

ScaledMatrix operand_matrix(const OperandScheme& scheme, Codes codes, Floats scales) {
  const Index channels = codes.rows();
  const Index rows = codes.cols();
  require_shape(scales, scheme.scale_columns(channels), scheme.scale_rows(rows), "the transposed scales");
  return {.bits = scheme.bits(),
          .codes = std::move(codes),
          .scales = std::move(scales),
          .g_idx = consecutive_groups(channels, scheme.block_channels),
          .element = Element(scheme.element),
          .block_columns = scheme.block_rows == kNoGroups ? std::max<Index>(1, rows) : scheme.block_rows,
          .scale_type = scheme.scale_type};
}

ScaledMatrix decode_operand(const OperandScheme& scheme, const Operand& operand) {
  Codes codes = decode_codes(scheme, operand.codes).transpose();
  const Index rows = scheme.scale_rows(codes.cols());
  const Index columns = scheme.scale_columns(codes.rows());
  Tensor scales = scheme.is_swizzled ? swizzle::undo(operand.scales, rows, columns) : operand.scales;
  if (scheme.scale_type == DType::kF8E8M0) scales = retyped(scales, DType::kF8E8M0);
  ScaledMatrix matrix =
      operand_matrix(scheme, std::move(codes), read_per_block<float>(scales, rows, columns, "scales"));
  if (operand.zero_points) matrix.zeros = read_per_block<int>(*operand.zero_points, rows, columns, "zero points");
  matrix.global_scale = operand.global_scale;
  return matrix;
}

Operand encode_operand(const OperandScheme& scheme, const ScaledMatrix& matrix) {
  const Codes codes = matrix.codes.transpose();
  require_shape(matrix.scales, scheme.scale_columns(codes.cols()), scheme.scale_rows(codes.rows()),
                "the transposed scales");
  Operand operand{.codes = scheme.element == Element::Kind::kE2M1 ? pack_nibble_pairs(codes)
                                                                  : retyped(as_u8(codes), scheme.code_type()),
                  .scales = to_tensor(scheme.scale_type, Floats(matrix.scales.transpose())),
                  .global_scale = matrix.global_scale};
  if (scheme.is_swizzled) operand.scales = swizzle::apply(operand.scales);
  if (matrix.zeros.rows() != 0) operand.zero_points = as_i32(Codes(matrix.zeros.transpose()));
  return operand;
}

Tensor pack_nibble_pairs(const Codes& codes) {
  require(codes.cols() % 2 == 0, "codes of 4 bits come in pairs, so K cannot be {}", codes.cols());
  return as_u8(tabulate<int>(codes.rows(), codes.cols() / 2, [&](Index row, Index i) {
    return codes(row, 2 * i) | (codes(row, 2 * i + 1) << kNibbleBits);
  }));
}

Codes unpack_nibble_pairs(const Tensor& packed) {
  const Codes bytes = to_matrix<int>(packed);
  return tabulate<int>(bytes.rows(), 2 * bytes.cols(), [&](Index row, Index k) {
    return (bytes(row, k / 2) >> (k % 2 * kNibbleBits)) & top_code(kNibbleBits);
  });
}

namespace swizzle {

Shape shape_of(Index rows, Index columns) {
  return {ceil_div(rows, kTileRows), ceil_div(columns, kTileColumns), kTileBytes};
}

Index position(Index row, Index column, Index columns) {
  // A tile is 32 lines of 16 bytes. A line has the four columns of four rows that are 32 apart.
  constexpr Index kLines = 32;
  constexpr Index kLineBytes = kTileBytes / kLines;
  const Index tile = row / kTileRows * ceil_div(columns, kTileColumns) + column / kTileColumns;
  return tile * kTileBytes + row % kLines * kLineBytes + row % kTileRows / kLines * kTileColumns +
         column % kTileColumns;
}

Tensor apply(const Tensor& scales) {
  require(scales.shape().size() == 2 && dtype_bits(scales.dtype()) == kByteBits,
          "only a matrix of one-byte scales can be swizzled, not {}", scales.spec().describe());
  const Index columns = scales.shape()[1];
  Tensor swizzled({scales.dtype(), shape_of(scales.shape()[0], columns)});
  for (Index i = 0; i < scales.size(); ++i)
    swizzled.bytes()[position(i / columns, i % columns, columns)] = scales.bytes()[i];
  return swizzled;
}

Tensor undo(const Tensor& swizzled, Index rows, Index columns) {
  const TensorSpec wanted{swizzled.dtype(), shape_of(rows, columns)};
  require(std::ssize(swizzled.bytes()) == wanted.elements(), "[{}, {}] swizzled scales take {} bytes, and are not {}",
          rows, columns, wanted.elements(), swizzled.spec().describe());
  Tensor scales({swizzled.dtype(), {rows, columns}});
  for (Index i = 0; i < scales.size(); ++i)
    scales.bytes()[i] = swizzled.bytes()[position(i / columns, i % columns, columns)];
  return scales;
}

}  // namespace swizzle
}  // namespace quantcheck
