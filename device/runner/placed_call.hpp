// One call of a kernel, with its tensors in guarded device memory.
#pragma once

#include <deque>

#include "device/guarded_buffer.hpp"
#include "device/steps.hpp"

namespace quantcheck {

class PlacedCall {
 public:
  // Calls `plan`, and allocates unless that refuses. A job that shares its layer gets the buffers of `first` for the
  // inputs that are equal, and its prepared data if that has the same size.
  PlacedCall(Backend& backend, const qc_kernel& kernel, const Job& job, void* stream,
             const PlacedCall* first = nullptr);
  PlacedCall(const PlacedCall&) = delete;
  PlacedCall& operator=(const PlacedCall&) = delete;

  [[nodiscard]] const std::optional<std::string>& refusal() const { return plan_.refusal; }
  [[nodiscard]] GuardedBuffer& tensor(std::size_t argument) const { return *tensors_[argument]; }
  [[nodiscard]] GuardedBuffer& prepared() const { return *prepared_; }
  [[nodiscard]] GuardedBuffer& workspace() const { return *workspace_; }
  [[nodiscard]] bool has_own_layer() const { return has_own_layer_; }
  [[nodiscard]] const CallFrame& frame() const { return frame_; }

  // From now on it holds the values of this job, which has the same scalars.
  void reuse_for(const Job& job) { job_ = &job; }
  // Writes the inputs, and fills the outputs and the workspace with one of kPoisons.
  void reset(std::size_t poison);
  // These two add what they find. The second waits for the device, and gives the outputs unless the job is repeated.
  void prepare(std::vector<Finding>& findings);
  TensorMap collect(Outcome& outcome) const;
  void enqueue() const { run_step(*kernel_, frame_); }

 private:
  GuardedBuffer* allocate(const std::string& name, Index bytes);
  [[nodiscard]] GuardedBuffer* find_equal_input(const Argument& wanted) const;
  [[nodiscard]] std::optional<Finding> find_changed_input(std::size_t index) const;
  std::size_t digest_prepared(std::vector<Finding>& findings) const;

  Backend* backend_;
  const qc_kernel* kernel_;
  const Job* job_;
  CallFrame frame_;
  Planned plan_;
  std::deque<GuardedBuffer> own_buffers_;
  std::vector<GuardedBuffer*> tensors_;
  GuardedBuffer* prepared_ = nullptr;
  GuardedBuffer* workspace_ = nullptr;
  bool has_own_layer_ = true;
  std::size_t prepared_digest_ = 0;
};

}  // namespace quantcheck
