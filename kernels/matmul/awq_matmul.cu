// The 4-bit products: AWQ's GEMM layout, exllama's, and the first by way of the second.
#include "kernels/layout/awq_to_exllama.cuh"
#include "kernels/matmul/awq_decoder.cuh"
#include "kernels/matmul/gptq_decoder.cuh"
#include "kernels/matmul/product.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {
namespace {

struct ExllamaDecoder {
  using Kind = FourBits;

  View<const uint32_t> qweight;  // [k / 8, n]
  GptqScales scales;
  int group_size;
  bool shuffled;
  const int* perm;  // [k], or null without activation order.

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    return nibble(qweight(row / kOctet, column), shuffled ? interleaved_position(row % kOctet) : row % kOctet);
  }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    return scales.at(row / group_size, column);
  }
  [[nodiscard]] __device__ int channel(int row) const { return perm == nullptr ? row : perm[row]; }
};

struct AwqLayer : SortedLayer {
  using SortedLayer::SortedLayer;
  using Kind = FourBits;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, kNibbleBits, RowOrder::kNatural, {kNibbleBits, 0});
  }

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    const AwqDecoder decoder{view<const uint32_t>(call, "qweight"), view<const uint32_t>(call, "qzeros"),
                             view<const half>(call, "scales"), rows_per_group(call)};
    repack_sorted(call, layout, decoder, sources);
  }
};

struct ExllamaLayer : AwqLayer {
  using AwqLayer::AwqLayer;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, kNibbleBits, static_cast<RowOrder>(call.integer("act_order")),
                               gptq_zero_fields(call, kNibbleBits));
  }

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    const GptqScales scales{view<const uint32_t>(call, "qzeros"), view<const half>(call, "scales"),
                            ZeroDecoder(zero_reader(call), kNibbleBits)};
    const int* perm = call.integer("act_order") == 0 ? nullptr : call.data<const int>("perm");
    repack_sorted(call, layout,
                  ExllamaDecoder{view<const uint32_t>(call, "qweight"), scales, rows_per_group(call),
                                 call.integer("version") == 2, perm},
                  sources);
  }
};

// "field" and "wrap" are the one pair of exllama's conventions that keeps a zero point of 0.
struct AwqThroughExllama : AwqLayer {
  AwqThroughExllama(const qc::Call& call, const TileLayout& layout, Workspace& workspace)
      : AwqLayer(call, layout, workspace),
        qweight(workspace.take<uint32_t>(call.integer("k") / kOctet, layout.columns)),
        qzeros(workspace.take<uint32_t>(call.integer("groups"), layout.columns / kOctet)) {}

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    convert_awq_to_exllama(call, ZeroWriter::kField, qweight, qzeros.data);
    const GptqScales scales{qzeros.read_only(), view<const half>(call, "scales"),
                            ZeroDecoder(ZeroReader::kWrap, kNibbleBits)};
    repack_sorted(call, layout, ExllamaDecoder{qweight.read_only(), scales, rows_per_group(call), false, nullptr},
                  sources);
  }

  View<uint32_t> qweight;
  View<uint32_t> qzeros;
};

const qc::Registration kAwqMatmul(ProductSteps<AwqLayer>::kernel("awq.matmul.mma", "awq.matmul"));
const qc::Registration kAwqThroughExllama(ProductSteps<AwqThroughExllama>::kernel("awq.matmul.exllama", "awq.matmul"));
const qc::Registration kExllamaMatmul(ProductSteps<ExllamaLayer>::kernel("exllama.matmul.mma", "exllama.matmul"));

}  // namespace
}  // namespace kernels
