#include "quant/runtime.hpp"

#include <fnmatch.h>

#include "reference/errors.hpp"

namespace quantcheck::quant {
namespace {

// Kernels are tried in this order, and the first is taken that runs on the card and accepts the problem.
enum class KernelRank : std::uint8_t {
  kChosenByUser,
  kHopperProduct,
  kExpansion,     // It dequantizes first, and then calls cuBLAS.
  kFusedProduct,  // With mma.sync.
  kOther,
};

KernelRank rank_of(const KernelEntry& entry) {
  const std::string& name = entry.kernel.info.name;
  if (entry.chosen) return KernelRank::kChosenByUser;
  if (name.ends_with(".wgmma")) return KernelRank::kHopperProduct;
  if (name == "gptq.matmul.cublas") return KernelRank::kExpansion;
  return name.ends_with(".mma") ? KernelRank::kFusedProduct : KernelRank::kOther;
}

// From Hopper on, mma.sync reaches only part of cuBLAS's rate, and with so many rows the expansion costs less than
// that.
bool expansion_pays(int architecture, const Scalars& scalars) {
  constexpr int kHopper = 90;
  constexpr Index kLongPrompt = 1024;
  return architecture >= kHopper && scalars.integer("m") >= kLongPrompt;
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
  for (KernelEntry& entry : entries) {
    if (rank_of(entry) == KernelRank::kExpansion) entry.is_suitable = expansion_pays;
  }
  std::ranges::stable_sort(entries, {}, rank_of);
  kernels.entries.assign(entries.begin(), entries.end());
}

}  // namespace quantcheck::quant
