// NF4, as bitsandbytes stores it: the product and the dequantizer.
#include "kernels/matmul/table.cuh"

namespace kernels {
namespace {

struct Nf4 {
  static constexpr int kBlockChannels = 64;
  static constexpr CodeTable kTable{{-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
                                     -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,
                                     0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F,
                                     0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
                                     0.7229568362236023F, 1.0F}};

  View<const uint8_t> qweight;  // [n, k / 2], with the even channel in the high nibble.
  View<const float> absmax;     // [n, k / 64]

  explicit Nf4(const qc::Call& call)
      : qweight(view<const uint8_t>(call, "qweight")), absmax(view<const float>(call, "absmax")) {}

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    const uint32_t byte = qweight(column, row / 2);
    return row % 2 == 0 ? byte >> kTableCodeBits : byte % kTableSize;
  }
  [[nodiscard]] __device__ float scale(int row, int column) const { return absmax(column, row / kBlockChannels); }
};

const qc::Registration kNf4Matmul(table_product<Nf4>("nf4.matmul.mma", "nf4.matmul"));
const qc::Registration kNf4Dequantize(table_dequantizer<Nf4>("nf4.dequantize.cuda", "nf4.dequantize"));

}  // namespace
}  // namespace kernels
