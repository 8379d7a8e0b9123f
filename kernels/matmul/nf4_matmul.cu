// NF4: the product and the dequantizer of bitsandbytes' layout, and the product of plain codes.
#include "kernels/layout/table_dequantize.cuh"
#include "kernels/matmul/nf4_table.cuh"

namespace kernels {
namespace {

struct Nf4 {
  using Table = Nf4Table;
  static constexpr int kBlockChannels = 64;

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

// As scaled.matmul gives it.
struct PlainNf4 {
  using Table = Nf4Table;
  static constexpr int kGroupSize = 128;

  View<const uint8_t> codes;  // [k, n]
  View<const float> scales;   // [groups, n]

  explicit PlainNf4(const qc::Call& call)
      : codes(view<const uint8_t>(call, "codes")), scales(view<const float>(call, "scales")) {}

  [[nodiscard]] __device__ uint32_t code(int row, int column) const { return codes(row, column); }
  [[nodiscard]] __device__ float scale(int row, int column) const { return scales(row / kGroupSize, column); }

  static qc::Kernel product() {
    qc::Kernel kernel = table_product<PlainNf4>("scaled.matmul.mma", "scaled.matmul");
    kernel.format = "element=nf4 block=128x1 scale=f32";
    return kernel;
  }
};

const qc::Registration kScaledMatmul(PlainNf4::product());
const qc::Registration kNf4Matmul(table_product<Nf4>("nf4.matmul.mma", "nf4.matmul"));
const qc::Registration kNf4Dequantize(table_dequantizer<Nf4>("nf4.dequantize.cuda", "nf4.dequantize"));

}  // namespace
}  // namespace kernels
