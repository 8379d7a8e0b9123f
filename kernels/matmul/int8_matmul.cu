#include "kernels/matmul/int8_layer.cuh"
#include "kernels/matmul/product.cuh"

namespace kernels {
namespace {

const qc::Registration kInt8Matmul(ProductSteps<Int8Layer>::kernel("int8.matmul.mma", "int8.matmul"));

}  // namespace
}  // namespace kernels
