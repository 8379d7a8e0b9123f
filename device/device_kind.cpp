#include "device/device_kind.hpp"

#include "reference/errors.hpp"

namespace quantcheck {

std::string name_of(DeviceKind kind) {
  switch (kind) {
    case DeviceKind::kGpu:
      return "gpu";
    case DeviceKind::kSim:
      return "sim";
    case DeviceKind::kCpu:
      return "cpu";
    case DeviceKind::kElsewhere:
      return "elsewhere";
  }
  throw std::logic_error("a kind of device has no name");
}

std::optional<DeviceKind> find_runnable_device(std::string_view name) {
  for (const DeviceKind kind : {DeviceKind::kGpu, DeviceKind::kSim, DeviceKind::kCpu}) {
    if (name == name_of(kind)) return kind;
  }
  return std::nullopt;
}

DeviceKind parse_device_kind(std::string_view name) {
  if (const std::optional<DeviceKind> kind = find_runnable_device(name)) return *kind;
  require(name == name_of(DeviceKind::kElsewhere), "the device '{}' is unknown", name);
  return DeviceKind::kElsewhere;
}

DeviceChoice parse_device_choice(std::string_view name) {
  if (name == "auto") return kAutoDevice;
  const std::optional<DeviceKind> kind = find_runnable_device(name);
  require(kind.has_value(), "--device or QUANTCHECK_DEVICE must be auto, gpu, sim or cpu, not '{}'", name);
  return kind;
}

std::string device_name(DeviceKind kind, int ordinal) {
  if (kind == DeviceKind::kCpu) return name_of(kind);
  return fmt::format("{}:{}", name_of(kind), ordinal);
}

std::optional<DeviceKind> kind_in_device_name(std::string_view name) {
  return find_runnable_device(name.substr(0, name.find(':')));
}

}  // namespace quantcheck
