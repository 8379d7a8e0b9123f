#include "quant/runtime.hpp"

#include <fnmatch.h>

#include "reference/errors.hpp"

namespace quantcheck::quant {
namespace {

// These decode the weights inside the product. They are tried before any other built-in kernel of their contract, such
// as one that dequantizes first and then calls cuBLAS.
constexpr auto kFusedProducts =
    std::to_array<std::string_view>({"awq.matmul.mma", "exl2.matmul.mma", "exl3.matmul.mma", "exllama.matmul.mma",
                                     "gptq.matmul.mma", "int8.matmul.mma", "marlin.matmul.mma"});

// Kernels are tried in this order.
enum class KernelRank : std::uint8_t { kChosenByUser, kFusedProduct, kOther };

KernelRank rank_of(const KernelEntry& entry) {
  if (entry.chosen) return KernelRank::kChosenByUser;
  if (std::ranges::count(kFusedProducts, entry.kernel.info.name) != 0) return KernelRank::kFusedProduct;
  return KernelRank::kOther;
}

}  // namespace

Runtime::Runtime(RuntimeOptions given)
    : options(std::move(given)),
      device(load_cuda_libraries(options.installation, options.device)),
      kernels{.broken_rule = options.broken_rule, .observer = options.observer} {
  load_kernels();
  const auto any = [&](const auto& holds) { return std::ranges::any_of(kernels.entries, holds); };
  const bool wants_cuda = any([](const KernelEntry& entry) { return entry.chosen && !entry.kernel.info.on_host; });
  const bool wants_host = any([](const KernelEntry& entry) { return entry.chosen && entry.kernel.info.on_host; });
  if (options.device == kAutoDevice && !wants_cuda && (device.kind == DeviceKind::kSim || wants_host))
    device = {DeviceKind::kCpu};
  for (const KernelEntry& entry : kernels.entries) {
    const KernelInfo& info = entry.kernel.info;
    if (!entry.chosen) continue;
    require(info.unavailable.empty(), "--kernel {}: {}", info.name, info.unavailable);
    require(!info.on_host || device.kind == DeviceKind::kCpu, "--kernel {}: it runs on the CPU, and the device is {}",
            info.name, name_of(device.kind));
  }
  if (device.kind != DeviceKind::kCpu) {
    for (const int ordinal : options.ordinals) engines.emplace_back(device.kind, ordinal, kernels);
  }
  if (engines.empty() || any([](const KernelEntry& entry) { return entry.kernel.info.on_host; }))
    engines.emplace_back(DeviceKind::kCpu, 0, kernels);
}

void Runtime::load_kernels() {
  std::vector<KernelEntry> entries;
  for (const std::string& plugin : options.installation.builtin_kernels()) {
    for (const LoadedKernel& kernel : load_plugin(plugin, device.kind)) entries.push_back({kernel});
  }
  for (const std::string& glob : options.kernel_globs) {
    bool found = false;
    for (KernelEntry& entry : entries) {
      if (fnmatch(glob.c_str(), entry.kernel.info.name.c_str(), 0) != 0) continue;
      entry.chosen = true;
      found = true;
    }
    require(found, "--kernel: no built-in kernel is named '{}'; `quantcheck list` shows them", glob);
  }
  for (const std::string& plugin : options.plugins) {
    for (const LoadedKernel& kernel : load_plugin(plugin, device.kind)) entries.push_back({kernel, true});
  }
  std::ranges::stable_sort(entries, {}, rank_of);
  kernels.entries.assign(entries.begin(), entries.end());
}

}  // namespace quantcheck::quant
