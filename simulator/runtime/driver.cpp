#include "simulator/runtime/driver.hpp"

namespace quantcheck::sim {
// It is generated from cuda.h, and gives a function that reports the name as unsupported; or null for no such name.
extern "C" DriverFunction qc_sim_driver_refusal(const char* name);

namespace {

CUresult refuse_driver_call(const char* function) {
  return as_driver(
      [&] { return api(function, [&](Device&) { unsupported("the function {} of the driver API", function); }); });
}

// A static runtime cannot start without the driver's undocumented tables.
CUresult get_export_table(const void** /*table*/, const CUuuid* /*id*/) {
  return as_driver([] {
    return api("cuGetExportTable", [](Device&) {
      abort_with(QC_SIM_UNSUPPORTED, "not_simulated",
                 "some code went to the driver past the simulator, as a static CUDA runtime does; build all of it with "
                 "-cudart shared");
    });
  });
}

CUresult get_address(const char* name, void** function, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult* status);

const DriverTable& driver_table() {
  static const DriverTable all = [] {
    DriverTable table;
    QC_DRIVER_FUNCTION(cuGetExportTable, get_export_table);
    QC_DRIVER_FUNCTION(cuGetProcAddress, get_address);
    add_device_functions(table);
    add_launch_functions(table);
    add_tensor_map_functions(table);
    return table;
  }();
  return all;
}

// The function that cuda.h now means by a name, or null.
DriverFunction find_driver_function(std::string_view name) {
  const auto found = driver_table().find(name);
  return found == driver_table().end() ? nullptr : found->second;
}

// A function that the simulator lacks is reported when it is called, as programs look up many that they never call.
CUresult get_address(const char* name, void** function, int /*version*/, cuuint64_t flags,
                     CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const bool exists = qc_sim_driver_refusal(name) != nullptr;
  if (status != nullptr) *status = exists ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  DriverFunction found = find_driver_function(name);
  const bool takes_stream = qc_sim_driver_refusal(fmt::format("{}_ptsz", name).c_str()) != nullptr;
  if (found == nullptr || (takes_stream && (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0))
    found = qc_sim_driver_refusal(name);
  *function = reinterpret_cast<void*>(found);
  return CUDA_SUCCESS;
}

}  // namespace

// Most errors have the same number in both.
CUresult as_driver(const std::function<cudaError_t()>& body) {
  const cudaError_t error = Device::call_as_driver(body);
  if (error == cudaErrorInvalidConfiguration) return CUDA_ERROR_INVALID_VALUE;
  if (error == cudaErrorInvalidDeviceFunction) return CUDA_ERROR_INVALID_HANDLE;
  return static_cast<CUresult>(error);
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// The generated stand-in for libcuda.so.1 calls these two.
DriverFunction qc_sim_find_driver_function(const char* name) { return find_driver_function(name); }
int qc_sim_refuse_driver(const char* function) { return refuse_driver_call(function); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags, cudaDriverEntryPointQueryResult* status) {
  if (flags == cudaEnableDefault && Streams::default_is_per_thread) flags = cudaEnablePerThreadDefaultStream;
  return api(__func__, [&](Device&) {
    require_argument(get_address(name, function, static_cast<int>(version), flags,
                                 reinterpret_cast<CUdriverProcAddressQueryResult*>(status)) == CUDA_SUCCESS);
  });
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDA_VERSION, flags, status);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
