// One device of a long computation: its memory, and the kernels that it may call.
#pragma once

#include <unordered_map>

#include "device/backend.hpp"
#include "device/plugin.hpp"

namespace quantcheck {

// A tensor on an engine's device. Copies share it, and none may outlive the engine.
struct Buffer {
  std::shared_ptr<std::byte> memory;  // Null for a tensor that is left out.
  TensorSpec spec;

  [[nodiscard]] Index rows() const { return spec.shape.front(); }
  [[nodiscard]] Index columns() const { return spec.shape.back(); }
  [[nodiscard]] Buffer viewed_as(Shape shape) const { return {memory, {spec.dtype, std::move(shape)}}; }
};

class CallObserver {
 public:
  CallObserver() = default;
  virtual ~CallObserver() = default;
  CallObserver(const CallObserver&) = delete;
  CallObserver& operator=(const CallObserver&) = delete;

  // Asked before each call. The job has no values yet.
  virtual bool wants(const KernelInfo& kernel, const Job& job) = 0;
  virtual void see(const KernelInfo& kernel, const Scalars& scalars, TensorMap inputs, TensorMap outputs) = 0;
};

struct KernelEntry {
  LoadedKernel kernel;
  bool chosen = false;  // By the user.
  // If it is set, the kernel is tried only for the cards and problems for which this holds.
  std::function<bool(int architecture, const Scalars&)> is_suitable;
  Index calls = 0;
  std::string refusal;  // The latest.
};

// What the engines of a process share.
struct KernelTable {
  // The first of the kernel's `accepts` rules that the scalars break.
  using RuleCheck = std::function<std::optional<std::string>(const KernelInfo&, const Scalars&)>;

  std::deque<KernelEntry> entries;  // In the order of preference.
  RuleCheck broken_rule;
  CallObserver* observer = nullptr;
};

// A kernel has failed in a live run.
class KernelFault : public std::runtime_error {
 public:
  KernelFault(const std::string& kernel, const Finding& finding);

  Status severity;
};

class Engine {
 public:
  // The table must outlive the engine.
  Engine(DeviceKind kind, int ordinal, KernelTable& table);
  ~Engine() { release_spares(); }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }  // Such as "gpu:1".
  [[nodiscard]] bool is_host() const { return kind_ == DeviceKind::kCpu; }
  [[nodiscard]] bool is_simulated() const { return kind_ == DeviceKind::kSim; }
  [[nodiscard]] KernelTable& kernels() const { return *table_; }
  Backend& backend();
  // Why that kernel is not for this device and problem; empty if it is.
  [[nodiscard]] std::string objection_to(const KernelEntry& entry, const Scalars& scalars) const;

  // These three throw std::bad_alloc.
  Buffer allocate(TensorSpec spec);
  Buffer zeros(TensorSpec spec);
  Buffer upload(const Tensor& tensor);

  Tensor download(const Buffer& buffer);
  void copy_rows(const Buffer& from, Index first_from, const Buffer& to, Index first_to, Index count);
  Buffer take_rows(const Buffer& from, Index first, Index count);

 private:
  void recycle(std::byte* memory, Index bytes) noexcept;
  void release_spares() noexcept;

  DeviceKind kind_;
  std::string name_;
  KernelTable* table_;
  std::unique_ptr<Backend> backend_;
  int architecture_;  // 0 for the host.
  // Freed memory by its size. All work is on one stream, so it can be used again at once.
  std::unordered_map<Index, std::vector<std::byte*>> spares_;
  Index spare_bytes_ = 0;
};

}  // namespace quantcheck
