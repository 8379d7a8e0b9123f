#include "reference/formats/marlin/layout.hpp"

#include <algorithm>

#include "reference/formats/bit_stream.hpp"

namespace quantcheck::marlin {
namespace {

constexpr std::array<int, 8> kByteInterleave{0, 2, 1, 3, 4, 6, 5, 7};

void require_tile_columns(Index columns) {
  require(columns % kTileColumns == 0, "Marlin needs N to be a multiple of {}, not {}", kTileColumns, columns);
}

void require_marlin_width(int bits) { require(bits == 4 || bits == 8, "Marlin has 4 or 8 bits, not {}", bits); }

// Where value v of a packed row comes from: (row within the tile, column).
std::pair<Index, Index> tile_source(Index v, int bits) {
  const Index tile = v / (kTileRows * kTileColumns);
  const Index lane = v / 32 % 32;
  const Index fragment = v / 8 % 4;
  const Index e = (bits == 4 ? kInterleave : kByteInterleave)[v % 8];
  return {2 * (lane % 4) + e % 2 + 8 * (e / 2 % 2), kTileColumns * tile + 16 * fragment + 8 * (e / 4) + lane / 4};
}

// Entry v of a permuted row is entry order[v] of the plain one.
Indices scale_order(Index columns, bool grouped) {
  require_tile_columns(columns);
  Indices order(columns);
  for (int v = 0; v < columns; ++v) {
    const int j = v % 8;
    order[v] = grouped ? v / 64 * 64 + v / 8 % 8 + 8 * j : v / 32 * 32 + 2 * (v / 8 % 4) + j % 2 + 8 * (j / 2);
  }
  return order;
}

template <class T>
Matrix<T> gather_columns(const Matrix<T>& matrix, const Indices& order) {
  return gather_rows<T>(matrix.transpose(), order).transpose();
}

}  // namespace

Words pack_weights(const Codes& codes, int bits) {
  require_marlin_width(bits);
  require_tile_columns(codes.cols());
  require(codes.rows() % kTileRows == 0, "Marlin needs K to be a multiple of {}, not {}", kTileRows, codes.rows());
  const Codes tiled = tabulate<int>(codes.rows() / kTileRows, codes.cols() * kTileRows, [&](Index row, Index v) {
    const auto [k, n] = tile_source(v, bits);
    return codes(row * kTileRows + k, n);
  });
  return pack_rows(tiled, bits);
}

Codes unpack_weights(const Words& qweight, int bits) {
  require_marlin_width(bits);
  const Codes tiled = unpack_rows(qweight, bits);
  require(tiled.cols() % (kTileRows * kTileColumns) == 0, "{} words a row are not whole Marlin tiles", qweight.cols());
  Codes codes(tiled.rows() * kTileRows, tiled.cols() / kTileRows);
  for (Index row = 0; row < tiled.rows(); ++row) {
    for (Index v = 0; v < tiled.cols(); ++v) {
      const auto [k, n] = tile_source(v, bits);
      codes(row * kTileRows + k, n) = tiled(row, v);
    }
  }
  return codes;
}

Floats permute_scales(const Floats& scales) {
  return gather_columns(scales, scale_order(scales.cols(), scales.rows() > 1));
}

Floats restore_scales(const Floats& scales) {
  return gather_columns(scales, inverse_order(scale_order(scales.cols(), scales.rows() > 1)));
}

Packed pack_symmetric(const ScaledMatrix& layer, const Indices& perm) {
  require_marlin_width(layer.bits);
  require_consistent(layer);
  require((layer.zeros.array() == middle_code(layer.bits)).all(),
          "gptq_marlin stores no zero points, so all must be {}", middle_code(layer.bits));
  const Codes sorted = gather_rows(layer.codes, perm);
  require(std::ranges::is_sorted(perm, {}, [&](int row) { return layer.g_idx[row]; }), "perm does not sort the groups");
  return {layer.bits, pack_weights(sorted, layer.bits), permute_scales(layer.scales), std::nullopt};
}

Packed pack_with_zeros(const ScaledMatrix& layer) {
  require(layer.bits == kNibbleBits, "awq_marlin has 4 bits, not {}", layer.bits);
  require_consistent(layer);
  require(std::ranges::is_sorted(layer.g_idx), "awq_marlin has no activation order");
  const Codes zeros = gather_columns(layer.zeros, scale_order(layer.zeros.cols(), true));
  return {layer.bits, pack_weights(layer.codes, layer.bits), permute_scales(layer.scales),
          interleave_nibbles(pack_rows(zeros, layer.bits))};
}

ScaledMatrix unpack(const Packed& packed, Index group_size) {
  ScaledMatrix layer{packed.bits, unpack_weights(packed.qweight, packed.bits), {}, restore_scales(packed.scales), {}};
  layer.g_idx = consecutive_groups(layer.codes.rows(), group_size);
  if (packed.qzeros) {
    require(packed.bits == kNibbleBits, "awq_marlin has 4 bits, not {}", packed.bits);
    const Codes zeros = unpack_rows(deinterleave_nibbles(*packed.qzeros), packed.bits);
    layer.zeros = gather_columns(zeros, inverse_order(scale_order(zeros.cols(), true)));
  } else {
    layer.zeros = Codes::Constant(layer.scales.rows(), layer.scales.cols(), middle_code(packed.bits));
  }
  require_consistent(layer);
  return layer;
}

}  // namespace quantcheck::marlin
