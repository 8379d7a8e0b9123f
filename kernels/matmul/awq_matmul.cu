// The 4-bit products: AWQ's GEMM layout, exllama's, and the first by way of the second.
#include "kernels/layout/awq_to_exllama.cuh"
#include "kernels/matmul/four_bit_layers.cuh"
#include "kernels/matmul/product.cuh"

namespace kernels {
namespace {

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
