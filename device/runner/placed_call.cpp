#include "device/runner/placed_call.hpp"

#include "reference/errors.hpp"

namespace quantcheck {

PlacedCall::PlacedCall(Backend& backend, const qc_kernel& kernel, const Job& job, void* stream, const PlacedCall* first)
    : backend_(&backend), kernel_(&kernel), job_(&job), frame_(job) {
  frame_.call.stream = stream;
  plan_ = plan_step(kernel, frame_);
  if (plan_.refusal) return;
  // What `plan` has set up, such as a table of constants, is done long before a real call.
  backend.synchronise();

  has_own_layer_ = !job.shares_layer || first == nullptr || first->plan_.prepared_bytes != plan_.prepared_bytes;
  for (const Argument& argument : job.arguments) {
    GuardedBuffer* shared = has_own_layer_ ? nullptr : first->find_equal_input(argument);
    tensors_.push_back(shared != nullptr ? shared : allocate(argument.name, extent_in_bytes(argument)));
    frame_.bind(tensors_.size() - 1, tensors_.back()->data());
  }
  prepared_ = has_own_layer_ ? allocate("prepared", plan_.prepared_bytes) : first->prepared_;
  prepared_digest_ = has_own_layer_ ? 0 : first->prepared_digest_;
  workspace_ = allocate("workspace", plan_.workspace_bytes);
  frame_.call.prepared = prepared_->data();
  frame_.call.workspace = workspace_->data();
}

GuardedBuffer* PlacedCall::allocate(const std::string& name, Index bytes) {
  return &own_buffers_.emplace_back(*backend_, name, bytes, job_->bare);
}

GuardedBuffer* PlacedCall::find_equal_input(const Argument& wanted) const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Argument& own = job_->arguments[i];
    if (own.name == wanted.name && own.role == Role::kInput && own.strides == wanted.strides &&
        own.value == wanted.value)
      return tensors_[i];
  }
  return nullptr;
}

void PlacedCall::reset(std::size_t poison) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Argument& argument = job_->arguments[i];
    if (argument.role == Role::kOutput) {
      tensors_[i]->poison(kPoisons.at(poison));
    } else {
      tensors_[i]->write(argument);
    }
  }
  workspace_->poison(kPoisons.at(poison));
}

void PlacedCall::prepare(std::vector<Finding>& findings) {
  if (!has_own_layer_) return;
  prepared_->poison(kPoisons[0]);
  prepare_step(*kernel_, frame_);
  backend_->synchronise();
  prepared_digest_ = digest_prepared(findings);
  workspace_->poison(kPoisons[0]);
}

// Prepared data may hold garbage that is never used, so reading it here must raise no finding.
std::size_t PlacedCall::digest_prepared(std::vector<Finding>& findings) const {
  std::ranges::move(backend_->take_findings(), std::back_inserter(findings));
  const Tensor bytes = prepared_->read_bytes();
  backend_->take_findings();
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.bytes().data()), bytes.bytes().size()});
}

std::optional<Finding> PlacedCall::find_changed_input(std::size_t index) const {
  const Argument& input = job_->arguments[index];
  if (job_->is_repeated) {
    const std::optional<Index> byte = tensors_[index]->find_change(input);
    if (!byte) return std::nullopt;
    return Finding{FindingKind::kInputChanged, fmt::format("byte {} of the input {} was changed", *byte, input.name)};
  }
  const Tensor now = tensors_[index]->read(input);
  if (now == input.value) return std::nullopt;
  const Index element =
      (std::ranges::mismatch(now.bytes(), input.value.bytes()).in1 - now.bytes().begin()) / dtype_size(now.dtype());
  return Finding{FindingKind::kInputChanged,
                 fmt::format("the input {}{} was changed from {} to {}", input.name, now.spec().position(element),
                             input.value.at(element), now.at(element))};
}

TensorMap PlacedCall::collect(Outcome& outcome) const {
  backend_->synchronise();
  TensorMap outputs;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Argument& argument = job_->arguments[i];
    if (argument.role == Role::kInput) {
      if (const std::optional<Finding> change = find_changed_input(i)) outcome.findings.push_back(*change);
    } else if (job_->is_repeated) {
      const FoldedOutput* before = outcome.folded.contains(argument.name) ? &outcome.folded[argument.name] : nullptr;
      outcome.folded[argument.name] = tensors_[i]->fold(argument, before);
    } else {
      outputs[argument.name] = tensors_[i]->read(argument);
    }
  }
  std::vector<GuardedBuffer*> buffers = tensors_;
  buffers.insert(buffers.end(), {prepared_, workspace_});
  for (const GuardedBuffer* buffer : buffers) {
    if (const std::optional<Finding> stray = buffer->check_guards()) outcome.findings.push_back(*stray);
  }
  if (digest_prepared(outcome.findings) != prepared_digest_)
    outcome.findings.push_back(
        {FindingKind::kInputChanged, "the run step changed the prepared data, which calls on other streams share"});
  return outputs;
}

}  // namespace quantcheck
