#include "device/cuda_libraries.hpp"

#include <quantcheck/sim.h>

#include "device/backend.hpp"

namespace quantcheck {

void require_valid_settings(const Library& simulator) {
  if (const qc_sim_finding* finding = QUANTCHECK_FIND(simulator, qc_sim_get_finding)(0)) reject("{}", finding->message);
}

FoundDevice load_cuda_libraries(const Installation& installation, DeviceChoice wanted) {
  Gpu gpu;
  if (wanted == kAutoDevice || wanted == DeviceKind::kGpu) gpu = find_gpu();
  require(wanted != DeviceKind::kGpu || !gpu.name.empty(), "no GPU was found; --device sim needs none");
  if (!gpu.name.empty()) {
    // Any others are on the loader's path, or on that of the plug-ins.
    for (const char* name : Installation::kCudaLibraries) {
      const std::filesystem::path from_pip = installation.cuda_from_pip() / "lib" / name;
      if (std::filesystem::exists(from_pip)) const Library loaded(from_pip);
    }
    return {DeviceKind::kGpu, gpu};
  }
  if (!std::filesystem::exists(installation.simulator())) {
    require(wanted != DeviceKind::kSim, "there is no simulator at {}; a build without CUDA has only --device cpu",
            installation.simulator().string());
    return {DeviceKind::kCpu};
  }
  // Plug-ins ask for these by soname, so they get the ones that are already loaded.
  for (const std::filesystem::path& stand_in : installation.stand_ins())
    const Library loaded(stand_in, RTLD_NOW | RTLD_GLOBAL);
  if (wanted == DeviceKind::kCpu) return {DeviceKind::kCpu};
  require_valid_settings(Library(installation.simulator()));
  return {DeviceKind::kSim};
}

}  // namespace quantcheck
