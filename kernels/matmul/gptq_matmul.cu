#include "kernels/matmul/gptq_layer.cuh"
#include "kernels/matmul/product.cuh"

namespace kernels {
namespace {

const qc::Registration kGptqMatmul(ProductSteps<GptqLayer<>>::kernel("gptq.matmul.mma", "gptq.matmul"));

}  // namespace
}  // namespace kernels
