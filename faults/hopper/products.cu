// Each variant of pipeline.cuh as a kernel, fp8.matmul.NAME.
#include <cuda_bf16.h>

#include <string>
#include <utility>

#include "faults/hopper/pipeline.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace hopper {
namespace {

RowScales scales_of(const qc::Call& call, const char* name) {
  const auto scales = kernels::view<const float>(call, name);
  return {scales.data, scales.rows};
}

template <std::size_t kIndex>
void run_variant(const qc::Call& call) {
  const Operands operands{kernels::view<const uint8_t>(call, "x").data,
                          kernels::view<const uint8_t>(call, "weight").data,
                          call.integer("m"),
                          call.integer("k"),
                          call.integer("n"),
                          scales_of(call, "x_scale"),
                          scales_of(call, "weight_scale")};
  if (operands.m == 0) return;
  kernels::check(launch_product<1>(operands, kernels::view<nv_bfloat16>(call, "y").data, kVariants[kIndex].variant,
                                   kernels::stream_of(call)));
}

template <std::size_t kIndex>
struct VariantKernel {
  std::string name = std::string("fp8.matmul.") + kVariants[kIndex].name;
  qc::Registration registration{{.name = name.c_str(),
                                 .contract = "fp8.matmul",
                                 .accepts = "weight_dtype=e4m3 x_dtype=e4m3 weight_scaling=tensor,channel dtype=bf16 "
                                            "strided=0 bias_dtype=none k%16 n%8 m<=8388480",
                                 .arithmetic = "inner_bits=14 promote=128",
                                 .run = run_variant<kIndex>}};
};

template <class Indices>
struct AllVariants;

template <std::size_t... kIndices>
struct AllVariants<std::index_sequence<kIndices...>> : VariantKernel<kIndices>... {};

const AllVariants<std::make_index_sequence<kVariants.size()>> kAllVariants;

}  // namespace
}  // namespace hopper
