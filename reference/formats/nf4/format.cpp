// NF4: 4-bit codes that index QLoRA's table of normal quantiles, with an fp32 scale for each 64 input channels.
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/block_format.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {
namespace {

constexpr std::array<float, 16> kNf4Values{-1.0F,
                                           -0.6961928009986877F,
                                           -0.5250730514526367F,
                                           -0.39491748809814453F,
                                           -0.28444138169288635F,
                                           -0.18477343022823334F,
                                           -0.09105003625154495F,
                                           0.0F,
                                           0.07958029955625534F,
                                           0.16093020141124725F,
                                           0.24611230194568634F,
                                           0.33791524171829224F,
                                           0.44070982933044434F,
                                           0.5626170039176941F,
                                           0.7229568362236023F,
                                           1.0F};

class Nf4Format : public BlockFormat {
 public:
  Nf4Format()
      : BlockFormat(
            {.name = "nf4",
             .summary = "NF4 weights with fp32 scales",
             .bits = kNibbleBits,
             .element = Element(kNf4Values),
             .group_size = 64,
             .scale_type = DType::kF32,
             .tensors = {
                 {"qweight",
                  DType::kU8,
                  {"n", "k/2"},
                  "two codes in a byte, the first in the high nibble",
                  Content::kPackedCodes,
                  0},
                 {"absmax", DType::kF32, {"n", "groups"}, "the scale of each 64 channels", Content::kValues, 0}}}) {}

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override {
    const Codes bytes = codes_in(stored, "qweight");
    const Codes codes = tabulate<int>(layer.k, layer.n, [&](Index k, Index n) {
      const int pair = bytes(n, k / 2);
      return k % 2 == 0 ? pair >> kNibbleBits : pair & top_code(kNibbleBits);
    });
    return matrix_of(codes, floats_in(stored, "absmax").transpose());
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    const Codes bytes = tabulate<int>(layer.n, layer.k / 2, [&](Index n, Index i) {
      return (values.codes(2 * i, n) << kNibbleBits) | values.codes(2 * i + 1, n);
    });
    return {{"qweight", as_u8(bytes)}, {"absmax", as_f32(Floats(values.scales.transpose()))}};
  }

 protected:
  [[nodiscard]] std::pair<Index, Index> sides(const FoundLayer& found) const override {
    return {2 * found.extent("qweight", 1), found.extent("qweight", 0)};
  }
};

}  // namespace

const WeightFormat& nf4_format() {
  static const Nf4Format format;
  return format;
}

}  // namespace quantcheck
