// The one function of CUDA 12's runtime that cannot be forwarded to CUDA 13's: its struct has members that 13 dropped.
#include <cstddef>
#include <cstring>

#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" cudaError_t cudaGetDeviceProperties_v2(void* old_layout, int ordinal) {
  constexpr std::size_t kOldBytes = 1032;
  if (old_layout == nullptr) return cudaGetDeviceProperties(nullptr, ordinal);
  cudaDeviceProp properties{};
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, ordinal)) return error;
  std::memset(old_layout, 0, kOldBytes);
  std::memcpy(old_layout, &properties, offsetof(cudaDeviceProp, maxGridSize) + sizeof(properties.maxGridSize));
  // The later members that the simulator sets, at their offsets in the headers of CUDA 12.8.
  const auto place = [&](std::size_t offset, auto value) {
    std::memcpy(static_cast<std::byte*>(old_layout) + offset, &value, sizeof(value));
  };
  place(352, properties.totalConstMem);
  place(360, properties.major);
  place(364, properties.minor);
  place(368, properties.textureAlignment);
  place(376, properties.texturePitchAlignment);
  place(388, properties.multiProcessorCount);
  place(400, properties.canMapHostMemory);
  place(576, properties.concurrentKernels);
  place(600, properties.asyncEngineCount);
  place(604, properties.unifiedAddressing);
  place(612, properties.memoryBusWidth);
  place(616, properties.l2CacheSize);
  place(620, properties.persistingL2CacheMaxSize);
  place(624, properties.maxThreadsPerMultiProcessor);
  place(628, properties.streamPrioritiesSupported);
  place(640, properties.sharedMemPerMultiprocessor);
  place(648, properties.regsPerMultiprocessor);
  place(652, properties.managedMemory);
  place(688, properties.cooperativeLaunch);
  place(696, properties.sharedMemPerBlockOptin);
  place(712, properties.maxBlocksPerMultiProcessor);
  place(716, properties.accessPolicyMaxWindowSize);
  place(720, properties.reservedSharedMemPerBlock);
  place(728, properties.hostRegisterSupported);
  place(744, properties.memoryPoolsSupported);
  place(772, properties.clusterLaunch);
  return cudaSuccess;
}

}  // namespace quantcheck::sim
