// A GPU's present clocks, which heat and power limits move. CUDA knows only their peaks, so this asks NVML.
#pragma once

#include "device/library.hpp"
#include "device/measurements.hpp"

namespace quantcheck {

class GpuClocks {
 public:
  explicit GpuClocks(const char* pci_bus_id) {
    constexpr const char* kManagement = "libnvidia-ml.so.1";
    if (dlopen(kManagement, RTLD_NOW) == nullptr) return;
    const Library nvml(kManagement);
    if (nvml.find<int()>("nvmlInit_v2")() == 0 &&
        nvml.find<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2")(pci_bus_id, &device_) == 0)
      get_clock_ = nvml.find<GetClock>("nvmlDeviceGetClockInfo");
  }

  void read_into(Timing& timing) const {
    constexpr int kProcessorClock = 1;  // NVML_CLOCK_SM
    constexpr int kMemoryClock = 2;     // NVML_CLOCK_MEM
    if (get_clock_ == nullptr) return;
    get_clock_(device_, kProcessorClock, &timing.processor_mhz);
    get_clock_(device_, kMemoryClock, &timing.memory_mhz);
  }

 private:
  using GetClock = int(void* device, int clock, unsigned* megahertz);

  void* device_ = nullptr;
  GetClock* get_clock_ = nullptr;
};

}  // namespace quantcheck
