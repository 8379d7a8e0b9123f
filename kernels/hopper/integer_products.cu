// The dense products of integer codes and 16-bit activations. They are one source, since they share their main loops.
#include "kernels/hopper/integer_operands.cuh"
#include "kernels/matmul/four_bit_layers.cuh"
#include "kernels/matmul/gptq_layer.cuh"
#include "kernels/matmul/int8_layer.cuh"
#include "kernels/matmul/marlin_layer.cuh"
#include "kernels/matmul/product.cuh"

namespace kernels::wgmma {
namespace {

// As ProductPlan.
class IntegerPlan {
 public:
  IntegerPlan(const qc::Call& call, const TileLayout& layout)
      : call_(&call), layout_(layout), workspace_(call), x_(call, layout, workspace_, true) {}

  [[nodiscard]] const Workspace& workspace() const { return workspace_; }

  template <class T, class Kind>
  void run() const {
    if (call_->integer("m") == 0) return;
    const PreparedLayer layer(*call_, layout_);
    multiply_integers<T, Kind, false>(*call_, dense_product(layout_, layer.tiles, x_.make(*call_, layer.channels)));
  }

 private:
  const qc::Call* call_;
  TileLayout layout_;
  Workspace workspace_;
  OrderedActivations x_;
};

template <class Layer>
qc::Kernel integer_product(const char* name, const char* contract, const char* accepts = nullptr) {
  qc::Kernel kernel = ProductSteps<Layer, IntegerPlan>::kernel(name, contract, accepts);
  kernel.arithmetic = kIntegerArithmetic;
  kernel.architectures = kArchitectures;
  return kernel;
}

const qc::Registration kGptq(integer_product<GptqLayer<>>("gptq.matmul.wgmma", "gptq.matmul", "bits=4,8"));
const qc::Registration kAwq(integer_product<AwqLayer>("awq.matmul.wgmma", "awq.matmul"));
const qc::Registration kExllama(integer_product<ExllamaLayer>("exllama.matmul.wgmma", "exllama.matmul"));
const qc::Registration kMarlin(integer_product<MarlinLayer>("marlin.matmul.wgmma", "marlin.matmul"));
const qc::Registration kInt8(integer_product<Int8Layer>("int8.matmul.wgmma", "int8.matmul"));

}  // namespace
}  // namespace kernels::wgmma
