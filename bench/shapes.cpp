#include "bench/shapes.hpp"

#include <algorithm>
#include <regex>

#include "reference/errors.hpp"

namespace quantcheck::bench {
namespace {

constexpr Index kHidden8b = 4096;
constexpr Index kHidden70b = 8192;
constexpr Index kKeyColumns = 1024;  // In both: 8 heads of 128.

std::vector<Size> llama_layers(Index hidden, Index intermediate) {
  return {{0, hidden, hidden + 2 * kKeyColumns},
          {0, hidden, hidden},
          {0, hidden, 2 * intermediate},
          {0, intermediate, hidden}};
}

std::vector<Size> default_layers(std::optional<DeviceKind> device, bool is_product) {
  constexpr Index kSmall = 512;
  if (device == DeviceKind::kGpu && is_product) return family_layers("all");
  if (device == DeviceKind::kGpu || device == DeviceKind::kCpu) return {{0, kHidden8b, kHidden8b}};
  if (device == DeviceKind::kSim && is_product) return {{0, kHidden8b, kKeyColumns}};
  return {{0, kSmall, kSmall}};
}

std::vector<Index> default_rows(std::optional<DeviceKind> device) {
  if (device == DeviceKind::kGpu) return {1, 16, 64, 128, 256, 1024, 4096};
  return {1, 16, device == DeviceKind::kCpu ? 256 : 64};
}

}  // namespace

std::string Size::describe() const { return m == 0 ? fmt::format("{}x{}", k, n) : fmt::format("{}x{}x{}", m, k, n); }

Size parse_size(const std::string& text) {
  constexpr Index kMostElements = Index{1} << 30;
  std::smatch parts;
  require(std::regex_match(text, parts, std::regex("([1-9][0-9]{0,6})x([1-9][0-9]{0,6})x([1-9][0-9]{0,6})")),
          "--shape must be MxKxN, such as 16x4096x4096, each from 1 to 9999999; not '{}'", text);
  const Size size{std::stoll(parts[1]), std::stoll(parts[2]), std::stoll(parts[3])};
  require(std::max({size.m * size.k, size.k * size.n, size.m * size.n}) <= kMostElements,
          "--shape {} has a matrix of more than 2^30 elements", text);
  return size;
}

std::vector<Size> family_layers(const std::string& family) {
  constexpr Index kIntermediate8b = 14336;
  constexpr Index kIntermediate70b = 28672;
  if (family == "square") return {{0, kHidden70b, kHidden70b}};
  std::vector<Size> layers = family == "70b" ? std::vector<Size>() : llama_layers(kHidden8b, kIntermediate8b);
  if (family != "8b") std::ranges::copy(llama_layers(kHidden70b, kIntermediate70b), std::back_inserter(layers));
  return layers;
}

const std::map<std::string, ExpertShape>& expert_families() {
  static const std::map<std::string, ExpertShape> families{{"mixtral", {4096, 14336, 8, 2}},
                                                           {"qwen3-30b", {2048, 768, 128, 8}},
                                                           {"gpt-oss-20b", {2880, 2880, 32, 4}},
                                                           {"deepseek-v3", {7168, 2048, 256, 8}}};
  return families;
}

std::vector<Size> SizeRequest::expert_sizes(std::optional<DeviceKind> device, bool is_whole_layer) const {
  constexpr ExpertShape kSmall{.hidden = 1024, .intermediate = 256};
  SizeRequest request = *this;
  if (experts || (exact.empty() && layers.empty())) {
    const ExpertShape shape = experts.value_or(device == DeviceKind::kGpu ? expert_families().at("mixtral") : kSmall);
    request.layers = {{0, shape.hidden, 2 * shape.intermediate}, {0, shape.intermediate, shape.hidden}};
    if (is_whole_layer) request.layers = {{0, shape.hidden, shape.intermediate}};
  }
  return request.sizes(device, true);
}

std::vector<Size> SizeRequest::sizes(std::optional<DeviceKind> device, bool is_product) const {
  std::vector<Size> wanted = exact;
  for (const Size& layer : exact.empty() && layers.empty() ? default_layers(device, is_product) : layers) {
    for (const Index m : rows.empty() ? default_rows(device) : rows) wanted.push_back({m, layer.k, layer.n});
  }
  std::vector<Size> distinct;
  for (Size size : wanted) {
    if (!is_product) size.m = 0;
    if (std::ranges::count(distinct, size) == 0) distinct.push_back(size);
  }
  return distinct;
}

}  // namespace quantcheck::bench
