#include "device/cuda_libraries.hpp"

#include <quantcheck/sim.h>

#include "device/backend.hpp"
#include "device/library.hpp"

namespace quantcheck {

void require_device_name(const std::string& name) {
  require(name == "auto" || name == "gpu" || name == "sim" || name == "cpu",
          "--device or QUANTCHECK_DEVICE must be auto, gpu, sim or cpu, not '{}'", name);
}

FoundDevice load_cuda_libraries(const Installation& installation, const std::string& wanted) {
  require_device_name(wanted);
  FoundDevice found{wanted, wanted == "auto" || wanted == "gpu" ? find_gpu() : ""};
  require(wanted != "gpu" || !found.gpu_name.empty(), "no GPU was found; --device sim needs none");
  if (!found.gpu_name.empty()) return {"gpu", found.gpu_name};
  if (!std::filesystem::exists(installation.stand_ins()[0])) {
    require(wanted != "sim", "there is no simulator at {}; a build without CUDA has only --device cpu",
            installation.stand_ins()[0].string());
    return {"cpu"};
  }
  // Plug-ins ask for these by soname, so they get the ones that are already loaded.
  for (const std::filesystem::path& stand_in : installation.stand_ins())
    const Library loaded(stand_in, RTLD_NOW | RTLD_GLOBAL);
  if (wanted == "cpu") return found;
  // Reports a bad setting before any kernel is blamed for it.
  const Library runtime("libcudart.so.13");
  if (const qc_sim_finding* finding = QUANTCHECK_FIND(runtime, qc_sim_get_finding)(0)) reject("{}", finding->message);
  return {"sim"};
}

}  // namespace quantcheck
