// The upper factor U of the inverse of a sorted, damped Hessian A: U^T U = inverse(A).
//
// Upstream factors A, inverts it, and factors the inverse. With J the reversal of the index order, J A J = L L^T gives
// U = J inverse(L) J directly: one factorisation and one triangular solve, and no squared condition number.
#include <cusolverDn.h>

#include "kernels/common/blas.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/common/status.cuh"
#include "kernels/common/workspace.cuh"

namespace kernels {
namespace {

void check_solver(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) throw std::runtime_error("cuSOLVER: out of memory");
  if (status != CUSOLVER_STATUS_SUCCESS) throw std::runtime_error("cuSOLVER status " + std::to_string(status));
}

// Kept as blas() keeps its handle.
cusolverDnHandle_t solver(const qc::Call& call) {
  thread_local std::map<int, cusolverDnHandle_t> handles;
  cusolverDnHandle_t& handle = handles[current_device()];
  if (handle == nullptr) check_solver(cusolverDnCreate(&handle));
  check_solver(cusolverDnSetStream(handle, stream_of(call)));
  return handle;
}

struct DampedHessian {
  View<const float> hessian;
  bool revive_dead;

  [[nodiscard]] __device__ float diagonal(int64_t channel) const {
    const float value = hessian(channel, channel);
    return revive_dead && value == 0 ? 1.0F : value;
  }
};

// What the host reads after each attempt.
struct Attempt {
  int failed_pivot;  // cuSOLVER's `info`.
  int fault;         // A qc_data_status.
};

__global__ void find_damping_step(DampedHessian source, float share, float floor, float* step) {
  float sum = 0;
  for (int64_t channel = threadIdx.x; channel < source.hessian.rows; channel += kWarpSize)
    sum += source.diagonal(channel);
  sum = warp_sum(sum);
  if (threadIdx.x == 0) *step = fmaxf(share * (sum / static_cast<float>(source.hessian.rows)), floor);
}

// Also writes the identity, which the solve turns into the inverse.
__global__ void gather_reversed(Cells cells, DampedHessian source, const int* __restrict__ perm, const float* step,
                                int attempt, View<float> reversed, View<float> identity, Status status) {
  if (!cells.has_this_thread()) return;
  const int64_t last = cells.rows - 1;
  const int64_t row = Cells::row();
  const int64_t first_column = Cells::column() * kQuad;
  const int channel = perm[last - row];
  Quad<float> values{};
  Quad<float> unit{};
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const int64_t column = first_column + i;
    if (column > last) continue;
    values[i] = column == row ? source.diagonal(channel) : source.hessian(channel, perm[last - column]);
    if (!isfinite(values[i])) status.report(QC_DATA_NOT_FINITE);
    if (column != row) continue;
    values[i] = fmaf(static_cast<float>(attempt), *step, values[i]);
    unit[i] = 1;
  }
  reversed.store_quad(row, first_column, values);
  identity.store_quad(row, first_column, unit);
}

// Reversing a square matrix's storage reverses both its rows and its columns.
__global__ void reverse_in_place(float* matrix, int64_t count, Status status) {
  const int64_t front = flat_thread();
  const int64_t back = count - 1 - front;
  if (front > back) return;
  const float from_front = matrix[front];
  const float from_back = matrix[back];
  matrix[front] = from_back;
  matrix[back] = from_front;
  if (!isfinite(from_front) || !isfinite(from_back)) status.report(QC_DATA_NOT_INVERTIBLE);
}

__global__ void write_outcome(int failures, int fault, int* failed_attempts, int* status) {
  *failed_attempts = failures;
  *status = fault;
}

struct FactorBuffers {
  View<float> reversed;
  View<float> solver_scratch;
  float* step;
  Attempt* attempt;
  qc::Plan plan;
};

FactorBuffers factor_buffers(const qc::Call& call) {
  const auto size = static_cast<int>(call.integer("k"));
  int scratch = 0;
  check_solver(cusolverDnSpotrf_bufferSize(solver(call), CUBLAS_FILL_MODE_LOWER, size, nullptr, size, &scratch));
  Workspace workspace(call);
  return {workspace.take<float>(size, size), workspace.take<float>(1, scratch), workspace.take<float>(1, 1).data,
          workspace.take<Attempt>(1, 1).data, workspace.plan()};
}

// Waits for the outcome, as the contract allows: only the host can decide to try again.
qc_data_status try_factor(const qc::Call& call, const FactorBuffers& buffers, DampedHessian source, int attempt) {
  const auto factor = view<float>(call, "factor");
  const auto size = static_cast<int>(factor.rows);
  const int64_t entries = factor.rows * factor.columns;
  const Status status{&buffers.attempt->fault};
  const float one = 1;

  check(cudaMemsetAsync(buffers.attempt, 0, sizeof(Attempt), stream_of(call)));
  launch_cells(call, gather_reversed, {size, ceil_div(size, kQuad)}, source, call.data<const int>("perm"), buffers.step,
               attempt, buffers.reversed, factor, status);
  check_solver(cusolverDnSpotrf(solver(call), CUBLAS_FILL_MODE_LOWER, size, buffers.reversed.data, size,
                                buffers.solver_scratch.data, static_cast<int>(buffers.solver_scratch.columns),
                                &buffers.attempt->failed_pivot));
  // The column-major inverse of L^T is the row-major inverse of L.
  check(cublasStrsm(blas(call), CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, size, size,
                    &one, buffers.reversed.data, size, factor.data, size));
  launch_flat(call, reverse_in_place, ceil_div(entries, 2), factor.data, entries, status);

  Attempt outcome{};
  check(cudaMemcpyAsync(&outcome, buffers.attempt, sizeof(outcome), cudaMemcpyDeviceToHost, stream_of(call)));
  check(cudaStreamSynchronize(stream_of(call)));
  if (outcome.fault == QC_DATA_OK && outcome.failed_pivot != 0) return QC_DATA_NOT_INVERTIBLE;
  return static_cast<qc_data_status>(outcome.fault);
}

qc::Plan plan_factor(const qc::Call& call) {
  blas(call);
  return factor_buffers(call).plan;
}

void run_factor(const qc::Call& call) {
  const FactorBuffers buffers = factor_buffers(call);
  const DampedHessian source{view<const float>(call, "hessian"), call.integer("revive_dead") != 0};
  launch(call, find_damping_step, 1, kWarpSize, source, static_cast<float>(call.real("damping")),
         static_cast<float>(call.real("min_damping")), buffers.step);
  int failures = 0;
  qc_data_status outcome = QC_DATA_NOT_INVERTIBLE;
  for (; failures < call.integer("max_attempts"); ++failures) {
    outcome = try_factor(call, buffers, source, failures + 1);
    if (outcome != QC_DATA_NOT_INVERTIBLE) break;
  }
  launch(call, write_outcome, 1, 1, failures, outcome, call.data<int>("failed_attempts"), call.data<int>("status"));
}

const qc::Registration kFactor(
    {.name = "hessian.factor.cusolver", .contract = "hessian.factor", .plan = plan_factor, .run = run_factor});

}  // namespace
}  // namespace kernels
