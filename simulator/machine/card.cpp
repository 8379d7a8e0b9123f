#include "simulator/machine/card.hpp"

#include <cuda_occupancy.h>

namespace quantcheck::sim {

// NVIDIA's calculator knows in what units registers and shared memory are handed out.
int Card::occupancy(const Resources& resources, int block_threads, std::uint64_t dynamic_shared_bytes) const {
  cudaOccDeviceProp device;
  device.computeMajor = architecture / 10;
  device.computeMinor = architecture % 10;
  device.maxThreadsPerBlock = kMaxBlockThreads;
  device.maxThreadsPerMultiprocessor = multiprocessor_threads;
  device.regsPerBlock = kMultiprocessorRegisters;
  device.regsPerMultiprocessor = kMultiprocessorRegisters;
  device.warpSize = kLanes;
  device.sharedMemPerBlock = kDefaultSharedBytes;
  device.sharedMemPerMultiprocessor = multiprocessor_shared_bytes;
  device.numSms = multiprocessors;
  device.sharedMemPerBlockOptin = block_shared_bytes();
  device.reservedSharedMemPerBlock = kReservedSharedBytes;

  cudaOccFuncAttributes function;
  function.maxThreadsPerBlock = kMaxBlockThreads;
  function.numRegs = resources.registers;
  function.sharedSizeBytes = resources.static_shared_bytes;
  function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  function.maxDynamicSharedSizeBytes = dynamic_shared_bytes;
  function.numBlockBarriers = 1;

  const cudaOccDeviceState state;
  cudaOccResult result{};
  const cudaOccError error =
      cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, block_threads, dynamic_shared_bytes);
  return error == CUDA_OCC_SUCCESS ? result.activeBlocksPerMultiprocessor : 0;
}

// A cluster lies within one group of multiprocessors. An H100's groups have 16 or 18, and only pairs use the last two.
std::uint64_t Card::resident_clusters(int blocks, std::uint64_t cluster_blocks) const {
  constexpr std::uint64_t kGroupMultiprocessors = 16;
  const std::uint64_t groups = multiprocessors / kGroupMultiprocessors;
  std::uint64_t clusters = static_cast<std::uint64_t>(multiprocessors) * blocks / cluster_blocks;
  if (cluster_blocks > 2 && groups != 0) clusters = groups * (kGroupMultiprocessors * blocks / cluster_blocks);
  // A card that was cut down still runs what the whole one would.
  return blocks == 0 ? 0 : std::max<std::uint64_t>(clusters, 1);
}

}  // namespace quantcheck::sim
