// For long prompts: expands the weights into the workspace, and lets cuBLAS multiply. From about a thousand rows the
// expansion is a small part of the time, and on Hopper cuBLAS has instructions (wgmma) that mma.sync cannot match.
#include <climits>

#include "kernels/common/blas.cuh"
#include "kernels/layout/gptq_dequantize.cuh"
#include "kernels/matmul/layer.cuh"
#include "kernels/matmul/output.cuh"

namespace kernels {
namespace {

// Puts the bits of bf16 weights where the fp16 ones would go.
struct BFloatWeights {
  View<half> weight;  // [k, n]

  template <int kCount>
  __device__ void store(int row, int64_t column, int /*group*/, const Scaling<kCount>& scaling,
                        const Halves<kCount>& biased_codes) const {
    const Halves<kCount> levels = scaling.levels(biased_codes);
    Vector<nv_bfloat162, kCount / 2> weights;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float2 pair = __half22float2(levels[i]);
      const float2 scales = __bfloat1622float2(__float22bfloat162_rn(__half22float2(scaling.scales[i])));
      weights[i] = __floats2bfloat162_rn(pair.x * scales.x, pair.y * scales.y);
    }
    store_whole(&weight(row, column), weights);
  }
};

template <class T>
__global__ void finish_sums(Cells cells, View<const float> sums, ProductOutput<T> output) {
  if (!cells.has_this_thread()) return;
  const auto column = static_cast<int>(Cells::column() * kQuad);
  Quad<float> own;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) own[i] = sums(Cells::row(), stored_column(column + i, output.columns, output.gated));
  output.template store<true>(static_cast<int>(Cells::row()), column, own, output.load_bias(column));
}

struct ExpandedLayer {
  explicit ExpandedLayer(const qc::Call& call)
      : workspace(call),
        weights(workspace.take<half>(call.integer("k"), call.integer("n"))),
        sums(workspace.take<float>(call.has_tensor("bias") || call.integer("swiglu") != 0 ? call.integer("m") : 0,
                                   weights.columns)) {}

  Workspace workspace;
  View<half> weights;
  View<float> sums;  // Without rows if cuBLAS can write y itself.
};

qc::Plan plan_expanded(const qc::Call& call) {
  if (call.integer("m") > kMostCellRows || call.integer("row_stride") > INT_MAX)
    throw qc::Refusal("too many rows, or rows too far apart");
  forbid_narrow_reductions(call);
  return ExpandedLayer(call).workspace.plan();
}

// Column-major cuBLAS sees y^T = W^T x^T. Sequences that do not follow each other evenly take a call each.
void multiply_expanded(const qc::Call& call, const ExpandedLayer& layer, cudaDataType type) {
  const qc_tensor& x = call.tensor("x");
  const int64_t all_rows = call.integer("m");
  const auto rows = static_cast<int>(x.strides[0] == x.shape[1] * x.strides[1] ? all_rows : x.shape[1]);
  const auto columns = static_cast<int>(layer.weights.columns);
  const bool direct = layer.sums.rows == 0;
  const float one = 1;
  const float zero = 0;
  for (int64_t first = 0; first < all_rows; first += rows) {
    void* result = direct ? static_cast<void*>(call.data<half>("y") + first * columns) : &layer.sums(first, 0);
    check(cublasGemmEx(blas(call), CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, static_cast<int>(layer.weights.rows), &one,
                       layer.weights.data, type, columns, call.data<const half>("x") + first / rows * x.strides[0],
                       type, static_cast<int>(x.strides[1]), &zero, result, direct ? type : CUDA_R_32F, columns,
                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }
}

void run_expanded(const qc::Call& call) {
  if (call.integer("m") == 0) return;
  const ExpandedLayer layer(call);
  with_activation_type(call, [&]<class T>(T) {
    constexpr bool kIsHalf = std::is_same_v<T, half>;
    expand_gptq_checkpoint(call, std::conditional_t<kIsHalf, HalfWeights, BFloatWeights>{layer.weights});
    multiply_expanded(call, layer, kIsHalf ? CUDA_R_16F : CUDA_R_16BF);
    if (layer.sums.rows != 0)
      launch_cells(call, finish_sums<T>, {layer.sums.rows, layer.sums.columns / kQuad}, layer.sums.read_only(),
                   ProductOutput<T>(call));
  });
}

const qc::Registration kGptqCublas({.name = "gptq.matmul.cublas",
                                    .contract = "gptq.matmul",
                                    .arithmetic = "accumulator=f32 reduction=f32 zero_point=subtracted weights=rounded",
                                    .plan = plan_expanded,
                                    .run = run_expanded});

}  // namespace
}  // namespace kernels
