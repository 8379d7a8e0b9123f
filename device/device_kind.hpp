// Where a kernel runs. Names are parsed where they enter: at the command line, a file, the wire or the C library.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quantcheck {

enum class DeviceKind : std::uint8_t {
  kGpu,
  kSim,
  kCpu,
  kElsewhere,  // Only in reports: the outputs were computed by another program, and handed in.
};

// What the user asks for. It is empty for "auto", which leaves the choice to the program.
using DeviceChoice = std::optional<DeviceKind>;
inline constexpr DeviceChoice kAutoDevice;

std::string name_of(DeviceKind kind);
// Reads a report's or another stored name. Throws an InputError if it is unknown.
DeviceKind parse_device_kind(std::string_view name);
// Knows only the devices on which this program can run a kernel.
std::optional<DeviceKind> find_runnable_device(std::string_view name);
// Reads the value of --device. Throws an InputError if it is unknown.
DeviceChoice parse_device_choice(std::string_view name);

// One device among several of its kind is named as in "gpu:1". There is only one "cpu".
std::string device_name(DeviceKind kind, int ordinal);
// The kind in such a name. It is empty for other names, such as a worker's address.
std::optional<DeviceKind> kind_in_device_name(std::string_view name);

// JSON holds the name. Without these two, nlohmann/json would silently use the number.
template <class AnyJson>
void to_json(AnyJson& json, DeviceKind kind) {
  json = name_of(kind);
}

template <class AnyJson>
void from_json(const AnyJson& json, DeviceKind& kind) {
  kind = parse_device_kind(json.template get<std::string>());
}

}  // namespace quantcheck
