// The sizes that are measured.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "device/device_kind.hpp"
#include "reference/numbers.hpp"

namespace quantcheck::bench {

// [m, k] activations times [k, n] weights. Operations other than products have no m.
struct Size {
  Index m = 0;
  Index k = 0;
  Index n = 0;

  [[nodiscard]] std::string describe() const;  // "16x4096x4096", or "4096x4096".
  bool operator==(const Size&) const = default;
};

// From "MxKxN". Throws an InputError.
Size parse_size(const std::string& text);

// "8b", "70b", "square" or "all". Layers that vLLM merges (q, k and v; gate and up) are merged here too.
std::vector<Size> family_layers(const std::string& family);

// A model's layer of experts.
struct ExpertShape {
  Index hidden;
  Index intermediate;
  Index experts;
  Index top_k;
};

const std::map<std::string, ExpertShape>& expert_families();

// What the user asked for. Whatever is empty gets a default that suits the device.
struct SizeRequest {
  std::vector<Size> exact;
  std::vector<Size> layers;
  std::vector<Index> rows;
  std::optional<ExpertShape> experts;

  // Without a device the defaults are small, as timing the references or the simulator itself needs.
  [[nodiscard]] std::vector<Size> sizes(std::optional<DeviceKind> device, bool is_product) const;
  // For one grouped product, or for a whole layer, whose K and N are the hidden and the intermediate size.
  [[nodiscard]] std::vector<Size> expert_sizes(std::optional<DeviceKind> device, bool is_whole_layer) const;
};

}  // namespace quantcheck::bench
