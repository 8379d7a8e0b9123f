#include "device/engine/operation.hpp"

#include "device/steps.hpp"
#include "reference/errors.hpp"

namespace quantcheck {

void Operation::choose_kernel(const Operands& operands) {
  job_.arguments.clear();
  for (const auto& [name, role, buffer] : operands) {
    if (buffer->memory != nullptr) job_.arguments.push_back({name, role, buffer->spec});
  }
  frame_ = std::make_unique<CallFrame>(job_);
  frame_->call.stream = engine_->backend().stream();
  std::string refusals;
  for (KernelEntry& entry : engine_->kernels().entries) {
    const KernelInfo& info = entry.kernel.info;
    if (info.contract != contract_ || info.on_host != engine_->is_host()) continue;
    if (info.format != format_) {
      entry.refusal = fmt::format("its format is {}, and that of the weights {}", info.format, format_);
      continue;
    }
    entry_ = &entry;
    const std::string objection = engine_->objection_to(entry, job_.scalars);
    const Planned plan = !objection.empty() ? Planned{objection} : plan_step(entry.kernel.raw, *frame_);
    prepared_bytes_ = plan.prepared_bytes;
    workspace_bytes_ = plan.workspace_bytes;
    if (!plan.refusal) return;
    entry.refusal = *plan.refusal;
    refusals += fmt::format("; {}: {}", info.name, *plan.refusal);
  }
  entry_ = nullptr;
  throw Unsupported(
      fmt::format("no kernel on {} takes {} with {}{}", engine_->name(), contract_, job_.scalars.describe(), refusals));
}

void Operation::prepare(Prepared& prepared) {
  Buffer& buffer = prepared.by_kernel[entry_->kernel.info.name];
  const bool is_ready = buffer.memory != nullptr && buffer.rows() == prepared_bytes_;
  if (!is_ready) buffer = engine_->allocate({DType::kU8, {prepared_bytes_}});
  frame_->call.prepared = buffer.memory.get();
  if (is_ready || entry_->kernel.raw.prepare == nullptr) return;
  Backend& backend = engine_->backend();
  prepared.seconds += backend.time([&] { prepare_step(entry_->kernel.raw, *frame_); }).host_seconds;
}

void Operation::execute(const Operands& operands, Prepared& prepared) {
  Backend& backend = engine_->backend();
  std::size_t bound = 0;
  for (const BufferOperand& operand : operands) {
    if (operand.buffer->memory != nullptr) frame_->bind(bound++, operand.buffer->memory.get());
  }
  const Buffer workspace = workspace_bytes_ == 0 ? Buffer() : engine_->allocate({DType::kU8, {workspace_bytes_}});
  frame_->call.workspace = workspace.memory.get();
  if (engine_->is_simulated()) backend.configure(job_.seed, instruction_budget(contract_, job_));
  if (prepared_bytes_ != 0 || entry_->kernel.raw.prepare != nullptr) prepare(prepared);
  run_step(entry_->kernel.raw, *frame_);
  ++entry_->calls;
  if (!engine_->is_simulated()) return;
  backend.synchronise();
  for (const Finding& finding : backend.take_findings()) {
    if (!finding.is_warning()) throw KernelFault(entry_->kernel.info.name, finding);
  }
}

TensorMap Operation::download_all_but(Role skipped, const Operands& operands) const {
  TensorMap tensors;
  for (const auto& [name, role, buffer] : operands) {
    if (role == skipped || buffer->memory == nullptr) continue;
    tensors[name] = Tensor(buffer->spec);
    engine_->backend().download(tensors[name].bytes(), buffer->memory.get());
  }
  engine_->backend().take_findings();  // After a data fault, outputs may be uninitialised.
  return tensors;
}

void Operation::run(const Operands& operands, Prepared* shared) {
  const auto fault = [&] {
    return KernelFault(entry_ == nullptr ? contract_ : entry_->kernel.info.name,
                       explain_failure(engine_->backend(), "").back());
  };
  try {
    if (entry_ == nullptr) choose_kernel(operands);
    CallObserver* observer = engine_->kernels().observer;
    const bool observed = observer != nullptr && observer->wants(entry_->kernel.info, job_);
    TensorMap inputs = observed ? download_all_but(Role::kOutput, operands) : TensorMap();
    Prepared own;
    execute(operands, shared == nullptr ? own : *shared);
    if (observed)
      observer->see(entry_->kernel.info, job_.scalars, std::move(inputs), download_all_but(Role::kInput, operands));
  } catch (const StepOutOfMemory&) {
    throw std::bad_alloc();
  } catch (const StepFailure&) {
    throw fault();
  } catch (const DeviceError&) {
    throw fault();
  }
}

void Operation::run_for_status(Operands operands) {
  constexpr std::array kCauses{"a value is not finite", "its Hessian cannot be inverted, even with the most damping",
                               "its weights need a scale that the format cannot hold"};
  const Buffer status = engine_->allocate({DType::kI32, {1}});
  operands.push_back(writes("status", status));
  run(operands);
  const auto fault = static_cast<Index>(engine_->download(status).at(0));
  if (fault == 0) return;
  if (fault < 0 || fault > std::ssize(kCauses))
    throw KernelFault(entry_->kernel.info.name, {FindingKind::kWrongResult, fmt::format("status is {}", fault)});
  throw DataError(static_cast<DataFault>(fault), kCauses[fault - 1]);
}

}  // namespace quantcheck
