// For `ci/full toolkits`: the structs that differ between CUDA 12 and 13 must come back in the layout of the headers.
#include <cuda_runtime.h>

int main() {
  constexpr int kCanary = 12345;
  struct {
    cudaDeviceProp properties;
    int after_properties = kCanary;
    cudaPointerAttributes attributes;
    int after_attributes = kCanary;
  } asked;
  void* memory = nullptr;
  if (cudaGetDeviceProperties(&asked.properties, 0) != cudaSuccess || cudaMalloc(&memory, 1) != cudaSuccess ||
      cudaPointerGetAttributes(&asked.attributes, memory) != cudaSuccess)
    return 1;
  const auto agrees = [](size_t member, cudaDeviceAttr attribute) {
    int value = 0;
    return cudaDeviceGetAttribute(&value, attribute, 0) == cudaSuccess && member == static_cast<size_t>(value);
  };
  const cudaDeviceProp& gpu = asked.properties;
  const bool is_right = agrees(gpu.major, cudaDevAttrComputeCapabilityMajor) &&
                        agrees(gpu.multiProcessorCount, cudaDevAttrMultiProcessorCount) &&
                        agrees(gpu.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin) &&
                        agrees(gpu.l2CacheSize, cudaDevAttrL2CacheSize) &&
                        agrees(gpu.memoryPoolsSupported, cudaDevAttrMemoryPoolsSupported) &&
                        asked.attributes.devicePointer == memory;
  return is_right && asked.after_properties == kCanary && asked.after_attributes == kCanary ? 0 : 1;
}
