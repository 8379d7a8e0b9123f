#include "device/cuda_libraries.hpp"

#include <quantcheck/sim.h>

#include "device/backend.hpp"

namespace quantcheck {

void require_device_name(const std::string& name) {
  require(name == "auto" || name == "gpu" || name == "sim" || name == "cpu",
          "--device or QUANTCHECK_DEVICE must be auto, gpu, sim or cpu, not '{}'", name);
}

void require_valid_settings(const Library& simulator) {
  if (const qc_sim_finding* finding = QUANTCHECK_FIND(simulator, qc_sim_get_finding)(0)) reject("{}", finding->message);
}

FoundDevice load_cuda_libraries(const Installation& installation, const std::string& wanted) {
  require_device_name(wanted);
  FoundDevice found{wanted, wanted == "auto" || wanted == "gpu" ? find_gpu() : Gpu()};
  require(wanted != "gpu" || !found.gpu.name.empty(), "no GPU was found; --device sim needs none");
  if (!found.gpu.name.empty()) {
    // Any others are on the loader's path, or on that of the plug-ins.
    for (const char* name : Installation::kCudaLibraries) {
      const std::filesystem::path from_pip = installation.cuda_from_pip() / "lib" / name;
      if (std::filesystem::exists(from_pip)) const Library loaded(from_pip);
    }
    return {"gpu", found.gpu};
  }
  if (!std::filesystem::exists(installation.simulator())) {
    require(wanted != "sim", "there is no simulator at {}; a build without CUDA has only --device cpu",
            installation.simulator().string());
    return {"cpu"};
  }
  // Plug-ins ask for these by soname, so they get the ones that are already loaded.
  for (const std::filesystem::path& stand_in : installation.stand_ins())
    const Library loaded(stand_in, RTLD_NOW | RTLD_GLOBAL);
  if (wanted == "cpu") return found;
  require_valid_settings(Library(installation.simulator()));
  return {"sim"};
}

}  // namespace quantcheck
