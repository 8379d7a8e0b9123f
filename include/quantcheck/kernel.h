/* The interface between QuantCheck and a plug-in: a shared library of kernels. See docs/plugins.md.
 *
 * Every struct starts with its own size, and only ever grows at the end. Enumerators keep their values. */
#ifndef QUANTCHECK_KERNEL_H
#define QUANTCHECK_KERNEL_H

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

#define QC_KERNEL_ABI 1

enum qc_dtype {
  QC_U8 = 0,
  QC_I8 = 1,
  QC_I16 = 2,
  QC_I32 = 3,
  QC_I64 = 4,
  QC_F16 = 5,
  QC_BF16 = 6,
  QC_F32 = 7,
  QC_F64 = 8,
  /* One byte each. FP4 codes travel as QC_U8, two to a byte. */
  QC_F8_E4M3 = 13,
  QC_F8_E5M2 = 14,
  QC_F8_E8M0 = 17
};

enum qc_scalar_kind { QC_INTEGER = 0, QC_REAL = 1, QC_TEXT = 2, QC_INTEGER_LIST = 3 };

/* Where a kernel runs, and so where its tensors live. */
enum qc_target { QC_CUDA = 0, QC_HOST = 1 };

/* What a step returns. Only `plan` may refuse. With anything but QC_OK, write the reason to the call's `message`. */
enum qc_result { QC_OK = 0, QC_REFUSED = 1, QC_FAILED = 2 };

/* What a kernel writes to a contract's `status` tensor. After a fault, its other outputs may hold anything. */
enum qc_data_status { QC_DATA_OK = 0, QC_DATA_NOT_FINITE = 1, QC_DATA_NOT_INVERTIBLE = 2, QC_DATA_OUT_OF_RANGE = 3 };

typedef struct qc_tensor {
  size_t struct_size;
  const char* name;
  void* data;    /* Aligned to 256 bytes. Null in `plan`. */
  int32_t dtype; /* A qc_dtype. */
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. Dense and row-major, unless the contract says otherwise. */
} qc_tensor;

typedef struct qc_scalar {
  size_t struct_size;
  const char* name;
  int32_t kind; /* A qc_scalar_kind: which of the members below holds the value. */
  int64_t integer;
  double real;
  const char* text;
  const int64_t* list;
  size_t list_size;
} qc_scalar;

/* One problem. The caller owns everything here, and it lives until the step returns. */
typedef struct qc_call {
  size_t struct_size;
  const qc_tensor* const* tensors;
  size_t tensor_count;
  const qc_scalar* const* scalars;
  size_t scalar_count;
  void* stream;    /* A cudaStream_t, on which all work must be ordered. Null for host kernels. */
  void* prepared;  /* Written by `prepare`, read by `run`. */
  void* workspace; /* Scratch memory; it holds garbage at the start of each step. */
  char* message;
  size_t message_size;
} qc_call;

typedef struct qc_plan {
  size_t struct_size;
  size_t prepared_bytes;
  size_t workspace_bytes;
} qc_plan;

typedef struct qc_kernel {
  size_t struct_size;
  const char* name;     /* By convention the contract, a dot, and a word of your own. */
  const char* contract; /* See `quantcheck list`. */
  /* Rules on the contract's scalars, separated by spaces: "bits=4,8 k%128 n<=4096". Null accepts everything. */
  const char* accepts;
  /* "key=value" declarations, separated by spaces, for the contracts that ask for them. May be null. */
  const char* arithmetic;
  int32_t target;        /* A qc_target. */
  int32_t deterministic; /* Non-zero if equal inputs always give equal bits. */
  void* context;         /* Passed to each step. */
  /* Optional. Accepts or refuses a problem and sizes its buffers. The place to create library handles. */
  int32_t (*plan)(void* context, const qc_call* call, qc_plan* plan);
  /* Optional. Work that is done once for each layer, such as repacking its weights. */
  int32_t (*prepare)(void* context, const qc_call* call);
  /* Must neither allocate nor synchronise, unless the contract says that it may. */
  int32_t (*run)(void* context, const qc_call* call);
  /* The weights' format, for a contract that has none of its own, such as "fp8" for moe.matmul. Otherwise null. */
  const char* format;
  /* What its code is compiled for, as nvcc names it, separated by spaces. "sm_89" also runs on every later card, and
   * "sm_90a" only on that architecture. Null runs anywhere. */
  const char* architectures;
} qc_kernel;

typedef struct qc_plugin {
  size_t struct_size;
  int32_t abi; /* QC_KERNEL_ABI. */
  const qc_kernel* const* kernels;
  size_t kernel_count;
} qc_plugin;

/* The one symbol that a plug-in exports. kernel.hpp defines it for C++ plug-ins. */
__attribute__((visibility("default"))) const qc_plugin* qc_get_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using, performance-enum-size) */

#endif
