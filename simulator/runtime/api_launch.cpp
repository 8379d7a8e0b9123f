// Registration, which nvcc generates calls for (crt/host_runtime.h declares them), and launches.
#include <fstream>
#include <sstream>

#include "simulator/checks/launch_check.hpp"
#include "simulator/runtime/device.hpp"
#include "simulator/runtime/fat_binary.hpp"

namespace quantcheck::sim {
namespace {

struct CallConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// A stack, because a kernel's argument may itself launch a kernel.
thread_local std::vector<CallConfiguration> configurations;

Symbol& kernel_of(Device& device, const void* stub) {
  Symbol* kernel = device.modules.find(stub);
  require_argument(kernel != nullptr, cudaErrorInvalidDeviceFunction);
  return *kernel;
}

const Program& program_of(Device& device, const void* stub) {
  const Symbol& kernel = kernel_of(device, stub);
  return kernel.module->program(kernel.name);
}

void register_symbol(void** module, const void* host_address, const char* name, bool is_kernel) {
  Device::instance().locked([&](Device& device) {
    device.modules.add_symbol(reinterpret_cast<LoadedModule*>(module), host_address, name, is_kernel);
  });
}

// A percentage of the L1 cache, or -1 for the default.
void require_carveout(std::int64_t percent) {
  require_argument(percent >= cudaSharedmemCarveoutDefault && percent <= cudaSharedmemCarveoutMaxShared);
}

void apply_attribute(const cudaLaunchAttribute& attribute, KernelCall& call) {
  const cudaLaunchAttributeValue& value = attribute.val;
  switch (attribute.id) {
    case cudaLaunchAttributeCooperative:
      call.cooperative = value.cooperative != 0;
      return;
    case cudaLaunchAttributeProgrammaticStreamSerialization:
      call.programmatic = value.programmaticStreamSerializationAllowed != 0;
      return;
    case cudaLaunchAttributePreferredSharedMemoryCarveout:
      return require_carveout(static_cast<int>(value.sharedMemCarveout));
    case cudaLaunchAttributeAccessPolicyWindow:
      return require_argument(value.accessPolicyWindow.hitRatio >= 0 && value.accessPolicyWindow.hitRatio <= 1);
    case cudaLaunchAttributeClusterDimension:
      call.shape.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
      return;
    // These change only the speed.
    case cudaLaunchAttributeIgnore:
    case cudaLaunchAttributePriority:
    case cudaLaunchAttributeSynchronizationPolicy:
    case cudaLaunchAttributeClusterSchedulingPolicyPreference:
    case cudaLaunchAttributeMemSyncDomain:
    case cudaLaunchAttributeMemSyncDomainMap:
      return;
    default:
      unsupported("the launch attribute {}", static_cast<int>(attribute.id));
  }
}

LaunchShape shape_of(dim3 grid, dim3 block, size_t shared_bytes) {
  return {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes};
}

KernelCall call_of(const cudaLaunchConfig_t* launch) {
  require_argument(launch != nullptr);
  KernelCall call{.shape = shape_of(launch->gridDim, launch->blockDim, launch->dynamicSmemBytes)};
  for (const cudaLaunchAttribute& attribute : std::span(launch->attrs, launch->numAttrs))
    apply_attribute(attribute, call);
  return call;
}

void set_attribute(Device& device, const void* stub, cudaFuncAttribute attribute, int value) {
  const Program& program = program_of(device, stub);
  Symbol& kernel = kernel_of(device, stub);
  switch (attribute) {
    case cudaFuncAttributeMaxDynamicSharedMemorySize:
      require_argument(value >= 0 &&
                       value + program.resources.static_shared_bytes <= device.settings.card.block_shared_bytes());
      kernel.dynamic_shared_limit = value;
      return;
    case cudaFuncAttributeNonPortableClusterSizeAllowed:
      kernel.clusters.allows_non_portable = value != 0;
      return;
    case cudaFuncAttributeRequiredClusterWidth:
    case cudaFuncAttributeRequiredClusterHeight:
    case cudaFuncAttributeRequiredClusterDepth:
      require_argument(!required_cluster(program, {}), cudaErrorNotPermitted);
      require_argument(value >= 0);
      kernel.clusters.required[attribute - cudaFuncAttributeRequiredClusterWidth] = value;
      return;
    // It changes only the speed.
    case cudaFuncAttributeClusterSchedulingPolicyPreference:
      return;
    default:
      unsupported("the function attribute {}", static_cast<int>(attribute));
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  return Device::instance().locked([&](Device& device) {
    return reinterpret_cast<void**>(device.modules.add(
        device.make_module([wrapper, &device] { return extract_code(wrapper, device.settings.card.architecture); })));
  });
}
void __cudaRegisterFatBinaryEnd(void** /*module*/) {}
void __cudaUnregisterFatBinary(void** module) {
  Device::instance().locked([&](Device& device) { device.modules.remove(reinterpret_cast<LoadedModule*>(module)); });
}
char __cudaInitModule(void** module) {
  return api(__func__, [&](Device&) { reinterpret_cast<LoadedModule*>(module)->place_managed(); }) == cudaSuccess ? 1
                                                                                                                  : 0;
}

void __cudaRegisterManagedVar(void** module, void** host_pointer, char* /*device_address*/, const char* name) {
  Device::instance().locked([&](Device&) { reinterpret_cast<LoadedModule*>(module)->add_managed(name, host_pointer); });
}

// The parameters after these describe what the PTX also says.
void __cudaRegisterFunction(void** module, const char* stub, char* /*device_function*/, const char* name) {
  register_symbol(module, stub, name, true);
}
void __cudaRegisterVar(void** module, char* host_variable, char* /*device_address*/, const char* name) {
  register_symbol(module, host_variable, name, false);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream) {
  if (configurations.empty()) return cudaErrorMissingConfiguration;
  const CallConfiguration configuration = configurations.back();
  configurations.pop_back();
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  return api(__func__, [&](Device& device) {
    device.launch(stream, kernel_of(device, stub), {.shape = shape_of(grid, block, shared_bytes)}, arguments);
  });
}

cudaError_t cudaLaunchCooperativeKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return api(__func__, [&](Device& device) {
    device.launch(stream, kernel_of(device, stub), {.shape = shape_of(grid, block, shared_bytes), .cooperative = true},
                  arguments);
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* stub, void** arguments) {
  return api(__func__, [&](Device& device) {
    KernelCall call = call_of(launch);
    device.launch(launch->stream, kernel_of(device, stub), std::move(call), arguments);
  });
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*jit_options*/,
                                void** /*jit_values*/, unsigned /*jit_count*/, cudaLibraryOption* /*options*/,
                                void** /*values*/, unsigned /*count*/) {
  return api(__func__, [&](Device& device) {
    require_argument(code != nullptr);
    const ModuleCode image = read_image(code, device.settings.card.architecture);
    give(library, reinterpret_cast<cudaLibrary_t>(
                      device.modules.add(device.make_module([image] { return ModuleCode(image); }))));
  });
}

cudaError_t cudaLibraryLoadFromFile(cudaLibrary_t* library, const char* path, cudaJitOption* jit_options,
                                    void** jit_values, unsigned jit_count, cudaLibraryOption* options, void** values,
                                    unsigned count) {
  std::ostringstream bytes;
  if (path == nullptr || !(bytes << std::ifstream(path, std::ios::binary).rdbuf()))
    return api(__func__, [](Device&) { throw ApiError(cudaErrorFileNotFound); });
  return cudaLibraryLoadData(library, bytes.str().c_str(), jit_options, jit_values, jit_count, options, values, count);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return api(__func__, [&](Device& device) {
    auto* module = reinterpret_cast<LoadedModule*>(library);
    require_argument(device.modules.contains(module), cudaErrorInvalidResourceHandle);
    require_argument(name != nullptr && module->has_entry(name), cudaErrorSymbolNotFound);
    const Program& program = module->program(name);
    if (device.modules.find(&program) == nullptr) device.modules.add_symbol(module, &program, name, true);
    give(kernel, reinterpret_cast<cudaKernel_t>(const_cast<Program*>(&program)));
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return api(__func__, [&](Device& device) { device.modules.remove(reinterpret_cast<LoadedModule*>(library)); });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return api(__func__, [&](Device& device) {
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return require_carveout(value);
    set_attribute(device, stub, attribute, value);
  });
}

cudaError_t cudaFuncSetCacheConfig(const void* stub, cudaFuncCache /*preference*/) {
  return api(__func__, [&](Device& device) { kernel_of(device, stub); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return api(__func__, [&](Device& device) {
    const Program& program = program_of(device, stub);
    const ClusterAttributes& clusters = kernel_of(device, stub).clusters;
    const Extent required = required_cluster(program, clusters).value_or(Extent{});
    give(attributes,
         {.sharedSizeBytes = program.resources.static_shared_bytes,
          .maxThreadsPerBlock = max_block_threads(program, device.settings.card),
          .numRegs = program.resources.registers,
          .ptxVersion = program.module->architecture(),
          .binaryVersion = device.settings.card.architecture,
          .maxDynamicSharedSizeBytes = static_cast<int>(Device::dynamic_shared_limit(kernel_of(device, stub))),
          .preferredShmemCarveout = cudaSharedmemCarveoutDefault,
          .clusterDimMustBeSet = program.function->directives.contains("explicitcluster") ? 1 : 0,
          .requiredClusterWidth = static_cast<int>(required[0]),
          .requiredClusterHeight = static_cast<int>(required[1]),
          .requiredClusterDepth = static_cast<int>(required[2]),
          .nonPortableClusterSizeAllowed = clusters.allows_non_portable ? 1 : 0});
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub, int threads,
                                                          size_t shared_bytes) {
  return api(__func__, [&](Device& device) {
    require_argument(threads > 0);
    const Program& program = program_of(device, stub);
    const Card& card = device.settings.card;
    const bool fits = threads <= max_block_threads(program, card) &&
                      shared_bytes <= Device::dynamic_shared_limit(kernel_of(device, stub));
    give(blocks, fits ? card.occupancy(program.resources, threads, shared_bytes) : 0);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub, int threads,
                                                                   size_t shared_bytes, unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared_bytes);
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* stub, const cudaLaunchConfig_t* launch) {
  return api(__func__, [&](Device& device) {
    const Program& program = program_of(device, stub);
    LaunchShape shape = call_of(launch).shape;
    if (!shape.cluster) shape.cluster = required_cluster(program, kernel_of(device, stub).clusters);
    const std::uint64_t blocks = volume(shape.cluster_extent());
    require_argument(volume(shape.block) != 0);
    require_argument(
        blocks != 0 && blocks <= max_cluster_blocks(program, device.settings.card, kernel_of(device, stub).clusters),
        cudaErrorInvalidClusterSize);
    give(clusters, static_cast<int>(resident_clusters(program, shape, device.settings.card)));
  });
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int* blocks, const void* stub, const cudaLaunchConfig_t* /*launch*/) {
  return api(__func__, [&](Device& device) {
    const Program& program = program_of(device, stub);
    const ClusterAttributes& attributes = kernel_of(device, stub).clusters;
    const std::optional<Extent> required = required_cluster(program, attributes);
    give(blocks, static_cast<int>(required ? volume(*required)
                                           : max_cluster_blocks(program, device.settings.card, attributes)));
  });
}

// A kernel's handle is its stub, for the driver too.
cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* stub) { return __cudaGetKernel(kernel, stub); }

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* stub) {
  return __cudaGetKernel(reinterpret_cast<cudaKernel_t*>(function), stub);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

}  // namespace quantcheck::sim
