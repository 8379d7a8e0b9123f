// Reporting bad data through the `status` tensor, so that the host need not wait to learn of it.
#pragma once

#include "kernels/common/launch.cuh"

namespace kernels {

struct Status {
  int* word = nullptr;  // Null ignores all reports.

  // Non-finite input outranks the faults that follow from it, whichever thread reports first.
  __device__ void report(qc_data_status fault) const {
    if (word == nullptr) return;
    if (fault == QC_DATA_NOT_FINITE) {
      atomicExch(word, fault);
    } else {
      atomicCAS(word, QC_DATA_OK, fault);
    }
  }
};

inline Status clear_status(const qc::Call& call) {
  int* word = call.data<int>("status");
  check(cudaMemsetAsync(word, QC_DATA_OK, sizeof(int), stream_of(call)));
  return {word};
}

}  // namespace kernels
