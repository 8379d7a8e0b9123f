// What a program can ask about the card.
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

// As on all three cards.
void add_texture_limits(cudaDeviceProp& properties) {
  constexpr int kWidest = 131072;
  constexpr int kTallest = 65536;
  constexpr int kDeepest = 16384;
  properties.textureAlignment = 512;
  properties.texturePitchAlignment = 32;
  properties.surfaceAlignment = 512;
  properties.maxTexture1D = kWidest;
  std::ranges::copy(std::array{kWidest, kTallest}, properties.maxTexture2D);
  std::ranges::fill(properties.maxTexture3D, kDeepest);
}

void add_abilities(cudaDeviceProp& properties) {
  for (int* ability :
       {&properties.unifiedAddressing, &properties.canMapHostMemory, &properties.managedMemory,
        &properties.cooperativeLaunch, &properties.memoryPoolsSupported, &properties.concurrentKernels,
        &properties.streamPrioritiesSupported, &properties.globalL1CacheSupported, &properties.localL1CacheSupported,
        &properties.concurrentManagedAccess, &properties.computePreemptionSupported, &properties.hostRegisterSupported,
        &properties.canUseHostPointerForRegisteredMem, &properties.ECCEnabled}) {
    *ability = 1;
  }
  properties.clusterLaunch = 10 * properties.major >= kHopper ? 1 : 0;
}

cudaDeviceProp properties_of(const Device& device, int ordinal) {
  constexpr int kCopyEngines = 3;
  constexpr int kAccessWindowBytes = 128 * kMiB - 4 * kKiB;
  const Card& card = device.settings.card;
  cudaDeviceProp properties{};
  fmt::format_to(properties.name, "QuantCheck simulator (sm_{})", card.architecture);
  properties.major = card.architecture / 10;
  properties.minor = card.architecture % 10;
  properties.multiProcessorCount = card.multiprocessors;
  properties.pciBusID = ordinal + 1;
  properties.asyncEngineCount = kCopyEngines;

  properties.totalGlobalMem = device.capacity(ordinal);
  properties.totalConstMem = 64 * kKiB;
  properties.memPitch = std::numeric_limits<int>::max();
  properties.memoryBusWidth = card.memory_bus_bits;
  properties.l2CacheSize = static_cast<int>(card.l2_bytes);
  properties.persistingL2CacheMaxSize = static_cast<int>(card.l2_bytes / 8 * 5);
  properties.accessPolicyMaxWindowSize = kAccessWindowBytes;

  properties.sharedMemPerBlock = kDefaultSharedBytes;
  properties.sharedMemPerBlockOptin = card.block_shared_bytes();
  properties.sharedMemPerMultiprocessor = card.multiprocessor_shared_bytes;
  properties.reservedSharedMemPerBlock = kReservedSharedBytes;
  properties.regsPerBlock = kMultiprocessorRegisters;
  properties.regsPerMultiprocessor = kMultiprocessorRegisters;

  properties.warpSize = kLanes;
  properties.maxThreadsPerBlock = kMaxBlockThreads;
  properties.maxThreadsPerMultiProcessor = card.multiprocessor_threads;
  properties.maxBlocksPerMultiProcessor = card.multiprocessor_blocks;
  std::ranges::copy(kMaxBlock, properties.maxThreadsDim);
  std::ranges::copy(kMaxGrid, properties.maxGridSize);
  add_texture_limits(properties);
  add_abilities(properties);
  return properties;
}

std::map<cudaDeviceAttr, std::size_t> attributes_of(const cudaDeviceProp& p, const Card& card) {
  return {{cudaDevAttrComputeCapabilityMajor, p.major},
          {cudaDevAttrComputeCapabilityMinor, p.minor},
          {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
          {cudaDevAttrClockRate, card.clock_kilohertz},
          {cudaDevAttrMemoryClockRate, card.memory_clock_kilohertz},
          {cudaDevAttrGlobalMemoryBusWidth, p.memoryBusWidth},
          {cudaDevAttrWarpSize, p.warpSize},
          {cudaDevAttrL2CacheSize, p.l2CacheSize},
          {cudaDevAttrMaxPersistingL2CacheSize, p.persistingL2CacheMaxSize},
          {cudaDevAttrMaxAccessPolicyWindowSize, p.accessPolicyMaxWindowSize},
          {cudaDevAttrTotalConstantMemory, p.totalConstMem},
          {cudaDevAttrMaxPitch, p.memPitch},
          {cudaDevAttrTextureAlignment, p.textureAlignment},
          {cudaDevAttrTexturePitchAlignment, p.texturePitchAlignment},
          {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
          {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
          {cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor},
          {cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0]},
          {cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1]},
          {cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2]},
          {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
          {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
          {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
          {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
          {cudaDevAttrMaxRegistersPerMultiprocessor, p.regsPerMultiprocessor},
          {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
          {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
          {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
          {cudaDevAttrReservedSharedMemoryPerBlock, p.reservedSharedMemPerBlock},
          {cudaDevAttrAsyncEngineCount, p.asyncEngineCount},
          {cudaDevAttrPciBusId, p.pciBusID},
          {cudaDevAttrPciDeviceId, p.pciDeviceID},
          {cudaDevAttrPciDomainId, p.pciDomainID},
          {cudaDevAttrEccEnabled, p.ECCEnabled},
          {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
          {cudaDevAttrManagedMemory, p.managedMemory},
          {cudaDevAttrConcurrentManagedAccess, p.concurrentManagedAccess},
          {cudaDevAttrPageableMemoryAccess, p.pageableMemoryAccess},
          {cudaDevAttrCooperativeLaunch, p.cooperativeLaunch},
          {cudaDevAttrClusterLaunch, p.clusterLaunch},
          {cudaDevAttrCanMapHostMemory, p.canMapHostMemory},
          {cudaDevAttrHostRegisterSupported, p.hostRegisterSupported},
          {cudaDevAttrCanUseHostPointerForRegisteredMem, p.canUseHostPointerForRegisteredMem},
          {cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported},
          {cudaDevAttrConcurrentKernels, p.concurrentKernels},
          {cudaDevAttrStreamPrioritiesSupported, p.streamPrioritiesSupported},
          {cudaDevAttrGlobalL1CacheSupported, p.globalL1CacheSupported},
          {cudaDevAttrLocalL1CacheSupported, p.localL1CacheSupported},
          {cudaDevAttrComputePreemptionSupported, p.computePreemptionSupported},
          {cudaDevAttrIntegrated, p.integrated},
          {cudaDevAttrKernelExecTimeout, 0},
          {cudaDevAttrComputeMode, cudaComputeModeDefault}};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return api(__func__, [&](Device& device) { give(properties, properties_of(device, ordinal)); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return api(__func__, [&](Device& device) {
    const auto attributes = attributes_of(properties_of(device, ordinal), device.settings.card);
    if (!attributes.contains(attribute)) unsupported("the device attribute {}", static_cast<int>(attribute));
    give(value, static_cast<int>(attributes.at(attribute)));
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
