// Tells each layer's layout from its tensors' shapes. Every reading of them is tried, and the config only breaks ties.
#include <fmt/ranges.h>

#include <bit>
#include <numeric>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"
#include "reference/layout/awq_layout.hpp"
#include "reference/layout/bit_stream.hpp"
#include "reference/layout/marlin_layout.hpp"

namespace quantcheck {
namespace {

constexpr Index kLargestSide = Index{1} << 22;

class LayerReader {
 public:
  LayerReader(std::string name, const TensorSpecs& found, const QuantConfig* config)
      : found_(&found),
        config_(config),
        blank_{.name = std::move(name), .has_g_idx = has("g_idx"), .has_awq_names = !has("B") && !has("s")} {
    if (config != nullptr) settings_ = config->settings_of(blank_.name).value_or(config->base);
    if (has("mcg") || has("mul1")) blank_.codebook = has("mcg") ? exl3::Codebook::kMcg : exl3::Codebook::kMul1;
    blank_.has_input_signs = has("su") && !has("suh");
    blank_.has_output_signs = has("sv") && !has("svh");
    if (has("bias")) blank_.bias = found.at("bias");
    for (const char* leaf : {"scales", "s"}) {
      if (has(leaf) && (found.at(leaf).dtype == DType::kBF16 || found.at(leaf).dtype == DType::kF32))
        blank_.scale_type = found.at(leaf).dtype;
    }
  }

  // What the names alone suggest, if they are those of a quantized layer.
  [[nodiscard]] std::optional<Layout> family() const {
    if (has("q_weight") || has("q_invperm") || has("q_groups") || has("q_scale_max")) return Layout::kExl2;
    if (has("trellis") || has("suh") || has("svh")) return Layout::kExl3;
    if (has("wide_scales") || (stated() == Layout::kInt8 && has_type("weight", DType::kI8))) return Layout::kInt8;
    if (has_type("B", DType::kI32) || (has("s") && stated() == Layout::kMarlin)) return Layout::kMarlin;
    if (has("qweight") || has("qzeros") || has("g_idx") || (has("scales") && config_ != nullptr)) return Layout::kGptq;
    return std::nullopt;
  }

  std::optional<StoredLayer> best_reading(Layout family) {
    if (family == Layout::kExl2) try_exl2();
    if (family == Layout::kExl3) try_exl3();
    if (family == Layout::kInt8)
      consider(family, 8, {extent("weight", 0)}, {extent("weight", 1), extent("wide_scales", 1)},
               {extent("wide_scales", 0)}, 1, 1);
    if (family == Layout::kMarlin) try_marlin("B", "s");
    if (family != Layout::kGptq) return best_;
    try_gptq();
    try_awq();
    if (!has("qzeros")) try_marlin("qweight", "scales");
    return best_;
  }

  // Where no reading is left, it still has the right names.
  [[nodiscard]] StoredLayer placeholder(Layout family) const {
    StoredLayer layer = blank_;
    layer.layout = family == Layout::kGptq && stated() == Layout::kMarlin ? Layout::kMarlin : family;
    return layer;
  }

 private:
  [[nodiscard]] bool has(const char* leaf) const { return found_->contains(leaf); }
  [[nodiscard]] bool has_type(const char* leaf, DType dtype) const {
    return has(leaf) && found_->at(leaf).dtype == dtype;
  }
  [[nodiscard]] Layout stated() const { return config_ == nullptr ? Layout::kGptq : config_->layout; }

  // 0 if there is none that could be a layer's.
  [[nodiscard]] Index extent(const char* leaf, std::size_t axis) const {
    const Index size = has(leaf) && axis < found_->at(leaf).shape.size() ? found_->at(leaf).shape[axis] : 0;
    return size <= kLargestSide ? size : 0;
  }

  void try_gptq() {
    const Layout layout = stated() == Layout::kGptqV2 ? Layout::kGptqV2 : Layout::kGptq;
    for (const int bits : {4, 8, 3, 2}) {
      const Index multiple = kWordBits / std::gcd(bits, kWordBits);
      consider(layout, bits, {extent("qweight", 0) * kWordBits / bits, extent("g_idx", 0)},
               {extent("qweight", 1), extent("scales", 1)}, {extent("scales", 0), extent("qzeros", 0)}, multiple,
               multiple);
    }
  }

  void try_awq() {
    consider(Layout::kAwqGemm, kNibbleBits, {extent("qweight", 0)},
             {extent("qweight", 1) * kNibblesPerWord, extent("scales", 1)}, {extent("scales", 0), extent("qzeros", 0)},
             1, kNibblesPerWord);
    // These layouts pad their groups, so the shapes fit several sizes.
    const bool is_fast = has_type("qweight", DType::kI16);
    const Index k = extent("qweight", 1) * (is_fast ? 1 : kNibblesPerWord);
    for (const Index size : {settings_.group_size.value_or(0), Index{128}, Index{64}, Index{32}, k}) {
      if (!awq::is_gemv_group_size(size) || k % size != 0) continue;
      consider(is_fast ? Layout::kAwqGemvFast : Layout::kAwqGemv, kNibbleBits, {k},
               {extent("qweight", 0) * (is_fast ? awq::kFastTileColumns : 1)}, {k / size},
               is_fast ? awq::kFastTileRows : 1, 1);
    }
  }

  void try_marlin(const char* weights, const char* scales) {
    for (const int bits : {4, 8}) {
      consider(Layout::kMarlin, bits, {extent(weights, 0) * marlin::kTileRows},
               {extent(weights, 1) * kWordBits / bits / marlin::kTileRows, extent(scales, 1)}, {extent(scales, 0)},
               marlin::kTileRows, marlin::kTileColumns);
    }
  }

  void try_exl2() {
    blank_.word_rows = extent("q_weight", 0);
    consider(Layout::kExl2, 0, {extent("q_invperm", 0)},
             {extent("q_weight", 1), extent("q_scale", 1) * kNibblesPerWord},
             {extent("q_scale_max", 0), extent("q_scale", 0)}, 1, kWordBits);
  }

  void try_exl3() {
    const Index bits = std::clamp<Index>(extent("trellis", 2) / exl3::kTileSide, 1, exl3::kMostBits);
    consider(Layout::kExl3, static_cast<int>(bits), {extent("trellis", 0) * exl3::kTileSide, extent("suh", 0)},
             {extent("trellis", 1) * exl3::kTileSide, extent("svh", 0)}, {1}, exl3::kRunValues, exl3::kRunValues);
  }

  // The config's, if it gives that many groups. Otherwise a power of two, even with a short last group, before any
  // other.
  [[nodiscard]] Index group_size_of(const StoredLayer& layer) const {
    if (layer.layout == Layout::kExl2) return 0;
    const auto fits = [&](Index size) {
      return layer.fits_group_size(size) && (!is_awq(layer.layout) || layer.groups == 1 || layer.k % size == 0);
    };
    if (settings_.group_size && fits(*settings_.group_size)) return *settings_.group_size;
    // Under activation order a rank keeps all the groups of the whole layer.
    if (settings_.group_size && layer.has_g_idx &&
        group_count(layer.k * config_->ranks, *settings_.group_size) == layer.groups)
      return *settings_.group_size;
    if (layer.groups == 1) return kNoGroups;
    const Index least = ceil_div(layer.k, layer.groups);
    const auto power = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(least)));
    if (fits(power)) return power;
    return fits(least) ? least : 0;
  }

  void consider(Layout layout, int bits, const std::set<Index>& ks, const std::set<Index>& ns,
                const std::set<Index>& counts, Index k_multiple, Index n_multiple) {
    StoredLayer layer = blank_;
    layer.layout = layout;
    layer.bits = bits;
    layer.has_g_idx = layer.has_g_idx && is_gptq(layout);
    for (const Index k : ks) {
      for (const Index n : ns) {
        for (const Index groups : counts) {
          if (k <= 0 || n <= 0 || groups <= 0 || k > kLargestSide || n > kLargestSide || k % k_multiple != 0 ||
              n % n_multiple != 0)
            continue;
          layer.k = k;
          layer.n = n;
          layer.groups = groups;
          layer.group_size = group_size_of(layer);
          if (layer.group_size != 0 || layout == Layout::kExl2 || layer.has_g_idx) keep_if_best(layer);
        }
      }
    }
  }

  void keep_if_best(const StoredLayer& layer) {
    int fitting = 0;
    for (const auto& [leaf, spec] : layer.tensors())
      fitting += found_->contains(leaf) && found_->at(leaf) == spec ? 1 : -1;
    if (layer.bias && layer.bias->shape == Shape{layer.n}) ++fitting;
    // A g_idx that the reading leaves unused counts against it, unless the config says so.
    if (blank_.has_g_idx && !layer.has_g_idx && layer.layout != stated()) --fitting;
    const std::array<int, 6> score{fitting,
                                   layer.layout == stated() ? 1 : 0,
                                   layer.bits == settings_.bits ? 1 : 0,
                                   layer.k % kWordBits == 0 && layer.n % kWordBits == 0 ? 1 : 0,
                                   layer.group_size == settings_.group_size ? 1 : 0,
                                   layer.k / layer.groups >= kWordBits ? 1 : 0};
    if (best_ && score <= best_score_) return;
    best_ = layer;
    best_score_ = score;
  }

  const TensorSpecs* found_;
  const QuantConfig* config_;
  StoredLayer blank_;
  Settings settings_;
  std::optional<StoredLayer> best_;
  std::array<int, 6> best_score_{};
};

// Returns whether all are there.
bool check_presence(Checkpoint& checkpoint, const StoredLayer& layer, const TensorSpecs& found) {
  std::vector<std::string> leaves;
  for (const auto& [leaf, spec] : found) leaves.push_back(leaf);
  bool complete = true;
  for (const auto& [leaf, spec] : layer.tensors()) {
    if (found.contains(leaf)) continue;
    complete = false;
    if (const std::string name = child_of(layer.name, leaf); !checkpoint.files.index().contains(name))
      checkpoint.add(Remark::kDamaged, "missing_tensor", name,
                     fmt::format("its layer has only {}", fmt::join(leaves, ", ")));
  }
  return complete;
}

void check_shapes(Checkpoint& checkpoint, const StoredLayer& layer, const TensorSpecs& found) {
  TensorSpecs wanted = layer.tensors();
  if (layer.bias) {
    const bool is_unpadded = layer.holds(layer.k, layer.bias->elements());
    wanted["bias"] = {is_floating(layer.bias->dtype) ? layer.bias->dtype : DType::kF16,
                      {is_unpadded ? layer.bias->elements() : layer.n}};
  }
  for (const auto& [leaf, spec] : found) {
    const std::string name = child_of(layer.name, leaf);
    if (leaf == "mul1" && found.contains("mcg")) {
      checkpoint.add(Remark::kDamaged, "two_codebooks", name,
                     "the layer is also marked mcg, and upstream would decode with one and encode with the other");
    } else if (!wanted.contains(leaf)) {
      checkpoint.add(Remark::kWarning, "unused_tensor", name,
                     fmt::format("a layer in the {} layout has no use for it", name_of(layer.layout)));
    } else if (spec != wanted.at(leaf)) {
      checkpoint.add(Remark::kDamaged, "misshapen", name,
                     fmt::format("it is {}, and the layer's other tensors call for {} ({})", spec.describe(),
                                 wanted.at(leaf).describe(), layer.describe()));
    }
  }
}

void report_no_reading(Checkpoint& checkpoint, const std::string& module, const TensorSpecs& found) {
  std::vector<std::string> shapes;
  for (const auto& [leaf, spec] : found)
    shapes.push_back(fmt::format("{} is {}", child_of(module, leaf), spec.describe()));
  checkpoint.add(Remark::kDamaged, "misshapen", module,
                 fmt::format("no layout fits its tensors: {}", fmt::join(shapes, ", ")));
}

}  // namespace

StoredLayer recognise_layer(Layout layout, const Settings& settings, const TensorSpecs& found) {
  const QuantConfig config{.layout = layout, .base = settings};
  LayerReader reader("", found, &config);
  const std::optional<StoredLayer> layer = reader.best_reading(reader.family().value_or(layout));
  const auto list = [](const TensorSpecs& specs) {
    std::vector<std::string> items;
    for (const auto& [leaf, spec] : specs) items.push_back(leaf + " " + spec.describe());
    return fmt::format("{}", fmt::join(items, ", "));
  };
  if (!layer) reject("these tensors are no {} layer: {}", name_of(layout), list(found));
  require(layer->layout == layout, "these tensors look like {}, not {}: {}", name_of(layer->layout), name_of(layout),
          list(found));
  require(std::ranges::all_of(layer->tensors(),
                              [&](const auto& wanted) {
                                return found.contains(wanted.first) && found.at(wanted.first) == wanted.second;
                              }),
          "a layer of {} has {}; these are {}", layer->describe(), list(layer->tensors()), list(found));
  require(is_exl(layout) || (settings.bits.value_or(layer->bits) == layer->bits &&
                             settings.group_size.value_or(layer->group_size) == layer->group_size),
          "bits or group_size contradict the tensors, which are {}", layer->describe());
  return *layer;
}

void find_layers(Checkpoint& checkpoint) {
  std::map<std::string, TensorSpecs> modules;
  for (const auto& [name, place] : checkpoint.files.tensors())
    modules[parent_of(name)][leaf_of(name)] = place.entry->spec;
  const QuantConfig* config = checkpoint.config.quantization.empty() ? nullptr : checkpoint.config.quantization.data();
  for (const auto& [module, found] : modules) {
    if (found.size() == 1 && found.contains("scales") && found.at("scales").shape.size() == 1) {
      checkpoint.activation_scales.insert(child_of(module, "scales"));
      continue;
    }
    LayerReader reader(module, found, config);
    const std::optional<Layout> family = reader.family();
    if (!family) {
      for (const auto& [leaf, spec] : found) {
        if (!leaf.ends_with("weight") && !leaf.ends_with("bias"))
          checkpoint.add(Remark::kWarning, "unused_tensor", child_of(module, leaf),
                         "it is no weight or bias, and part of no quantized layer");
      }
      continue;
    }
    std::optional<StoredLayer> layer = reader.best_reading(*family);
    const bool complete = check_presence(checkpoint, layer.value_or(reader.placeholder(*family)), found);
    if (!layer) {
      if (complete) report_no_reading(checkpoint, module, found);
      continue;
    }
    check_shapes(checkpoint, *layer, found);
    if (layer->layout == Layout::kGptq)
      layer->reader = config == nullptr ? ZeroReader::kWrap : config->v1_reader(layer->bits);
    checkpoint.layers.emplace(module, std::move(*layer));
  }
}

}  // namespace quantcheck
