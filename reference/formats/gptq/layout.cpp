#include "reference/formats/gptq/layout.hpp"

#include "reference/formats/bit_stream.hpp"

namespace quantcheck::gptq {

void require_width(int bits) {
  require(bits == 2 || bits == 3 || bits == 4 || bits == 8, "GPTQ has 2, 3, 4 or 8 bits, not {}", bits);
}

Packed pack(const ScaledMatrix& layer, ZeroWriter writer) {
  require_width(layer.bits);
  require_consistent(layer);
  require(layer.codes.rows() % kWordBits == 0 && layer.codes.cols() % kWordBits == 0,
          "GPTQ needs K and N to be multiples of 32, not {} and {}", layer.codes.rows(), layer.codes.cols());
  return {layer.bits, pack_columns(layer.codes, layer.bits), write_zero_points(layer.zeros, layer.bits, writer),
          layer.scales, layer.g_idx};
}

ScaledMatrix unpack(const Packed& packed, ZeroReader reader) {
  require_width(packed.bits);
  ScaledMatrix layer{packed.bits, unpack_columns(packed.qweight, packed.bits),
                     read_zero_points(packed.qzeros, packed.bits, reader), packed.scales, packed.g_idx};
  require_consistent(layer);
  return layer;
}

}  // namespace quantcheck::gptq
