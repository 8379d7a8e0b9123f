// The stand-in for libcusolver: the fp32 Cholesky factorisation.
#include <cusolverDn.h>

#include <cmath>

#include "simulator/libraries/operand.hpp"

struct cusolverDnContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
};

namespace quantcheck::sim {
namespace {

constexpr const char* kPotrf = "cusolverDnSpotrf";

cusolverStatus_t solver_call(const char* function, cusolverDnHandle_t handle,
                             const std::function<void(Device&)>& body) {
  if (handle == nullptr) return CUSOLVER_STATUS_NOT_INITIALIZED;
  const cudaError_t error = api(function, body);
  if (error == cudaErrorInvalidValue) return CUSOLVER_STATUS_INVALID_VALUE;
  return error == cudaSuccess ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_EXECUTION_FAILED;
}

// Nothing here needs it. Asking for some shows whether the caller provides it.
int workspace_floats(int size) { return size + 1; }

void factor(Device& device, bool lower, const Operand& matrix, int* info) {
  const Part part = lower ? Part::kLower : Part::kUpper;
  Dense values = lower ? matrix.read_known(kPotrf, part) : matrix.read_known(kPotrf, part).transposed();
  const int failed_pivot = factor_lower(values);
  matrix.write(lower ? values : values.transposed(), part);
  Operand(device, "info", info, CUDA_R_32F, 1, 1, 1).write({1, 1, {std::bit_cast<float>(failed_pivot)}});
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  if (api(__func__, [](Device& device) { device.streams.forbid_in_capture(); }) != cudaSuccess)
    return CUSOLVER_STATUS_NOT_INITIALIZED;
  *handle = new cusolverDnContext();
  return CUSOLVER_STATUS_SUCCESS;
}
cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  return solver_call(__func__, handle, [&](Device&) { delete handle; });
}
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  return solver_call(__func__, handle, [&](Device&) { handle->stream = stream; });
}

cusolverStatus_t cusolverDnSpotrf_bufferSize(cusolverDnHandle_t handle, cublasFillMode_t /*fill*/, int size,
                                             float* /*matrix*/, int leading, int* floats) {
  return solver_call(__func__, handle, [&](Device&) {
    require_leading("lda", leading, size);
    give(floats, workspace_floats(size));
  });
}

cusolverStatus_t cusolverDnSpotrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int size, float* matrix,
                                  int leading, float* workspace, int floats, int* info) {
  return solver_call(kPotrf, handle, [&](Device& device) {
    require_valid(size >= 0 && fill != CUBLAS_FILL_MODE_FULL, "n must not be negative, and A must be upper or lower");
    require_leading("lda", leading, size);
    require_valid(floats >= workspace_floats(size), "Lwork is {}, and cusolverDnSpotrf_bufferSize asks for {}", floats,
                  workspace_floats(size));
    submit_library_work(device, kPotrf, handle->stream, [=, &device] {
      const Operand scratch(device, "the workspace", workspace, CUDA_R_32F, floats, 1, floats);
      const Operand values(device, "A", matrix, CUDA_R_32F, size, size, leading);
      if (device.rehearsal.is_sample()) {
        values.leave_out(std::pow(size, 3));
        return Operand(device, "info", info, CUDA_R_32F, 1, 1, 1).leave_out(0);
      }
      scratch.write({floats, 1});
      factor(device, fill == CUBLAS_FILL_MODE_LOWER, values, info);
    });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
