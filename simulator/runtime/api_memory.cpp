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
      *pointer = pointer_to(host_visible ? device.memory.allocate_host_visible(bytes) : device.memory.allocate(bytes));
  });
}

cudaError_t release(const char* function, void* pointer) {
  return api(function, [&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.forbid_in_capture();
    const Span span = device.span(pointer, 0, "the pointer to free");
    if (span.offset != 0)
      abort_with(QC_SIM_FAULT, "out_of_bounds", "the pointer to free is {}, not its start",
                 span.region->describe(static_cast<std::int64_t>(span.offset)));
    device.memory.free(*span.region);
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

cudaError_t copy_rows(const char* function, void* to, const void* from, Rows rows, cudaMemcpyKind kind,
                      cudaStream_t stream) {
  return api(function, [&](Device& device) {
    require_argument(rows.to_pitch >= rows.width && rows.from_pitch >= rows.width, cudaErrorInvalidPitchValue);
    device.streams.submit(stream, [=, &device] {
      for (std::size_t row = 0; row < rows.height; ++row) {
        copy_bytes(device, static_cast<char*>(to) + row * rows.to_pitch,
                   static_cast<const char*>(from) + row * rows.from_pitch, rows.width, kind);
      }
    });
  });
}

cudaError_t fill_rows(const char* function, void* to, int value, Rows rows, cudaStream_t stream) {
  return api(function, [&](Device& device) {
    device.streams.submit(stream, [=, &device] {
      for (std::size_t row = 0; row < rows.height && rows.width != 0; ++row) {
        const Span span = device.span(static_cast<char*>(to) + row * rows.to_pitch, rows.width, "the destination");
        std::memset(span.region->data() + span.offset, value, rows.width);
        span.region->set_known(span.offset, rows.width);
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
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t /*stream*/) {
  return allocate(__func__, pointer, bytes, false);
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
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t /*stream*/) { return release(__func__, pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(__func__, pointer); }

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return api(__func__, [&](Device& device) {
    require_argument(device.memory.find(reinterpret_cast<std::uintptr_t>(on_host)) != nullptr);
    give(on_device, on_host);
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api(__func__, [&](Device& device) {
    give(free, GlobalMemory::kCapacity - device.memory.used_bytes());
    give(total, GlobalMemory::kCapacity);
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = copy_rows(__func__, to, from, {bytes}, kind, nullptr);
  return error != cudaSuccess || kind == cudaMemcpyDeviceToDevice ? error : cudaStreamSynchronize(nullptr);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_rows(__func__, to, from, {bytes}, kind, stream);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind kind) {
  return copy_rows(__func__, to, from, {width, height, to_pitch, from_pitch}, kind, nullptr);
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
  return cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind, nullptr);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpyFromSymbolAsync(to, symbol, bytes, offset, kind, nullptr);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
