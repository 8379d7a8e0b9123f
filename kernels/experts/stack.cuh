// Tensors with a leading axis for the experts.
#pragma once

#include "kernels/common/view.cuh"

namespace kernels {

// [experts, rows, columns]
template <class T>
struct Stack {
  T* data;
  int64_t rows;
  int64_t columns;

  // A stack of vectors has one row for each expert. A dense layer's tensor is a stack of one, without that axis.
  Stack(const qc::Call& call, std::string_view name, bool has_expert_axis = true) : data(call.data<T>(name)) {
    const qc_tensor& tensor = call.tensor(name);
    rows = tensor.rank == (has_expert_axis ? 2 : 1) ? 1 : tensor.shape[tensor.rank - 2];
    columns = tensor.shape[tensor.rank - 1];
  }

  [[nodiscard]] __device__ View<T> of_expert(int expert) const {
    return {data + expert * rows * columns, rows, columns};
  }
};

}  // namespace kernels
