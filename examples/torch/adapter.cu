// quantcheck check examples/torch/adapter.cu examples/torch/dequantize.cu
#include <quantcheck/torch.hpp>

#include "dequantize.hpp"

static void run(const qc::Call& call) {
  const qc::TorchCall tensors(call);
  tensors.give("weight", awq_dequantize(tensors["qweight"], tensors["qzeros"], tensors["scales"]));
}

static const qc::Registration kernel({.name = "awq.dequantize_gemm.torch",
                                      .contract = "awq.dequantize_gemm",
                                      .run = run});
