// Choosing a device, and errors.
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* meaning;
};

// The errors that the simulator can return.
constexpr auto kErrorTexts = std::to_array<ErrorText>({
    {cudaSuccess, "cudaSuccess", "no error"},
    {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
    {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
    {cudaErrorInitializationError, "cudaErrorInitializationError", "a setting of the simulator is invalid"},
    {cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration", "invalid launch configuration"},
    {cudaErrorMissingConfiguration, "cudaErrorMissingConfiguration", "the launch has no configuration"},
    {cudaErrorInvalidPitchValue, "cudaErrorInvalidPitchValue", "invalid pitch"},
    {cudaErrorInvalidSymbol, "cudaErrorInvalidSymbol", "invalid device symbol"},
    {cudaErrorInvalidDeviceFunction, "cudaErrorInvalidDeviceFunction", "invalid device function"},
    {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {cudaErrorInvalidPtx, "cudaErrorInvalidPtx", "malformed PTX"},
    {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {cudaErrorIllegalState, "cudaErrorIllegalState", "the call is not allowed in this state"},
    {cudaErrorIllegalAddress, "cudaErrorIllegalAddress", "illegal memory access"},
    {cudaErrorMisalignedAddress, "cudaErrorMisalignedAddress", "misaligned address"},
    {cudaErrorLaunchTimeout, "cudaErrorLaunchTimeout", "the launch did not end"},
    {cudaErrorLaunchFailure, "cudaErrorLaunchFailure", "the launch failed"},
    {cudaErrorNotSupported, "cudaErrorNotSupported", "the simulator lacks this operation"},
    {cudaErrorStreamCaptureUnsupported, "cudaErrorStreamCaptureUnsupported",
     "the call is not allowed during stream capture"},
    {cudaErrorStreamCaptureInvalidated, "cudaErrorStreamCaptureInvalidated", "an earlier error ended the capture"},
    {cudaErrorStreamCaptureUnmatched, "cudaErrorStreamCaptureUnmatched", "the capture did not begin on this stream"},
    {cudaErrorStreamCaptureUnjoined, "cudaErrorStreamCaptureUnjoined",
     "work on another stream was not joined to the capturing one"},
    {cudaErrorGraphExecUpdateFailure, "cudaErrorGraphExecUpdateFailure", "the graphs have different shapes"},
    {cudaErrorCooperativeLaunchTooLarge, "cudaErrorCooperativeLaunchTooLarge",
     "too many blocks for a cooperative launch"},
    {cudaErrorAssert, "cudaErrorAssert", "an assertion failed on the device"},
    {cudaErrorStreamCaptureImplicit, "cudaErrorStreamCaptureImplicit",
     "the default stream was used during stream capture"},
    {cudaErrorStreamCaptureIsolation, "cudaErrorStreamCaptureIsolation",
     "a dependency would cross the bounds of the capture"},
    {cudaErrorStreamCaptureMerge, "cudaErrorStreamCaptureMerge", "two captures would be merged"},
    {cudaErrorStreamCaptureWrongThread, "cudaErrorStreamCaptureWrongThread", "the capture began on another thread"},
    {cudaErrorCapturedEvent, "cudaErrorCapturedEvent", "the event was last recorded in a capture"},
    {cudaErrorLaunchOutOfResources, "cudaErrorLaunchOutOfResources", "too many resources requested for launch"},
    {cudaErrorInvalidClusterSize, "cudaErrorInvalidClusterSize", "invalid size of a cluster"},
    {cudaErrorNotPermitted, "cudaErrorNotPermitted", "the operation is not permitted"},
    {cudaErrorSymbolNotFound, "cudaErrorSymbolNotFound", "there is no such symbol"},
    {cudaErrorInvalidAddressSpace, "cudaErrorInvalidAddressSpace", "the instruction cannot reach this address space"},
    {cudaErrorInvalidMemcpyDirection, "cudaErrorInvalidMemcpyDirection", "invalid direction of a copy"},
    {cudaErrorHostMemoryNotRegistered, "cudaErrorHostMemoryNotRegistered", "the memory is not registered"},
    {cudaErrorHostMemoryAlreadyRegistered, "cudaErrorHostMemoryAlreadyRegistered", "the memory is already registered"},
});

ErrorText text_of(cudaError_t error) {
  const auto* known = std::ranges::find(kErrorTexts, error, &ErrorText::error);
  return known == kErrorTexts.end() ? ErrorText{error, "unrecognized error code", "unrecognized error code"} : *known;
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
