// The peer of fp8.matmul: cuBLASLt, with the first algorithm that its heuristic offers, as PyTorch takes it.
//
// cuBLASLt is column-major, so it computes y^T [n, m] = A^T B. Its A is the weights [k, n], and its B is x [k, m].
//
// A quantizer would write x's scales in cuBLASLt's layout at no cost, so `prepare` lays them out and `run` is the
// library call alone. That needs the benchmark, which prepares a peer again whenever they change.
#include <cublasLt.h>

#include <memory>
#include <tuple>

#include "bench/baselines/blas_workspace.cuh"
#include "kernels/common/blas.cuh"
#include "kernels/common/view.cuh"

namespace kernels {
namespace {

// With block scales, cuBLASLt needs a multiple of so many tokens, and of scales in a row of the weights' blocks.
constexpr int64_t kLtScaleMultiple = 4;
constexpr int64_t kLtScaleAlignment = 256 / sizeof(float);

// Where cuBLASLt wants the scale of a row and a column of the contract's tensor.
struct LtScaleLayout {
  cublasLtMatmulMatrixScale_t mode;
  Cells cells;
  int64_t row_stride = 1;
  int64_t column_stride = 1;

  [[nodiscard]] int64_t count() const { return cells.rows * cells.columns; }
};

struct LtScaleLayouts {
  LtScaleLayout weights;
  LtScaleLayout x;

  [[nodiscard]] int64_t x_offset() const { return ceil_div(weights.count(), kLtScaleAlignment) * kLtScaleAlignment; }
};

LtScaleLayouts lt_scale_layouts(const qc::Call& call) {
  const int64_t m = call.integer("m");
  if (call.text("weight_scaling") == "block") {
    const int64_t groups = call.integer("weight_scale_columns");
    const int64_t padded = ceil_div(groups, kLtScaleMultiple) * kLtScaleMultiple;
    return {{CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F, {call.integer("weight_scale_rows"), padded}, padded, 1},
            {CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, {m, groups}, 1, m}};
  }
  if (call.text("weight_scaling") == "tensor" && call.text("x_scaling") == "tensor")
    return {{CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, {1, 1}}, {CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, {1, 1}}};
  // If one operand has a scale for each row, both must.
  return {{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, {call.integer("n"), 1}},
          {CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, {m, 1}}};
}

// The last row and column repeat, which spreads a tensor's one scale and fills the padding.
__global__ void lay_out_lt_scales(Cells cells, View<const float> scales, LtScaleLayout layout, float* laid_out) {
  if (!cells.has_this_thread()) return;
  const float scale = scales(min(Cells::row(), scales.rows - 1), min(Cells::column(), scales.columns - 1));
  laid_out[Cells::row() * layout.row_stride + Cells::column() * layout.column_stride] = scale;
}

cudaDataType lt_type(std::string_view name) {
  static const std::map<std::string_view, cudaDataType> types{{"e4m3", CUDA_R_8F_E4M3},
                                                              {"e5m2", CUDA_R_8F_E5M2},
                                                              {"f16", CUDA_R_16F},
                                                              {"bf16", CUDA_R_16BF},
                                                              {"f32", CUDA_R_32F}};
  return types.at(name);
}

template <class Opaque>
using LtOwner = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque*)>;

template <class Opaque, class Create, class... Arguments>
LtOwner<Opaque> make_lt(Create create, cublasStatus_t (*destroy)(Opaque*), Arguments... arguments) {
  Opaque* made = nullptr;
  check(create(&made, arguments...));
  return {made, destroy};
}

LtOwner<cublasLtMatrixLayoutOpaque_t> lt_matrix(const qc::Call& call, const char* type, const char* rows,
                                                const char* columns) {
  return make_lt(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, lt_type(call.text(type)), call.integer(rows),
                 call.integer(columns), call.integer(rows));
}

class LtFp8Product {
 public:
  // Throws a Refusal if cuBLASLt has no kernel.
  explicit LtFp8Product(const qc::Call& call)
      : weights_(lt_matrix(call, "weight_dtype", "k", "n")),
        x_(lt_matrix(call, "x_dtype", "k", "m")),
        y_(lt_matrix(call, "dtype", "n", "m")),
        scales_(lt_scale_layouts(call)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, scales_.weights.mode);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, scales_.x.mode);
    choose_algorithm();
  }

  void run(const qc::Call& call) {
    const float one = 1;
    const float zero = 0;
    point_at_scales(call.prepared<float>());
    check(cublasLtMatmul(handle(), operation_.get(), &one, call.data<void>("weight"), weights_.get(),
                         call.data<void>("x"), x_.get(), &zero, call.data<void>("y"), y_.get(), call.data<void>("y"),
                         y_.get(), &best_.algo, call.workspace<char>(), kBlasWorkspaceBytes, stream_of(call)));
  }

  static size_t prepared_bytes(const LtScaleLayouts& scales) {
    return (scales.x_offset() + scales.x.count()) * sizeof(float);
  }

 private:
  // It is never destroyed: at exit the CUDA runtime may already be gone.
  static cublasLtHandle_t handle() {
    static cublasLtHandle_t handle = nullptr;
    if (handle == nullptr) check(cublasLtCreate(&handle));
    return handle;
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, static_cast<const void*>(&value), sizeof(Value)));
  }

  void point_at_scales(const float* prepared) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, prepared);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, prepared + scales_.x_offset());
  }

  void choose_algorithm() {
    const auto preference = make_lt(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kBlasWorkspaceBytes});
    // Otherwise slices of K may be added in y's 16 bits, and the result could not be judged exactly.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

    // The heuristic wants the scales' addresses, and `plan` has none yet.
    void* memory = nullptr;
    check(cudaMalloc(&memory, prepared_bytes(scales_)));
    const std::unique_ptr<void, cudaError_t (*)(void*)> placeholder(memory, cudaFree);
    point_at_scales(static_cast<const float*>(memory));
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle(), operation_.get(), weights_.get(), x_.get(), y_.get(), y_.get(), preference.get(), 1, &best_, &found);
    // Which status means "no" depends on the card and on the library's version.
    if (status != CUBLAS_STATUS_SUCCESS || found == 0)
      throw qc::Refusal("cuBLASLt has no FP8 kernel for this card, size and scaling");
  }

  LtOwner<cublasLtMatmulDescOpaque_t> operation_ =
      make_lt(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  LtOwner<cublasLtMatrixLayoutOpaque_t> weights_;
  LtOwner<cublasLtMatrixLayoutOpaque_t> x_;
  LtOwner<cublasLtMatrixLayoutOpaque_t> y_;
  LtScaleLayouts scales_;
  cublasLtMatmulHeuristicResult_t best_{};
};

// `plan` makes it, so that `run` only finds it.
LtFp8Product& lt_product_for(const qc::Call& call) {
  using Key = std::tuple<int64_t, int64_t, int64_t, cudaDataType, cudaDataType, cudaDataType, int>;
  static std::map<Key, LtFp8Product> products;
  const Key key{call.integer("m"),
                call.integer("k"),
                call.integer("n"),
                lt_type(call.text("weight_dtype")),
                lt_type(call.text("x_dtype")),
                lt_type(call.text("dtype")),
                lt_scale_layouts(call).weights.mode};
  return products.try_emplace(key, call).first->second;
}

qc::Plan plan_lt_product(const qc::Call& call) {
  if (call.text("weight_scaling") == "block" && call.integer("m") % kLtScaleMultiple != 0)
    throw qc::Refusal("cuBLASLt's block scales need M to be a multiple of 4");
  lt_product_for(call);
  return {.prepared_bytes = LtFp8Product::prepared_bytes(lt_scale_layouts(call)),
          .workspace_bytes = kBlasWorkspaceBytes};
}

void prepare_lt_product(const qc::Call& call) {
  const LtScaleLayouts layouts = lt_scale_layouts(call);
  launch_cells(call, lay_out_lt_scales, layouts.weights.cells, view<const float>(call, "weight_scale"), layouts.weights,
               call.prepared<float>());
  launch_cells(call, lay_out_lt_scales, layouts.x.cells, view<const float>(call, "x_scale"), layouts.x,
               call.prepared<float>() + layouts.x_offset());
}

// NVIDIA does not say how often cuBLASLt moves the tensor core's sums to fp32, so this promises nothing about it.
const qc::Registration kLtProduct({.name = "baseline.fp8.matmul",
                                   .contract = "fp8.matmul",
                                   .accepts = "x_quantized=1 strided=0 bias_dtype=none",
                                   .arithmetic = "inner_bits=14",
                                   .plan = plan_lt_product,
                                   .prepare = prepare_lt_product,
                                   .run = [](const qc::Call& call) { lt_product_for(call).run(call); }});

}  // namespace
}  // namespace kernels
