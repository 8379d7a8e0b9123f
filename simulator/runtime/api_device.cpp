// Choosing a device, and errors.
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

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
    case cudaErrorStreamCaptureIsolation:
      return {"cudaErrorStreamCaptureIsolation", "a dependency would cross the bounds of the capture"};
    case cudaErrorStreamCaptureMerge:
      return {"cudaErrorStreamCaptureMerge", "two captures would be merged"};
    case cudaErrorStreamCaptureWrongThread:
      return {"cudaErrorStreamCaptureWrongThread", "the capture began on another thread"};
    case cudaErrorCapturedEvent:
      return {"cudaErrorCapturedEvent", "the event was last recorded in a capture"};
    case cudaErrorLaunchOutOfResources:
      return {"cudaErrorLaunchOutOfResources", "too many resources requested for launch"};
    case cudaErrorInvalidClusterSize:
      return {"cudaErrorInvalidClusterSize", "invalid size of a cluster"};
    case cudaErrorNotPermitted:
      return {"cudaErrorNotPermitted", "the operation is not permitted"};
    case cudaErrorSymbolNotFound:
      return {"cudaErrorSymbolNotFound", "there is no such symbol"};
    case cudaErrorInvalidAddressSpace:
      return {"cudaErrorInvalidAddressSpace", "the instruction cannot reach this address space"};
    case cudaErrorInvalidMemcpyDirection:
      return {"cudaErrorInvalidMemcpyDirection", "invalid direction of a copy"};
    case cudaErrorHostMemoryNotRegistered:
      return {"cudaErrorHostMemoryNotRegistered", "the memory is not registered"};
    case cudaErrorHostMemoryAlreadyRegistered:
      return {"cudaErrorHostMemoryAlreadyRegistered", "the memory is already registered"};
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
