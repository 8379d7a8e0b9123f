// The driver's modules and launches. A module is a library of the runtime, and a function is one of its kernels.
#include "simulator/runtime/driver.hpp"

namespace quantcheck::sim {
namespace {

template <class Handle>
CUresult load_image(Handle* module, const void* image) {
  return as_driver([&] {
    return cudaLibraryLoadData(reinterpret_cast<cudaLibrary_t*>(module), image, nullptr, nullptr, 0, nullptr, nullptr,
                               0);
  });
}

template <class Handle>
CUresult load_file(Handle* module, const char* path) {
  return as_driver([&] {
    return cudaLibraryLoadFromFile(reinterpret_cast<cudaLibrary_t*>(module), path, nullptr, nullptr, 0, nullptr,
                                   nullptr, 0);
  });
}

template <class Function, class Handle>
CUresult find_kernel(Function* function, Handle module, const char* name) {
  return as_driver([&] {
    return cudaLibraryGetKernel(reinterpret_cast<cudaKernel_t*>(function), reinterpret_cast<cudaLibrary_t>(module),
                                name);
  });
}

template <class Handle>
CUresult unload(Handle module) {
  return as_driver([&] { return cudaLibraryUnload(reinterpret_cast<cudaLibrary_t>(module)); });
}

// Attributes have the same numbers in the driver and in the runtime.
template <class Function>
CUresult set_function_attribute(Function function, CUfunction_attribute attribute, int value) {
  return as_driver([&] { return cudaFuncSetAttribute(function, static_cast<cudaFuncAttribute>(attribute), value); });
}

CUresult get_function_attribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return as_driver([&] {
    cudaFuncAttributes all{};
    if (const cudaError_t error = cudaFuncGetAttributes(&all, function)) return error;
    const std::map<CUfunction_attribute, std::size_t> values{
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, all.maxThreadsPerBlock},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, all.sharedSizeBytes},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, all.localSizeBytes},
        {CU_FUNC_ATTRIBUTE_NUM_REGS, all.numRegs},
        {CU_FUNC_ATTRIBUTE_PTX_VERSION, all.ptxVersion},
        {CU_FUNC_ATTRIBUTE_BINARY_VERSION, all.binaryVersion},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, all.maxDynamicSharedSizeBytes}};
    return api("cuFuncGetAttribute", [&](Device&) {
      if (!values.contains(attribute)) unsupported("the function attribute {}", static_cast<int>(attribute));
      give(value, static_cast<int>(values.at(attribute)));
    });
  });
}

cudaLaunchConfig_t as_runtime(const CUlaunchConfig& launch) {
  static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute));
  return {{launch.gridDimX, launch.gridDimY, launch.gridDimZ},
          {launch.blockDimX, launch.blockDimY, launch.blockDimZ},
          launch.sharedMemBytes,
          launch.hStream,
          reinterpret_cast<cudaLaunchAttribute*>(launch.attrs),
          launch.numAttrs};
}

CUresult launch_function(const CUlaunchConfig* launch, CUfunction function, void** arguments, void** extra) {
  if (launch == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const cudaLaunchConfig_t config = as_runtime(*launch);
  return as_driver([&] {
    if (extra == nullptr) return cudaLaunchKernelExC(&config, function, arguments);
    return api("cuLaunchKernel", [](Device&) { unsupported("arguments that are packed into one buffer"); });
  });
}

CUresult launch_plainly(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                        unsigned z, unsigned shared_bytes, CUstream stream, void** arguments, void** extra) {
  const CUlaunchConfig launch{grid_x, grid_y, grid_z, x, y, z, shared_bytes, stream, nullptr, 0};
  return launch_function(&launch, function, arguments, extra);
}

CUresult count_clusters(int* clusters, CUfunction function, const CUlaunchConfig* launch) {
  if (launch == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const cudaLaunchConfig_t config = as_runtime(*launch);
  return as_driver([&] { return cudaOccupancyMaxActiveClusters(clusters, function, &config); });
}

}  // namespace

// Options for the compiler change no result.
void add_launch_functions(DriverTable& table) {
  QC_DRIVER_FUNCTION(cuModuleLoad, load_file);
  QC_DRIVER_FUNCTION(cuModuleLoadData, load_image);
  QC_DRIVER_FUNCTION(cuModuleLoadFatBinary, load_image);
  QC_DRIVER_FUNCTION(cuModuleLoadDataEx, [](CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
    return load_image(module, image);
  });
  QC_DRIVER_FUNCTION(cuModuleGetFunction, find_kernel);
  QC_DRIVER_FUNCTION(cuModuleUnload, unload);
  QC_DRIVER_FUNCTION(cuLibraryLoadData, [](CUlibrary* library, const void* image, CUjit_option*, void**, unsigned,
                                           CUlibraryOption*, void**, unsigned) { return load_image(library, image); });
  QC_DRIVER_FUNCTION(cuLibraryLoadFromFile,
                     [](CUlibrary* library, const char* path, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                        unsigned) { return load_file(library, path); });
  QC_DRIVER_FUNCTION(cuLibraryGetKernel, find_kernel);
  QC_DRIVER_FUNCTION(cuLibraryUnload, unload);
  QC_DRIVER_FUNCTION(cuKernelGetFunction, [](CUfunction* function, CUkernel kernel) {
    return as_driver([&] { return cudaGetFuncBySymbol(function, kernel); });
  });
  QC_DRIVER_FUNCTION(cuKernelSetAttribute, [](CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice) {
    return set_function_attribute(kernel, attribute, value);
  });
  QC_DRIVER_FUNCTION(cuFuncSetAttribute, set_function_attribute);
  QC_DRIVER_FUNCTION(cuFuncGetAttribute, get_function_attribute);
  QC_DRIVER_FUNCTION(cuFuncSetCacheConfig, [](CUfunction function, CUfunc_cache preference) {
    return as_driver([&] { return cudaFuncSetCacheConfig(function, static_cast<cudaFuncCache>(preference)); });
  });
  QC_DRIVER_FUNCTION(cuLaunchKernel, launch_plainly);
  QC_DRIVER_FUNCTION(cuLaunchKernelEx, launch_function);
  QC_DRIVER_FUNCTION(cuOccupancyMaxActiveClusters, count_clusters);
  QC_DRIVER_FUNCTION(cuOccupancyMaxActiveBlocksPerMultiprocessor,
                     [](int* blocks, CUfunction function, int threads, size_t shared_bytes) {
                       return as_driver([&] {
                         return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
                       });
                     });
}

}  // namespace quantcheck::sim
