// The driver's devices, contexts, memory and streams. Each device has one context, which is always there.
#include "simulator/runtime/driver.hpp"

namespace quantcheck::sim {
namespace {

// NOLINTBEGIN(performance-no-int-to-ptr): handles and device addresses are numbers.
CUcontext context_of(CUdevice device) { return reinterpret_cast<CUcontext>(std::intptr_t{device} + 1); }
void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
// NOLINTEND(performance-no-int-to-ptr)

CUresult set_context(CUcontext context) {
  if (context == nullptr) return CUDA_SUCCESS;
  return as_driver([&] { return cudaSetDevice(static_cast<int>(reinterpret_cast<std::intptr_t>(context) - 1)); });
}

// Gives `value`, if there is such a device.
template <class T>
CUresult give_for(CUdevice ordinal, T* result, const std::type_identity_t<T>& value) {
  return as_driver([&] {
    return api("the driver", [&](Device& device) {
      require_argument(device.capacity(ordinal) > 0);
      give(result, value);
    });
  });
}

// It says that this is the simulator.
CUresult get_device_name(char* name, int room, CUdevice device) {
  if (name == nullptr || room <= 0) return CUDA_ERROR_INVALID_VALUE;
  cudaDeviceProp properties{};
  const CUresult result = as_driver([&] { return cudaGetDeviceProperties(&properties, device); });
  *fmt::format_to_n(name, room - 1, "{}", properties.name).out = '\0';
  return result;
}

CUresult describe_error(const char* text, const char** result) {
  if (result == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *result = text;
  return CUDA_SUCCESS;
}

void add_context_functions(DriverTable& table) {
  QC_DRIVER_FUNCTION(cuInit, [](unsigned flags) { return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; });
  QC_DRIVER_FUNCTION(cuDriverGetVersion,
                     [](int* version) { return as_driver([&] { return cudaDriverGetVersion(version); }); });
  QC_DRIVER_FUNCTION(cuGetErrorName, [](CUresult error, const char** text) {
    return describe_error(cudaGetErrorName(static_cast<cudaError_t>(error)), text);
  });
  QC_DRIVER_FUNCTION(cuGetErrorString, [](CUresult error, const char** text) {
    return describe_error(cudaGetErrorString(static_cast<cudaError_t>(error)), text);
  });
  QC_DRIVER_FUNCTION(cuDeviceGetCount, [](int* count) { return as_driver([&] { return cudaGetDeviceCount(count); }); });
  QC_DRIVER_FUNCTION(cuDeviceGet, [](CUdevice* device, int ordinal) { return give_for(ordinal, device, ordinal); });
  QC_DRIVER_FUNCTION(cuDeviceGetName, get_device_name);
  QC_DRIVER_FUNCTION(cuDeviceGetAttribute, [](int* value, CUdevice_attribute attribute, CUdevice device) {
    return as_driver([&] { return cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), device); });
  });
  QC_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain,
                     [](CUcontext* context, CUdevice device) { return give_for(device, context, context_of(device)); });
  QC_DRIVER_FUNCTION(cuDevicePrimaryCtxRelease, [](CUdevice) { return CUDA_SUCCESS; });
  QC_DRIVER_FUNCTION(cuCtxGetCurrent, [](CUcontext* context) {
    return give_for(Device::current, context, context_of(Device::current));
  });
  QC_DRIVER_FUNCTION(cuCtxSetCurrent, set_context);
  QC_DRIVER_FUNCTION(cuCtxGetDevice,
                     [](CUdevice* device) { return give_for(Device::current, device, Device::current); });
  QC_DRIVER_FUNCTION(cuCtxSynchronize, [] { return as_driver(cudaDeviceSynchronize); });
}

void add_memory_functions(DriverTable& table) {
  QC_DRIVER_FUNCTION(cuMemAlloc, [](CUdeviceptr* address, size_t bytes) {
    return bytes == 0 ? CUDA_ERROR_INVALID_VALUE
                      : as_driver([&] { return cudaMalloc(reinterpret_cast<void**>(address), bytes); });
  });
  QC_DRIVER_FUNCTION(cuMemFree,
                     [](CUdeviceptr address) { return as_driver([&] { return cudaFree(pointer_to(address)); }); });
  QC_DRIVER_FUNCTION(cuMemcpyHtoD, [](CUdeviceptr to, const void* from, size_t bytes) {
    return as_driver([&] { return cudaMemcpy(pointer_to(to), from, bytes, cudaMemcpyHostToDevice); });
  });
  QC_DRIVER_FUNCTION(cuMemcpyDtoH, [](void* to, CUdeviceptr from, size_t bytes) {
    return as_driver([&] { return cudaMemcpy(to, pointer_to(from), bytes, cudaMemcpyDeviceToHost); });
  });
  QC_DRIVER_FUNCTION(cuMemcpyHtoDAsync, [](CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return as_driver([&] { return cudaMemcpyAsync(pointer_to(to), from, bytes, cudaMemcpyHostToDevice, stream); });
  });
  QC_DRIVER_FUNCTION(cuMemcpyDtoHAsync, [](void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return as_driver([&] { return cudaMemcpyAsync(to, pointer_to(from), bytes, cudaMemcpyDeviceToHost, stream); });
  });
  QC_DRIVER_FUNCTION(cuMemsetD8, [](CUdeviceptr to, unsigned char value, size_t bytes) {
    return as_driver([&] { return cudaMemset(pointer_to(to), value, bytes); });
  });
  QC_DRIVER_FUNCTION(cuMemsetD8Async, [](CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return as_driver([&] { return cudaMemsetAsync(pointer_to(to), value, bytes, stream); });
  });
  // CUTLASS clears its workspaces by words.
  QC_DRIVER_FUNCTION(cuMemsetD32Async, [](CUdeviceptr to, unsigned value, size_t words, CUstream stream) {
    return as_driver([&] {
      constexpr unsigned kEveryByte = 0x01010101;
      if (value % 256 * kEveryByte == value)
        return cudaMemsetAsync(pointer_to(to), static_cast<int>(value), words * sizeof(value), stream);
      return api("cuMemsetD32Async", [](Device&) { unsupported("fills with words whose bytes differ"); });
    });
  });
}

}  // namespace

void add_device_functions(DriverTable& table) {
  add_context_functions(table);
  add_memory_functions(table);
  QC_DRIVER_FUNCTION(cuStreamCreate, [](CUstream* stream, unsigned flags) {
    return as_driver([&] { return cudaStreamCreateWithFlags(stream, flags); });
  });
  QC_DRIVER_FUNCTION(cuStreamSynchronize,
                     [](CUstream stream) { return as_driver([&] { return cudaStreamSynchronize(stream); }); });
  QC_DRIVER_FUNCTION(cuStreamDestroy,
                     [](CUstream stream) { return as_driver([&] { return cudaStreamDestroy(stream); }); });
}

}  // namespace quantcheck::sim
