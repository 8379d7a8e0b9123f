// Device properties and errors.
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

constexpr int kRegisters = 65536;
constexpr int kL2Bytes = 4 << 20;

cudaDeviceProp properties_of(const Device& device, int ordinal) {
  const Architecture& architecture = device.settings.architecture;
  cudaDeviceProp properties{};
  fmt::format_to(properties.name, "QuantCheck simulator (sm_{})", architecture.number);
  properties.major = architecture.number / 10;
  properties.minor = architecture.number % 10;
  properties.totalGlobalMem = device.capacity(ordinal);
  properties.totalConstMem = 64 * kKiB;
  properties.l2CacheSize = kL2Bytes;
  properties.sharedMemPerBlock = kDefaultSharedBytes;
  properties.sharedMemPerBlockOptin = architecture.block_shared_bytes();
  properties.sharedMemPerMultiprocessor = architecture.multiprocessor_shared_bytes;
  properties.reservedSharedMemPerBlock = kReservedSharedBytes;
  properties.regsPerBlock = properties.regsPerMultiprocessor = kRegisters;
  properties.warpSize = kLanes;
  properties.maxThreadsPerBlock = kMaxBlockThreads;
  properties.maxThreadsPerMultiProcessor = architecture.multiprocessor_threads;
  properties.maxBlocksPerMultiProcessor = architecture.multiprocessor_blocks;
  properties.multiProcessorCount = kMultiprocessors;
  std::ranges::copy(kMaxBlock, properties.maxThreadsDim);
  std::ranges::copy(kMaxGrid, properties.maxGridSize);
  properties.unifiedAddressing = properties.canMapHostMemory = properties.managedMemory = 1;
  properties.cooperativeLaunch = properties.memoryPoolsSupported = properties.concurrentKernels = 1;
  return properties;
}

std::size_t attribute_of(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return properties.major;
    case cudaDevAttrComputeCapabilityMinor:
      return properties.minor;
    case cudaDevAttrMultiProcessorCount:
      return properties.multiProcessorCount;
    case cudaDevAttrWarpSize:
      return properties.warpSize;
    case cudaDevAttrL2CacheSize:
      return properties.l2CacheSize;
    case cudaDevAttrTotalConstantMemory:
      return properties.totalConstMem;
    case cudaDevAttrMaxThreadsPerBlock:
      return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor:
      return properties.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY:
    case cudaDevAttrMaxBlockDimZ:
      return kMaxBlock.at(attribute - cudaDevAttrMaxBlockDimX);
    case cudaDevAttrMaxGridDimX:
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ:
      return kMaxGrid.at(attribute - cudaDevAttrMaxGridDimX);
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
      return kRegisters;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return properties.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return properties.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return properties.sharedMemPerMultiprocessor;
    case cudaDevAttrReservedSharedMemoryPerBlock:
      return properties.reservedSharedMemPerBlock;
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrMemoryPoolsSupported:
    case cudaDevAttrConcurrentKernels:
      return 1;
    case cudaDevAttrClusterLaunch:
    case cudaDevAttrIntegrated:
    case cudaDevAttrComputeMode:
    case cudaDevAttrPageableMemoryAccess:
    case cudaDevAttrConcurrentManagedAccess:
      return 0;
    default:
      unsupported("the device attribute {}", static_cast<int>(attribute));
  }
}

struct ErrorText {
  const char* name;
  const char* meaning;
};

// The errors that the simulator can return.
ErrorText text_of(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return {"cudaSuccess", "no error"};
    case cudaErrorInvalidValue:
      return {"cudaErrorInvalidValue", "invalid argument"};
    case cudaErrorMemoryAllocation:
      return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInitializationError:
      return {"cudaErrorInitializationError", "a setting of the simulator is invalid"};
    case cudaErrorInvalidConfiguration:
      return {"cudaErrorInvalidConfiguration", "invalid launch configuration"};
    case cudaErrorMissingConfiguration:
      return {"cudaErrorMissingConfiguration", "the launch has no configuration"};
    case cudaErrorInvalidPitchValue:
      return {"cudaErrorInvalidPitchValue", "invalid pitch"};
    case cudaErrorInvalidSymbol:
      return {"cudaErrorInvalidSymbol", "invalid device symbol"};
    case cudaErrorInvalidDeviceFunction:
      return {"cudaErrorInvalidDeviceFunction", "invalid device function"};
    case cudaErrorInvalidDevice:
      return {"cudaErrorInvalidDevice", "invalid device ordinal"};
    case cudaErrorInvalidPtx:
      return {"cudaErrorInvalidPtx", "malformed PTX"};
    case cudaErrorInvalidResourceHandle:
      return {"cudaErrorInvalidResourceHandle", "invalid resource handle"};
    case cudaErrorIllegalState:
      return {"cudaErrorIllegalState", "the call is not allowed in this state"};
    case cudaErrorIllegalAddress:
      return {"cudaErrorIllegalAddress", "illegal memory access"};
    case cudaErrorMisalignedAddress:
      return {"cudaErrorMisalignedAddress", "misaligned address"};
    case cudaErrorLaunchTimeout:
      return {"cudaErrorLaunchTimeout", "the launch did not end"};
    case cudaErrorLaunchFailure:
      return {"cudaErrorLaunchFailure", "the launch failed"};
    case cudaErrorNotSupported:
      return {"cudaErrorNotSupported", "the simulator lacks this operation"};
    case cudaErrorStreamCaptureUnsupported:
      return {"cudaErrorStreamCaptureUnsupported", "the call is not allowed during stream capture"};
    case cudaErrorStreamCaptureInvalidated:
      return {"cudaErrorStreamCaptureInvalidated", "an earlier error ended the capture"};
    case cudaErrorStreamCaptureUnmatched:
      return {"cudaErrorStreamCaptureUnmatched", "the capture did not begin on this stream"};
    case cudaErrorStreamCaptureUnjoined:
      return {"cudaErrorStreamCaptureUnjoined", "work on another stream was not joined to the capturing one"};
    case cudaErrorGraphExecUpdateFailure:
      return {"cudaErrorGraphExecUpdateFailure", "the graphs have different shapes"};
    case cudaErrorCooperativeLaunchTooLarge:
      return {"cudaErrorCooperativeLaunchTooLarge", "too many blocks for a cooperative launch"};
    case cudaErrorAssert:
      return {"cudaErrorAssert", "an assertion failed on the device"};
    case cudaErrorStreamCaptureImplicit:
      return {"cudaErrorStreamCaptureImplicit", "the default stream was used during stream capture"};
    default:
      return {"unrecognized error code", "unrecognized error code"};
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  return api(__func__, [&](Device& device) { give(count, static_cast<int>(device.settings.capacities.size())); });
}
cudaError_t cudaGetDevice(int* ordinal) {
  return api(__func__, [&](Device&) { give(ordinal, Device::current); });
}
cudaError_t cudaSetDevice(int ordinal) {
  return api(__func__, [&](Device& device) {
    require_argument(device.capacity(ordinal) > 0);
    Device::current = ordinal;
  });
}
cudaError_t cudaRuntimeGetVersion(int* version) {
  return api(__func__, [&](Device&) { give(version, CUDART_VERSION); });
}
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return api(__func__, [&](Device& device) { give(properties, properties_of(device, ordinal)); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return api(__func__, [&](Device& device) {
    give(value, static_cast<int>(attribute_of(properties_of(device, ordinal), attribute)));
  });
}

// Hints and sizes that mean nothing here.
cudaError_t cudaSetDeviceFlags(unsigned /*flags*/) { return cudaSuccess; }
cudaError_t cudaDeviceSetLimit(cudaLimit /*limit*/, size_t /*value*/) { return cudaSuccess; }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache /*preference*/) { return cudaSuccess; }

cudaError_t cudaDeviceReset() {
  Device::instance().locked([](Device& device) { device.reset(); });
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  return Device::instance().locked([](Device& device) { return device.last_error(true); });
}
cudaError_t cudaPeekAtLastError() {
  return Device::instance().locked([](Device& device) { return device.last_error(false); });
}
const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return text_of(error).meaning; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
