#include "reference/formats/int8/layout.hpp"

#include <utility>

namespace quantcheck::int8 {

Layer from_affine(const ScaledMatrix& layer, Index group_size) {
  require_consistent(layer);
  if (layer.g_idx != consecutive_groups(layer.codes.rows(), group_size))
    throw DataError(DataFault::kOutOfRange, "the int8 layout cannot express activation order");
  const Codes weight = tabulate<int>(layer.codes.rows(), layer.codes.cols(), [&](Index k, Index n) {
    const int level = layer.codes(k, n) - layer.zeros(layer.g_idx[k], n);
    if (std::in_range<std::int8_t>(level)) return level;
    throw DataError(
        DataFault::kOutOfRange,
        fmt::format("weight [{}, {}] is {} steps from its zero point, which int8 cannot hold", k, n, level));
  });
  return {weight, layer.scales};
}

ScaledMatrix to_affine(const Layer& layer, Index group_size) {
  constexpr int kBits = 8;
  ScaledMatrix affine{kBits, layer.weight.array() + middle_code(kBits),
                      Codes::Constant(layer.scales.rows(), layer.scales.cols(), middle_code(kBits)), layer.scales,
                      consecutive_groups(layer.weight.rows(), group_size)};
  affine.scale_type = DType::kF32;
  require_consistent(affine);
  return affine;
}

}  // namespace quantcheck::int8
