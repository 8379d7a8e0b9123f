// Tells each layer's format from its tensors' shapes. Every reading of them is tried, and the config only breaks ties.
#include <fmt/ranges.h>

#include <bit>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"

namespace quantcheck {
namespace {

class LayerReader {
 public:
  LayerReader(std::string name, const TensorSpecs& tensors, const QuantConfig* config)
      : name_(std::move(name)), config_(config), found_{&tensors} {
    if (config != nullptr) {
      settings_ = config->settings_of(name_).value_or(config->base);
      found_.stated_format = config->format;
      found_.stated_group_size = settings_.group_size;
    }
    Claim strongest = Claim::kSharedNames;
    for (const WeightFormat* format : weight_formats()) {
      const Claim claim = format->claim(found_);
      if (claim > strongest) claimants_.clear();
      strongest = std::max(strongest, claim);
      if (claim == strongest) claimants_.push_back(format);
    }
  }

  // Whether the names are those of a quantized layer.
  [[nodiscard]] bool is_claimed() const { return !claimants_.empty(); }

  std::optional<StoredLayer> best_reading() {
    for (const WeightFormat* format : claimants_) {
      for (const Reading& reading : format->readings(found_)) consider(outline(*format), reading);
    }
    return best_;
  }

  // Where no reading is left, it still has the right names.
  [[nodiscard]] StoredLayer placeholder() const {
    const bool stated_fits = std::ranges::count(claimants_, &stated()) != 0;
    return outline(stated_fits ? stated() : *claimants_.front());
  }

 private:
  [[nodiscard]] const WeightFormat& stated() const { return config_ == nullptr ? gptq_format() : *config_->format; }

  [[nodiscard]] StoredLayer outline(const WeightFormat& format) const {
    StoredLayer layer = format.outline(found_);
    layer.name = name_;
    if (found_.has("bias")) layer.bias = found_.tensors->at("bias");
    return layer;
  }

  // The config's, if it gives that many groups. Otherwise a power of two, even with a short last group, before any
  // other. 0 if none fits.
  [[nodiscard]] Index group_size_of(const StoredLayer& layer) const {
    const auto fits = [&](Index size) {
      return layer.fits_group_size(size) && (!is_awq(layer.format) || layer.groups == 1 || layer.k % size == 0);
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

  void consider(StoredLayer layer, const Reading& reading) {
    const auto is_side = [](Index size, Index multiple) {
      return size > 0 && size <= kLargestLayerSide && size % multiple == 0;
    };
    layer.bits = reading.bits;
    for (const Index k : reading.k) {
      for (const Index n : reading.n) {
        for (const Index groups : reading.groups) {
          if (!is_side(k, reading.multiples.rows) || !is_side(n, reading.multiples.columns) || groups <= 0) continue;
          layer.k = k;
          layer.n = n;
          layer.groups = groups;
          layer.group_size = reading.group_size ? *reading.group_size : group_size_of(layer);
          if (layer.group_size != 0 || reading.group_size || layer.has_g_idx) keep_if_best(layer);
        }
      }
    }
  }

  void keep_if_best(const StoredLayer& layer) {
    int fitting = 0;
    for (const auto& [leaf, spec] : layer.tensors())
      fitting += found_.has(leaf) && found_.tensors->at(leaf) == spec ? 1 : -1;
    if (layer.bias && layer.bias->shape == Shape{layer.n}) ++fitting;
    // A g_idx that the reading leaves unused counts against it, unless the config says so.
    if (found_.has("g_idx") && !layer.has_g_idx && !layer.is(stated())) --fitting;
    // Each item breaks the ties of those before it. The last ones prefer the sizes that real layers have.
    const Score score{fitting,
                      layer.is(stated()),
                      layer.bits == settings_.bits,
                      layer.k % kWordBits == 0 && layer.n % kWordBits == 0,
                      layer.group_size == settings_.group_size,
                      layer.k / layer.groups >= kWordBits};
    if (best_ && score <= best_score_) return;
    best_ = layer;
    best_score_ = score;
  }

  using Score = std::tuple<int, bool, bool, bool, bool, bool>;

  std::string name_;
  const QuantConfig* config_;
  FoundLayer found_;
  Settings settings_;
  std::vector<const WeightFormat*> claimants_;
  std::optional<StoredLayer> best_;
  Score best_score_;
};

// Returns whether all are there.
bool check_presence(Checkpoint& checkpoint, const StoredLayer& layer, const TensorSpecs& found) {
  std::vector<std::string> leaves;
  for (const auto& [leaf, spec] : found) leaves.push_back(leaf);
  bool complete = true;
  std::set<std::string> wanted;
  for (const TensorForm& tensor : layer.format->tensors(layer)) wanted.insert(tensor.name);
  for (const std::string& leaf : wanted) {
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
                     fmt::format("a layer in the {} layout has no use for it", layer.format->name));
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

TensorMap read_layer(const ModelFiles& files, const StoredLayer& layer) {
  TensorMap tensors;
  for (const auto& [leaf, spec] : layer.tensors()) tensors[leaf] = files.read(child_of(layer.name, leaf));
  return tensors;
}

StoredLayer recognise_layer(const WeightFormat& format, const Settings& settings, const TensorSpecs& found) {
  const QuantConfig config{.format = &format, .base = settings};
  LayerReader reader("", found, &config);
  const std::optional<StoredLayer> layer = reader.best_reading();
  const auto list = [](const TensorSpecs& specs) {
    std::vector<std::string> items;
    for (const auto& [leaf, spec] : specs) items.push_back(leaf + " " + spec.describe());
    return fmt::format("{}", fmt::join(items, ", "));
  };
  if (!layer) reject("these tensors are no {} layer: {}", format.name, list(found));
  require(layer->is(format), "these tensors look like {}, not {}: {}", layer->format->name, format.name, list(found));
  require(std::ranges::all_of(layer->tensors(),
                              [&](const auto& wanted) {
                                return found.contains(wanted.first) && found.at(wanted.first) == wanted.second;
                              }),
          "a layer of {} has {}; these are {}", layer->describe(), list(layer->tensors()), list(found));
  require(format.describes_itself || (settings.bits.value_or(layer->bits) == layer->bits &&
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
    if (!reader.is_claimed()) {
      for (const auto& [leaf, spec] : found) {
        if (!leaf.ends_with("weight") && !leaf.ends_with("bias"))
          checkpoint.add(Remark::kWarning, "unused_tensor", child_of(module, leaf),
                         "it is no weight or bias, and part of no quantized layer");
      }
      continue;
    }
    std::optional<StoredLayer> layer = reader.best_reading();
    const bool complete = check_presence(checkpoint, layer.value_or(reader.placeholder()), found);
    if (!layer) {
      if (complete) report_no_reading(checkpoint, module, found);
      continue;
    }
    check_shapes(checkpoint, *layer, found);
    if (layer->is(gptq_format()))
      layer->reader = config == nullptr ? ZeroReader::kWrap : config->v1_reader(layer->bits);
    checkpoint.layers.emplace(module, std::move(*layer));
  }
}

}  // namespace quantcheck
