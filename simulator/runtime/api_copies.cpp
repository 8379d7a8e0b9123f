// Copies and fills.
#include <cstring>

#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

// Null for ordinary host memory.
Span side_of_copy(Device& device, const void* pointer, std::size_t bytes, bool said_to_be_device,
                  std::string_view role) {
  require_argument(pointer != nullptr);
  const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
  // The address just past pinned memory may begin an ordinary host object.
  const bool on_device = region != nullptr && !(region->host_visible && pointer == region->data() + region->size);
  return on_device || said_to_be_device ? device.span(pointer, bytes, role) : Span{};
}

// A pointer that is said to be the host's may be pinned or managed, but not the device's own.
void require_direction(Device& device, const void* to, const void* from, cudaMemcpyKind kind) {
  require_argument(kind >= cudaMemcpyHostToHost && kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  const auto is_on_device = [&](const void* pointer) {
    const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
    return region != nullptr && !region->host_visible;
  };
  require_argument(!((kind == cudaMemcpyHostToHost || kind == cudaMemcpyDeviceToHost) && is_on_device(to)));
  require_argument(!((kind == cudaMemcpyHostToHost || kind == cudaMemcpyHostToDevice) && is_on_device(from)));
}

void copy_bytes(Device& device, void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const Span target = side_of_copy(
      device, to, bytes, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice, "the destination");
  const Span source = side_of_copy(device, from, bytes,
                                   kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice, "the source");
  const bool reaches_host = target.region == nullptr || target.region->host_visible;
  if (reaches_host || source.region == nullptr) device.rehearsal.require_host_copy(bytes);
  if (!reaches_host && !device.rehearsal.admits(*target.region, target.offset, bytes)) return;

  Footprint& footprint = device.streams.queue.footprint();
  if (target.region != nullptr) footprint.add(*target.region, target.offset, bytes, true);
  if (source.region != nullptr) {
    source.region->demand(source.offset, bytes);
    footprint.add(*source.region, source.offset, bytes, false);
  }
  if (source.region != nullptr && reaches_host) {
    device.rehearsal.require_known(*source.region, source.offset, bytes);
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

// A rehearsal takes many rows as one long copy, which it can leave out at once.
Rows as_rehearsed(const Device& device, const Rows& rows) {
  const bool is_long = device.rehearsal.is_dry() || rows.width * rows.height > Rehearsal::kMostCopiedBytes;
  if (!device.rehearsal.is_on() || !is_long || rows.height == 0) return rows;
  return {(rows.height - 1) * std::min(rows.to_pitch, rows.from_pitch) + rows.width};
}

// Without a stream it is one of the copies that wait, as far as the runtime's "API synchronization behavior" says.
cudaError_t copy_rows(const char* function, void* to, const void* from, Rows rows, cudaMemcpyKind kind,
                      std::optional<cudaStream_t> given) {
  cudaStream_t stream = given.value_or(nullptr);
  return api(function, [&](Device& device) {
    require_argument(rows.to_pitch >= rows.width && rows.from_pitch >= rows.width, cudaErrorInvalidPitchValue);
    require_direction(device, to, from, kind);
    const Region* target = device.memory.find(reinterpret_cast<std::uintptr_t>(to));
    const Region* source = device.memory.find(reinterpret_cast<std::uintptr_t>(from));
    const bool stays_on_device = target != nullptr && !target->host_visible;
    const bool within_device = stays_on_device && source != nullptr && !source->host_visible;
    if (within_device) rows = as_rehearsed(device, rows);

    // From pageable memory it returns once the bytes are staged, and they may reach the device later.
    const bool is_staged = stays_on_device && source == nullptr;
    if (!given && is_staged) device.streams.synchronise(stream);
    device.streams.submit(stream, function, [=, &device] {
      for (std::size_t row = 0; row < rows.height; ++row) {
        copy_bytes(device, static_cast<char*>(to) + row * rows.to_pitch,
                   static_cast<const char*>(from) + row * rows.from_pitch, rows.width, kind);
      }
    });
    const bool waits =
        given ? target == nullptr && device.streams.at(stream).capture == nullptr : !within_device && !is_staged;
    if (waits) device.streams.synchronise(stream);
  });
}

cudaError_t fill_rows(const char* function, void* to, int value, Rows given, cudaStream_t stream) {
  return api(function, [&](Device& device) {
    require_argument(given.to_pitch >= given.width);
    given.from_pitch = given.to_pitch;
    device.streams.submit(stream, function, [=, &device, rows = as_rehearsed(device, given)] {
      for (std::size_t row = 0; row < rows.height && rows.width != 0; ++row) {
        const Span span = device.span(static_cast<char*>(to) + row * rows.to_pitch, rows.width, "the destination");
        if (!device.rehearsal.admits(*span.region, span.offset, rows.width)) return;
        std::memset(span.region->data() + span.offset, value, rows.width);
        span.region->set_known(span.offset, rows.width);
        device.streams.queue.footprint().add(*span.region, span.offset, rows.width, true);
      }
    });
  });
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
char* start_of(const Region& variable) { return reinterpret_cast<char*>(variable.start()); }

Region& variable_of(Device& device, const void* symbol) {
  const Symbol* found = device.modules.find(symbol);
  require_argument(found != nullptr, cudaErrorInvalidSymbol);
  return found->module->variable(found->name);
}

cudaError_t with_symbol(const char* function, const void* symbol, std::size_t offset,
                        const std::function<cudaError_t(void*)>& use) {
  return api(function, [&](Device& device) {
    const cudaError_t error = use(start_of(variable_of(device, symbol)) + offset);
    require_argument(error == cudaSuccess, error);
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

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
  return api(__func__, [&](Device& device) { give(pointer, start_of(variable_of(device, symbol))); });
}
cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return api(__func__, [&](Device& device) {
    const Region& variable = variable_of(device, symbol);
    give(bytes, variable.open_end - variable.open_begin);
  });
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
