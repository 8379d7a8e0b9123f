#include "kernels/matmul/marlin_layer.cuh"
#include "kernels/matmul/product.cuh"

namespace kernels {
namespace {

const qc::Registration kMarlinMatmul(ProductSteps<MarlinLayer>::kernel("marlin.matmul.mma", "marlin.matmul"));

}  // namespace
}  // namespace kernels
