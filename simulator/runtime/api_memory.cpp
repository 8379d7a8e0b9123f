// Allocation, copies and fills.
#include <cstring>

#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* pointer_to(const Region& region) { return reinterpret_cast<void*>(region.base); }

cudaError_t allocate(const char* function, void** pointer, std::size_t bytes, bool host_visible) {
  return api(function, [&](Device& device) {
    device.streams.forbid_in_capture();
    give(pointer, nullptr);
    if (bytes != 0)
      *pointer = pointer_to(host_visible ? device.memory.allocate_host_visible(bytes) : device.allocate(bytes));
  });
}

Region& region_to_free(Device& device, void* pointer) {
  const Span span = device.span(pointer, 0, "the pointer to free");
  if (span.offset != 0)
    abort_with(QC_SIM_FAULT, "out_of_bounds", "the pointer to free is {}, not its start",
               span.region->describe(static_cast<std::int64_t>(span.offset)));
  return *span.region;
}

cudaError_t release(const char* function, void* pointer) {
  return api(function, [&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.synchronise_all();
    device.memory.free(region_to_free(device, pointer));
  });
}

// Null for ordinary host memory.
Span side_of_copy(Device& device, const void* pointer, std::size_t bytes, bool said_to_be_device,
                  std::string_view role) {
  require_argument(pointer != nullptr);
  const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
  // The address just past pinned memory may begin an ordinary host object.
  const bool on_device = region != nullptr && !(region->host_visible && pointer == region->data() + region->size);
  return on_device || said_to_be_device ? device.span(pointer, bytes, role) : Span{};
}

void copy_bytes(Device& device, void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const Span target = side_of_copy(
      device, to, bytes, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice, "the destination");
  const Span source = side_of_copy(device, from, bytes,
                                   kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice, "the source");
  if (source.region != nullptr) device.streams.footprint().add(*source.region, source.offset, bytes, false);
  if (target.region != nullptr) device.streams.footprint().add(*target.region, target.offset, bytes, true);
  if (source.region != nullptr && (target.region == nullptr || target.region->host_visible)) {
    if (const Origin origin = source.region->find_origin(source.offset, bytes)) device.report.add(*origin);
  }
  if (source.region != nullptr && target.region != nullptr)
    return target.region->copy_from(*source.region, source.offset, target.offset, bytes);
  std::memmove(target.region == nullptr ? to : target.region->data() + target.offset,
               source.region == nullptr ? from : source.region->data() + source.offset, bytes);
  if (target.region != nullptr) target.region->set_known(target.offset, bytes);
}

struct Rows {
  std::size_t width;
  std::size_t height = 1;
  std::size_t to_pitch = width;
  std::size_t from_pitch = width;
};

// Without a stream it is one of the copies that wait.
cudaError_t copy_rows(const char* function, void* to, const void* from, Rows rows, cudaMemcpyKind kind,
                      std::optional<cudaStream_t> given) {
  cudaStream_t stream = given.value_or(nullptr);
  return api(function, [&](Device& device) {
    require_argument(rows.to_pitch >= rows.width && rows.from_pitch >= rows.width, cudaErrorInvalidPitchValue);
    device.streams.submit(stream, function, [=, &device] {
      for (std::size_t row = 0; row < rows.height; ++row) {
        copy_bytes(device, static_cast<char*>(to) + row * rows.to_pitch,
                   static_cast<const char*>(from) + row * rows.from_pitch, rows.width, kind);
      }
    });
    // As the runtime's "API synchronization behavior" says.
    const Region* target = device.memory.find(reinterpret_cast<std::uintptr_t>(to));
    const Region* source = device.memory.find(reinterpret_cast<std::uintptr_t>(from));
    const bool within_device = target != nullptr && source != nullptr && !target->host_visible && !source->host_visible;
    if (given ? target == nullptr && device.streams.at(stream).capture == nullptr : !within_device)
      device.streams.synchronise(stream);
  });
}

cudaError_t fill_rows(const char* function, void* to, int value, Rows rows, cudaStream_t stream) {
  return api(function, [&](Device& device) {
    constexpr std::size_t kHugeFillBytes = std::size_t{1} << 26;
    if (device.settings.sampled_blocks != 0 && rows.width * rows.height > kHugeFillBytes) return;
    device.streams.submit(stream, function, [=, &device] {
      for (std::size_t row = 0; row < rows.height && rows.width != 0; ++row) {
        const Span span = device.span(static_cast<char*>(to) + row * rows.to_pitch, rows.width, "the destination");
        std::memset(span.region->data() + span.offset, value, rows.width);
        span.region->set_known(span.offset, rows.width);
        device.streams.footprint().add(*span.region, span.offset, rows.width, true);
      }
    });
  });
}

Region& variable_of(Device& device, const void* symbol) {
  const Symbol* found = device.modules.find(symbol);
  require_argument(found != nullptr, cudaErrorInvalidSymbol);
  return found->module->variable(found->name);
}

cudaError_t with_symbol(const char* function, const void* symbol, std::size_t offset,
                        const std::function<cudaError_t(void*)>& use) {
  return api(function, [&](Device& device) {
    const cudaError_t error = use(static_cast<char*>(pointer_to(variable_of(device, symbol))) + offset);
    require_argument(error == cudaSuccess, error);
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(__func__, pointer, bytes, false); }
// In a graph the address is fixed, and each launch finds the memory uninitialised.
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return api(__func__, [&](Device& device) {
    give(pointer, nullptr);
    if (bytes == 0) return;
    Region& region = device.allocate(bytes);
    *pointer = pointer_to(region);
    const bool replayed = device.streams.at(stream).capture != nullptr;
    device.streams.submit(stream, "cudaMallocAsync", [&device, &region, replayed] {
      if (replayed && !region.is_freed()) region.set_unknown(0, region.size);
      device.streams.footprint().add(region, 0, region.size, true);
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

cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return allocate(__func__, pointer, bytes, true); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, pointer, bytes, true);
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(__func__, pointer, bytes, true);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  constexpr size_t kPitchAlignment = 512;
  *pitch = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
  return allocate(__func__, pointer, *pitch * height, false);
}

cudaError_t cudaFree(void* pointer) { return release(__func__, pointer); }

// It counts as a write, so it races with any use that is not ordered before it. A graph keeps the memory while it
// lives.
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return api(__func__, [&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.submit(stream, "cudaFreeAsync", [&device, region = device.own(region_to_free(device, pointer))] {
      device.streams.footprint().add(*region, 0, region->size, true);
    });
  });
}

cudaError_t cudaFreeHost(void* pointer) { return release(__func__, pointer); }

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return api(__func__, [&](Device& device) {
    require_argument(device.memory.find(reinterpret_cast<std::uintptr_t>(on_host)) != nullptr);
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
    attributes->type = region->host_visible ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = region->host_visible ? attributes->devicePointer : nullptr;
  });
}

// Registered memory can be copied, but kernels cannot reach it.
cudaError_t cudaHostRegister(void* /*pointer*/, size_t /*bytes*/, unsigned flags) {
  return api(__func__, [&](Device&) {
    if ((flags & cudaHostRegisterMapped) != 0) unsupported("mapping registered host memory");
  });
}
cudaError_t cudaHostUnregister(void* /*pointer*/) { return cudaSuccess; }

// Hints.
cudaError_t cudaMemPrefetchAsync(const void* /*pointer*/, size_t /*bytes*/, cudaMemLocation /*location*/,
                                 unsigned /*flags*/, cudaStream_t /*stream*/) {
  return cudaSuccess;
}
cudaError_t cudaMemAdvise(const void* /*pointer*/, size_t /*bytes*/, cudaMemoryAdvise /*advice*/,
                          cudaMemLocation /*location*/) {
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api(__func__, [&](Device& device) {
    give(free, device.capacity(Device::current) - device.memory.used_bytes(Device::current));
    give(total, device.capacity(Device::current));
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return copy_rows(__func__, to, from, {bytes}, kind, {});
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_rows(__func__, to, from, {bytes}, kind, stream);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind kind) {
  return copy_rows(__func__, to, from, {width, height, to_pitch, from_pitch}, kind, {});
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_rows(__func__, to, from, {width, height, to_pitch, from_pitch}, kind, stream);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) { return fill_rows(__func__, to, value, {bytes}, nullptr); }
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return fill_rows(__func__, to, value, {bytes}, stream);
}
cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  return fill_rows(__func__, to, value, {width, height, pitch}, nullptr);
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
  return fill_rows(__func__, to, value, {width, height, pitch}, stream);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return api(__func__, [&](Device& device) { give(pointer, pointer_to(variable_of(device, symbol))); });
}
cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return api(__func__, [&](Device& device) { give(bytes, variable_of(device, symbol).size); });
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  return with_symbol(__func__, symbol, offset,
                     [&](void* to) { return copy_rows("cudaMemcpyToSymbol", to, from, {bytes}, kind, stream); });
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  return with_symbol(__func__, symbol, offset,
                     [&](void* from) { return copy_rows("cudaMemcpyFromSymbol", to, from, {bytes}, kind, stream); });
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return with_symbol(__func__, symbol, offset,
                     [&](void* to) { return copy_rows("cudaMemcpyToSymbol", to, from, {bytes}, kind, {}); });
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return with_symbol(__func__, symbol, offset,
                     [&](void* from) { return copy_rows("cudaMemcpyFromSymbol", to, from, {bytes}, kind, {}); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
