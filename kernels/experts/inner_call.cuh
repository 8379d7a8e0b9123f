// A call that one kernel makes of another's steps, as a layer of experts does of its two products.
#pragma once

#include <array>
#include <deque>
#include <string>
#include <vector>

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels {

// Names must outlive it, as literals do. It points into itself, so it cannot be copied.
class InnerCall {
 public:
  explicit InnerCall(const qc::Call& outer) : raw_{.struct_size = sizeof(qc_call), .stream = stream_of(outer)} {}
  InnerCall(const InnerCall&) = delete;
  InnerCall& operator=(const InnerCall&) = delete;

  [[nodiscard]] const qc::Call& call() const { return call_; }

  void use_prepared(void* prepared) { raw_.prepared = prepared; }
  void use_workspace(void* workspace) { raw_.workspace = workspace; }

  void set(const char* name, int64_t value) { add({.name = name, .kind = QC_INTEGER, .integer = value}); }
  void set(const char* name, std::string_view value) {
    add({.name = name, .kind = QC_TEXT, .text = texts_.emplace_back(value).c_str()});
  }

  void set(const char* name, qc_tensor tensor) {
    tensor.name = name;
    tensor_list_.push_back(&tensors_.emplace_back(tensor));
    raw_.tensors = tensor_list_.data();
    raw_.tensor_count = tensor_list_.size();
  }
  template <class T>
  void set(const char* name, qc_dtype dtype, View<T> matrix) {
    const Extents& shape = extents_.emplace_back(Extents{matrix.rows, matrix.columns});
    const Extents& strides = extents_.emplace_back(Extents{matrix.columns, 1});
    set(name, qc_tensor{sizeof(qc_tensor), name, matrix.data, dtype, 2, shape.data(), strides.data()});
  }

 private:
  using Extents = std::array<int64_t, 2>;

  void add(qc_scalar scalar) {
    scalar.struct_size = sizeof(qc_scalar);
    scalar_list_.push_back(&scalars_.emplace_back(scalar));
    raw_.scalars = scalar_list_.data();
    raw_.scalar_count = scalar_list_.size();
  }

  qc_call raw_;
  qc::Call call_{raw_};
  // The items of a deque stay where they are.
  std::deque<qc_scalar> scalars_;
  std::deque<qc_tensor> tensors_;
  std::deque<std::string> texts_;
  std::deque<Extents> extents_;
  std::vector<const qc_scalar*> scalar_list_;
  std::vector<const qc_tensor*> tensor_list_;
};

}  // namespace kernels
