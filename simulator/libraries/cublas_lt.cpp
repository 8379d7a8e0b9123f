// The stand-in for libcublasLt: one FP8 product, column-major, with fp32 scales and no epilogue.
// What it refuses is from the cuBLAS manual's sections on cublasLtMatmul, tensor cores and narrow precision.
#include <cublasLt.h>

#include <cstring>

#include "simulator/libraries/blas_call.hpp"

struct cublasLtContext {};  // NOLINT(readability-identifier-naming)

namespace quantcheck::sim {
namespace {

using std::int64_t;

constexpr int kAda = 89;                   // The first architecture with FP8.
constexpr int64_t kOperandAlignment = 16;  // In bytes, of addresses and of columns.
constexpr int64_t kScaleBlock = 128;
constexpr int64_t kScaleQuad = 4;  // Block scales are read four at a time.

bool is_aligned(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer) % kOperandAlignment == 0; }

int64_t blocks_in(int64_t extent, int64_t block) { return (extent + block - 1) / block; }

struct LtLayout {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;

  [[nodiscard]] bool has_aligned_columns() const {
    const int64_t item = item_bytes_of(type);
    return (rows * item) % kOperandAlignment == 0 && (leading * item) % kOperandAlignment == 0;
  }
  [[nodiscard]] Operand operand(Device& device, const char* role, const void* pointer) const {
    return {device, role, pointer, type, rows, columns, leading};
  }
};

// Of A or B. Either has a column for each of its `lines`, which are the rows or the columns of D.
struct LtScales {
  std::int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  const void* pointer = nullptr;

  [[nodiscard]] bool is_scalar() const { return mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F; }
  [[nodiscard]] bool is_outer() const { return mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F; }
  [[nodiscard]] bool has_groups() const { return mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F; }
  [[nodiscard]] bool has_squares() const { return mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F; }
  [[nodiscard]] bool varies_along_k() const { return has_groups() || has_squares(); }

  // As stored. Squares are K-major, with padded columns; the others run along the lines.
  [[nodiscard]] Dense read(Device& device, const char* role, int64_t lines, int64_t runs) const {
    if (pointer == nullptr) return {1, 1, {1}};
    LtLayout stored{CUDA_R_32F, 1, 1, 1};
    if (is_outer() || has_groups()) stored = {CUDA_R_32F, lines, runs, lines};
    if (has_squares())
      stored = {CUDA_R_32F, runs, blocks_in(lines, kScaleBlock), blocks_in(runs, kScaleQuad) * kScaleQuad};
    return stored.operand(device, role, pointer).read_known("cublasLtMatmul", Part::kWhole);
  }
  [[nodiscard]] float at(const Dense& stored, int64_t line, int64_t run) const {
    if (is_scalar()) return stored(0, 0);
    return has_squares() ? stored(run, line / kScaleBlock) : stored(line, run);
  }
};

struct LtOperation {
  cublasComputeType_t arithmetic;
  cudaDataType scale_type;
  std::int32_t on_a = CUBLAS_OP_N;
  std::int32_t on_b = CUBLAS_OP_N;
  LtScales a_scales;
  LtScales b_scales;
};

// The stand-in's one algorithm needs no workspace and does not split K, so it meets any preference.
struct LtPreference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <class Descriptor>
Descriptor& described_by(void* opaque) {
  require_valid(opaque != nullptr, "a descriptor is null");
  return *static_cast<Descriptor*>(opaque);
}

template <class Field>
void set_field(Field& field, const void* value, std::size_t bytes) {
  require_valid(value != nullptr && bytes == sizeof(field), "the attribute has {} bytes, and not {}", sizeof(field),
                bytes);
  std::memcpy(static_cast<void*>(&field), value, bytes);
}

// For the functions that take no handle.
cublasStatus_t descriptor_call(const char* function, const std::function<void()>& body) {
  return blas_call(function, &body, [&](Device&) { body(); });
}

template <class Opaque, class Descriptor>
cublasStatus_t create_descriptor(const char* function, Opaque** result, const Descriptor& value) {
  return descriptor_call(function, [&] {
    require_valid(result != nullptr, "the place for the descriptor is null");
    *result = reinterpret_cast<Opaque*>(new Descriptor(value));
  });
}

template <class Descriptor>
cublasStatus_t destroy_descriptor(void* opaque) {
  delete static_cast<Descriptor*>(opaque);
  return CUBLAS_STATUS_SUCCESS;
}

// D = alpha A^T B + beta C, where A is [k, m] and B is [k, n].
struct LtProduct {
  LtOperation operation;
  LtLayout a, b, c, d;

  // Throws an Abort for arguments that make no sense, and for what the real library has but the stand-in lacks.
  void require_modelled() const {
    if (!is_fp8(a.type) || !is_fp8(b.type)) unsupported("cuBLASLt's products of other types than FP8");
    if (is_fp8(d.type)) unsupported("cuBLASLt's results in FP8");
    for (const LtScales& scales : {operation.a_scales, operation.b_scales}) {
      if (!scales.is_scalar() && !scales.is_outer() && !scales.varies_along_k())
        unsupported("cuBLASLt's scale mode {}", scales.mode);
      require_valid(scales.is_scalar() || scales.pointer != nullptr, "the scale mode {} needs a pointer", scales.mode);
    }
    for (const LtLayout& layout : {a, b, c, d}) require_leading("a leading dimension", layout.leading, layout.rows);
  }

  // Null if the real library has a kernel for it.
  [[nodiscard]] const char* why_no_kernel(int architecture) const {
    require_modelled();
    if (architecture < kAda) return "FP8 needs sm_89 or later";
    if (operation.on_a != CUBLAS_OP_T || operation.on_b != CUBLAS_OP_N) return "A must be transposed, and B must not";
    require_valid(
        a.rows == b.rows && a.columns == d.rows && b.columns == d.columns && c.rows == d.rows && c.columns == d.columns,
        "the shapes of the matrices do not fit each other");
    if (operation.arithmetic != CUBLAS_COMPUTE_32F || operation.scale_type != CUDA_R_32F)
      return "the compute type and the scale type must be fp32";
    if (a.type == CUDA_R_8F_E5M2 && b.type == CUDA_R_8F_E5M2) return "one of A and B must be e4m3";
    if (c.type != d.type) return "C and D must have the same type";
    for (const LtLayout& layout : {a, b, c, d}) {
      if (!layout.has_aligned_columns()) return "each column and leading dimension must be a multiple of 16 bytes";
    }
    return why_no_such_scales(architecture);
  }

  [[nodiscard]] const char* why_no_such_scales(int architecture) const {
    const LtScales& left = operation.a_scales;
    const LtScales& right = operation.b_scales;
    if (left.is_scalar() && right.is_scalar()) return nullptr;
    if (architecture != kHopper) return "scales for rows or blocks need sm_90";
    if (left.is_outer() && right.is_outer()) return nullptr;
    if (!left.varies_along_k() || !right.varies_along_k() || (left.has_squares() && right.has_squares()))
      return "those two scale modes do not go together";
    if (d.rows % kScaleQuad != 0 || d.columns % kScaleQuad != 0)
      return "block scales need m and n to be multiples of 4";
    if (!is_aligned(left.pointer) || !is_aligned(right.pointer)) return "block scales must be aligned to 16 bytes";
    return nullptr;
  }

  // Each run of channels that shares its scales is summed by itself.
  [[nodiscard]] Dense multiply_scaled(Device& device, const Dense& left, const Dense& right) const {
    const int64_t depth = a.rows;
    const int64_t length = operation.a_scales.varies_along_k() ? kScaleBlock : std::max<int64_t>(1, depth);
    const int64_t runs = blocks_in(depth, length);
    const Dense left_scales = operation.a_scales.read(device, "the scales of A", d.rows, runs);
    const Dense right_scales = operation.b_scales.read(device, "the scales of B", d.columns, runs);
    Dense sums{d.rows, d.columns};
    for (int64_t run = 0; run < runs; ++run) {
      const auto channels_of = [&](const Dense& whole) {
        Dense part{std::min(length, depth - run * length), whole.columns};
        for (int64_t j = 0; j < whole.columns; ++j) std::copy_n(&whole(run * length, j), part.rows, &part(0, j));
        return part;
      };
      const Dense part = multiply(channels_of(left).transposed(), channels_of(right));
      for (int64_t j = 0; j < d.columns; ++j) {
        const float right_scale = operation.b_scales.at(right_scales, j, run);
        for (int64_t i = 0; i < d.rows; ++i)
          sums(i, j) += operation.a_scales.at(left_scales, i, run) * right_scale * part(i, j);
      }
    }
    return sums;
  }
};

LtProduct lt_product(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  return {described_by<LtOperation>(operation), described_by<LtLayout>(a), described_by<LtLayout>(b),
          described_by<LtLayout>(c), described_by<LtLayout>(d)};
}

struct LtCall {
  static constexpr const char* kName = "cublasLtMatmul";

  LtProduct product;
  float alpha, beta;
  const void *a, *b, *c, *d;

  void run(Device& device) const {
    const Operand left = product.a.operand(device, "A", a);
    const Operand right = product.b.operand(device, "B", b);
    const Operand result = product.d.operand(device, "D", d);
    if (device.rehearsal.is_sample())
      return result.leave_out(static_cast<double>(product.a.rows * product.d.rows * product.d.columns));
    Dense sums =
        product.multiply_scaled(device, left.read_known(kName, Part::kWhole), right.read_known(kName, Part::kWhole));
    // As in BLAS, a beta of zero means that C is not read.
    Dense old{sums.rows, sums.columns};
    if (beta != 0) old = product.c.operand(device, "C", c).read_known(kName, Part::kWhole);
    for (std::size_t i = 0; i < sums.values.size(); ++i) sums.values[i] = alpha * sums.values[i] + beta * old.values[i];
    result.write(sums);
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return create_descriptor(__func__, handle, cublasLtContext());
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy_descriptor<cublasLtContext>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create_descriptor(__func__, layout,
                           LtLayout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy_descriptor<LtLayout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t arithmetic,
                                        cudaDataType_t scale_type) {
  return create_descriptor(__func__, operation, LtOperation{arithmetic, scale_type});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy_descriptor<LtOperation>(operation);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return descriptor_call(__func__, [&] {
    auto& operation = described_by<LtOperation>(descriptor);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA:
        return set_field(operation.on_a, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB:
        return set_field(operation.on_b, value, bytes);
      case CUBLASLT_MATMUL_DESC_A_SCALE_MODE:
        return set_field(operation.a_scales.mode, value, bytes);
      case CUBLASLT_MATMUL_DESC_B_SCALE_MODE:
        return set_field(operation.b_scales.mode, value, bytes);
      case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
        return set_field(operation.a_scales.pointer, value, bytes);
      case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
        return set_field(operation.b_scales.pointer, value, bytes);
      default:
        unsupported("the attribute {} of cuBLASLt's products", static_cast<int>(attribute));
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create_descriptor(__func__, preference, LtPreference());
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy_descriptor<LtPreference>(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t descriptor,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  return descriptor_call(__func__, [&] {
    auto& preference = described_by<LtPreference>(descriptor);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return set_field(preference.workspace_bytes, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set_field(preference.reductions, value, bytes);
    unsupported("the preference {} of cuBLASLt", static_cast<int>(attribute));
  });
}

// This is how a program asks whether there is a kernel, so "no" is an answer and no finding.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const cublasStatus_t status = blas_call(__func__, handle, [&](Device& device) {
    require_valid(preference != nullptr && wanted > 0 && results != nullptr && found != nullptr,
                  "it needs a preference, and room for a result");
    *found = 0;
    if (lt_product(operation, a, b, c, d).why_no_kernel(device.settings.card.architecture) != nullptr) return;
    results[0] = {.state = CUBLAS_STATUS_SUCCESS};
    *found = 1;
  });
  return status == CUBLAS_STATUS_SUCCESS && *found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* /*algorithm*/,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return blas_call(__func__, handle, [&](Device& device) {
    const LtProduct product = lt_product(operation, a_layout, b_layout, c_layout, d_layout);
    if (const char* reason = product.why_no_kernel(device.settings.card.architecture))
      require_valid(false, "cuBLASLt has no kernel for this: {}", reason);
    require_valid(is_aligned(a) && is_aligned(b) && is_aligned(c) && is_aligned(d),
                  "each matrix must be aligned to {} bytes", kOperandAlignment);
    require_workspace(device, workspace, workspace_bytes);
    const LtCall call{product, host_scalar(device, alpha), host_scalar(device, beta), a, b, c, d};
    if (product.d.rows != 0 && product.d.columns != 0)
      submit_library_work(device, LtCall::kName, stream, [&device, call] { call.run(device); });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
