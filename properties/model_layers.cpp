#include "properties/model_layers.hpp"

#include <algorithm>
#include <set>

#include "properties/random.hpp"
#include "reference/files.hpp"
#include "reference/safetensors.hpp"

namespace quantcheck {
namespace {

bool has_any(const std::string& name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

bool is_linear_layer(const std::string& name, const TensorSpec& spec) {
  const bool plain = spec.dtype == DType::kF16 || spec.dtype == DType::kBF16 || spec.dtype == DType::kF32;
  return plain && spec.shape.size() == 2 && spec.elements() > 0 && name.ends_with("weight") &&
         !has_any(name, {"embed", "wte", "wpe", "lm_head"});
}

std::vector<SafetensorsFile> open_model_files(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) return {SafetensorsFile(path)};
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    // Archives made on macOS hold a hidden "._" twin of each file.
    if (entry.path().extension() == ".safetensors" && !entry.path().filename().string().starts_with('.'))
      paths.insert(entry.path());
  }
  require(!paths.empty(), "{} holds no .safetensors file", path.string());
  return {paths.begin(), paths.end()};
}

using FoundLayers = std::vector<std::pair<const SafetensorsFile*, std::string>>;

FoundLayers find_linear_layers(const std::vector<SafetensorsFile>& files, const std::filesystem::path& path) {
  FoundLayers found;
  for (const SafetensorsFile& file : files) {
    for (const auto& [name, entry] : file.entries()) {
      if (is_linear_layer(name, entry.spec)) found.emplace_back(&file, name);
    }
  }
  require(
      !found.empty(),
      "{} holds no linear layer: no F16, BF16 or F32 matrix other than an embedding has a name that ends in 'weight'",
      path.string());
  return found;
}

// GPT-2's Conv1D layers are stored [K, N], and all others [N, K].
bool has_input_rows(const std::string& name) { return has_any(name, {"c_attn", "c_proj", "c_fc"}); }

}  // namespace

std::set<Shape> model_layer_shapes(const std::filesystem::path& path) {
  const std::vector<SafetensorsFile> files = open_model_files(path);
  std::set<Shape> shapes;
  for (const auto& [file, name] : find_linear_layers(files, path)) {
    const Shape& stored = file->entries().at(name).spec.shape;
    shapes.insert(has_input_rows(name) ? stored : Shape{stored[1], stored[0]});
  }
  return shapes;
}

std::vector<ModelLayer> load_model_layers(const std::filesystem::path& path, int count, std::uint64_t seed) {
  const std::vector<SafetensorsFile> files = open_model_files(path);
  const FoundLayers found = find_linear_layers(files, path);
  Indices order = Random(seed).permutation(std::ssize(found));
  std::map<Shape, int> seen;
  std::vector<int> repeats(found.size());
  for (const int i : order) repeats[i] = seen[found[i].first->entries().at(found[i].second).spec.shape]++;
  std::ranges::stable_sort(order, {}, [&](int i) { return repeats[i]; });
  order.resize(std::min<std::size_t>(order.size(), count));

  std::vector<ModelLayer> layers;
  for (const int i : order) {
    const auto& [file, name] = found[i];
    const Floats stored = to_matrix<float>(file->read(name));
    reading(file->path().string(), [&, &label = name] { require_finite(stored, label); });
    layers.push_back({name, has_input_rows(name) ? stored : stored.transpose()});
  }
  return layers;
}

}  // namespace quantcheck
