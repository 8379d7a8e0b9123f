// Allocation.
#include <cstring>

#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* pointer_to(const Region& region) { return reinterpret_cast<void*>(region.base); }

enum class Home : std::uint8_t { kDevice, kPinned, kManaged };

cudaError_t allocate(const char* function, void** pointer, std::size_t bytes, Home home) {
  return api(function, [&](Device& device) {
    device.streams.forbid_in_capture();
    give(pointer, nullptr);
    if (bytes == 0) return;
    Region& region = home == Home::kDevice ? device.allocate(bytes) : device.memory.allocate_host_visible(bytes);
    region.is_pinned = home == Home::kPinned;
    *pointer = pointer_to(region);
  });
}

Region& region_to_free(Device& device, void* pointer) {
  const Span span = device.span(pointer, 0, "the pointer to free");
  if (span.offset != 0)
    abort_with(QC_SIM_FAULT, "out_of_bounds", "the pointer to free is {}, not its start",
               span.region->describe(static_cast<std::int64_t>(span.offset)));
  return *span.region;
}

cudaError_t release(const char* function, void* pointer, bool is_pinned) {
  return api(function, [&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.forbid_in_capture();
    device.streams.forget_work();
    Region& region = region_to_free(device, pointer);
    require_argument(region.is_pinned == is_pinned);
    device.memory.free(region);
  });
}

cudaError_t advise(const char* function, const void* pointer) {
  return api(function, [&](Device& device) {
    const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
    require_argument(region != nullptr && region->host_visible && !region->is_pinned);
  });
}

std::set<const void*> registered_host_memory;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(__func__, pointer, bytes, Home::kDevice); }
// In a graph the address is fixed, and each launch finds the memory uninitialised.
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return api(__func__, [&](Device& device) {
    give(pointer, nullptr);
    if (bytes == 0) return;
    const std::shared_ptr<Graph>& capture = device.streams.at(stream).capture;
    const bool replayed = capture != nullptr;
    if (!replayed) device.streams.forbid_in_capture();
    Region& region = device.allocate(bytes);
    *pointer = pointer_to(region);
    region.is_from_graph = replayed;
    if (replayed) capture->unfreed.insert(&region);
    device.streams.submit(stream, "cudaMallocAsync", [&device, &region, replayed] {
      if (replayed && !region.is_freed()) region.set_unknown(0, region.size);
      device.streams.queue.footprint().add(region, 0, region.size, true);
    });
  });
}

// All pools are the device's memory.
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int /*ordinal*/) {
  return api(__func__, [&](Device& device) { give(pool, reinterpret_cast<cudaMemPool_t>(&device.memory)); });
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/, void* /*value*/) {
  return cudaSuccess;
}
cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t /*pool*/, cudaStream_t stream) {
  return cudaMallocAsync(pointer, bytes, stream);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return allocate(__func__, pointer, bytes, Home::kPinned); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, pointer, bytes, Home::kPinned);
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, pointer, bytes, Home::kManaged);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  constexpr size_t kPitchAlignment = 512;
  *pitch = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
  return allocate(__func__, pointer, *pitch * height, Home::kDevice);
}

cudaError_t cudaFree(void* pointer) { return release(__func__, pointer, false); }

// It counts as a write, so it races with any use that is not ordered before it. A graph keeps the memory while it
// lives.
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return api(__func__, [&](Device& device) {
    if (pointer == nullptr) return;
    Region& freed = region_to_free(device, pointer);
    require_argument(!freed.host_visible);
    if (const std::shared_ptr<Graph>& capture = device.streams.at(stream).capture) {
      // A graph can free only what a graph has allocated.
      require_argument(freed.is_from_graph);
      capture->unfreed.erase(&freed);
    }
    device.streams.submit(stream, "cudaFreeAsync", [&device, region = device.own(freed)] {
      device.streams.queue.footprint().add(*region, 0, region->size, true);
    });
  });
}

cudaError_t cudaFreeHost(void* pointer) { return release(__func__, pointer, true); }

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return api(__func__, [&](Device& device) {
    const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(on_host));
    require_argument(region != nullptr && region->host_visible);
    give(on_device, on_host);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api(__func__, [&](Device& device) {
    const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
    require_argument(attributes != nullptr);
    // CUDA 12's struct ends before `reserved`. The zeros also say cudaMemoryTypeUnregistered.
    std::memset(attributes, 0, offsetof(cudaPointerAttributes, reserved));
    if (region == nullptr || region->is_freed()) return;
    attributes->type = cudaMemoryTypeDevice;
    if (region->host_visible) attributes->type = region->is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeManaged;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = region->host_visible ? attributes->devicePointer : nullptr;
  });
}

// Registered memory can be copied, but kernels cannot reach it.
cudaError_t cudaHostRegister(void* pointer, size_t /*bytes*/, unsigned flags) {
  return api(__func__, [&](Device&) {
    if ((flags & cudaHostRegisterMapped) != 0) unsupported("mapping registered host memory");
    require_argument(registered_host_memory.insert(pointer).second, cudaErrorHostMemoryAlreadyRegistered);
  });
}
cudaError_t cudaHostUnregister(void* pointer) {
  return api(__func__, [&](Device&) {
    require_argument(registered_host_memory.erase(pointer) != 0, cudaErrorHostMemoryNotRegistered);
  });
}

// Hints, for managed memory alone.
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t /*bytes*/, cudaMemLocation /*location*/,
                                 unsigned /*flags*/, cudaStream_t /*stream*/) {
  return advise(__func__, pointer);
}
cudaError_t cudaMemAdvise(const void* pointer, size_t /*bytes*/, cudaMemoryAdvise /*advice*/,
                          cudaMemLocation /*location*/) {
  return advise(__func__, pointer);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api(__func__, [&](Device& device) {
    give(free, device.capacity(Device::current) - device.memory.used_bytes(Device::current));
    give(total, device.capacity(Device::current));
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
