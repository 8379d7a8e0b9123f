#include "device/engine/engine.hpp"

#include <fmt/format.h>

#include "device/architectures.hpp"

namespace quantcheck {
namespace {

int architecture_of(Backend& backend) {
  const CardProperties card = backend.describe_card();
  return card.major * 10 + card.minor;
}

}  // namespace

KernelFault::KernelFault(const std::string& kernel, const Finding& finding)
    : std::runtime_error(fmt::format("the kernel {}: {}: {}", kernel, name_of(finding.kind), finding.message)),
      severity(finding.severity) {}

Engine::Engine(DeviceKind kind, int ordinal, KernelTable& table)
    : kind_(kind),
      name_(device_name(kind, ordinal)),
      table_(&table),
      backend_(is_host() ? make_host_backend() : make_cuda_backend(ordinal)),
      architecture_(is_host() ? 0 : architecture_of(backend())) {}

std::string Engine::objection_to(const KernelEntry& entry, const Scalars& scalars) const {
  const KernelInfo& info = entry.kernel.info;
  if (entry.is_suitable && !entry.is_suitable(architecture_, scalars)) return "another is faster here";
  if (std::string other_card = why_not_on(info.architectures, architecture_); !other_card.empty()) return other_card;
  const auto rule = info.accepts.empty() ? std::nullopt : table_->broken_rule(info, scalars);
  return rule ? "it accepts only " + *rule : "";
}

Backend& Engine::backend() {
  backend_->select();
  return *backend_;
}

Buffer Engine::allocate(TensorSpec spec) {
  const Index bytes = std::max<Index>(1, spec.bytes());
  std::byte* memory = nullptr;
  if (std::vector<std::byte*>& fitting = spares_[bytes]; !fitting.empty()) {
    memory = fitting.back();
    fitting.pop_back();
    spare_bytes_ -= bytes;
  } else {
    try {
      memory = backend().allocate(bytes);
    } catch (const std::bad_alloc&) {
      release_spares();
      memory = backend().allocate(bytes);
    }
  }
  return {{memory, [this, bytes](std::byte* used) { recycle(used, bytes); }}, std::move(spec)};
}

void Engine::recycle(std::byte* memory, Index bytes) noexcept {
  constexpr Index kMostOnHost = Index{96} << 20;
  constexpr Index kMostOnGpu = Index{1} << 30;  // There, freeing waits for the device.
  const Index most = is_host() ? kMostOnHost : kMostOnGpu;
  if (bytes > most) return backend_->free(memory);
  if (spare_bytes_ + bytes > most) release_spares();
  spares_[bytes].push_back(memory);
  spare_bytes_ += bytes;
}

void Engine::release_spares() noexcept {
  for (const auto& [bytes, blocks] : spares_) {
    for (std::byte* memory : blocks) backend_->free(memory);
  }
  spares_.clear();
  spare_bytes_ = 0;
}

Buffer Engine::zeros(TensorSpec spec) {
  Buffer buffer = allocate(std::move(spec));
  backend().fill(buffer.memory.get(), buffer.spec.bytes(), std::byte{0});
  return buffer;
}

Buffer Engine::upload(const Tensor& tensor) {
  Buffer buffer = allocate(tensor.spec());
  backend().upload(buffer.memory.get(), tensor.bytes());
  return buffer;
}

Tensor Engine::download(const Buffer& buffer) {
  Tensor tensor(buffer.spec);
  backend().download(tensor.bytes(), buffer.memory.get());
  // The simulator reports a value that was made from uninitialised memory only once it reaches the host.
  for (const Finding& finding : backend_->take_findings()) {
    if (!finding.is_warning()) throw KernelFault("that wrote a result", finding);
  }
  return tensor;
}

void Engine::copy_rows(const Buffer& from, Index first_from, const Buffer& to, Index first_to, Index count) {
  const Index row_bytes = from.columns() * dtype_size(from.spec.dtype);
  backend().copy(to.memory.get() + first_to * row_bytes, from.memory.get() + first_from * row_bytes, count * row_bytes);
}

Buffer Engine::take_rows(const Buffer& from, Index first, Index count) {
  Buffer part = allocate({from.spec.dtype, {count, from.columns()}});
  copy_rows(from, first, part, 0, count);
  return part;
}

}  // namespace quantcheck
