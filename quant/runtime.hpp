// The devices and kernels of one run of the pipeline.
// The process loads CUDA's libraries itself, so it is its own runner.
#pragma once

#include <set>

#include "device/cuda_libraries.hpp"
#include "device/engine/operation.hpp"

namespace quantcheck::quant {

struct RuntimeOptions {
  Installation installation;
  DeviceChoice device = kAutoDevice;
  std::vector<int> ordinals{0};
  std::vector<std::string> kernel_globs;  // Built-in kernels to prefer.
  std::vector<std::string> plugins;       // All their kernels are preferred.
  Index most_product_rows = 0;            // Packed products take longer inputs in pieces; 0 for no limit.
  Index exllama_version = 0;              // 0 leaves it to the kernel.
  Index resident_rows = 16;               // Of hidden states, on the device.
  KernelTable::RuleCheck broken_rule;
  CallObserver* observer = nullptr;
  std::function<void(const std::string&)> say = [](const std::string&) {};
};

struct LayerUse {
  std::set<std::string> kernels;
  double repack_seconds = 0;
};

class Runtime {
 public:
  // Throws an InputError if a device or a kernel is not there, or if they do not go together.
  explicit Runtime(RuntimeOptions given);

  Engine& engine() { return engines.front(); }

  RuntimeOptions options;
  FoundDevice device;
  KernelTable kernels;
  std::deque<Engine> engines;  // In the order in which work falls back. The CPU is last, if it has kernels.
  std::map<std::string, LayerUse> layers;

 private:
  void load_kernels();
};

// An empty tensor gives a buffer without memory, which an operation leaves out.
inline Buffer upload_if_any(Engine& engine, const Tensor& tensor) {
  return tensor.size() == 0 ? Buffer() : engine.upload(tensor);
}

}  // namespace quantcheck::quant
