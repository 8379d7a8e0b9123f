// Tells each layer's format from its tensors' shapes. Every reading of them is tried, and the config only breaks ties.
#include <fmt/ranges.h>

#include <bit>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"
#include "reference/formats/operand.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

class LayerReader {
 public:
  LayerReader(std::string name, const TensorSpecs& tensors, const QuantConfig* config, Shape stored_shape)
      : name_(std::move(name)), config_(config), found_{.tensors = &tensors, .stored_shape = std::move(stored_shape)} {
    if (config != nullptr && config->schemes) {
      state_scheme(*config->schemes);
    } else if (config != nullptr) {
      settings_ = config->settings_of(name_).value_or(config->base);
      found_.stated_format = config->format;
      found_.stated_group_size = settings_.group_size;
      if (config->format->as_row_format() != nullptr && settings_.bits && *settings_.bits <= kByteBits)
        found_.stated_scheme = {.bits = static_cast<int>(*settings_.bits),
                                .blocks = {1, settings_.group_size.value_or(kNoGroups)}};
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
  void state_scheme(const Schemes& schemes) {
    found_.expects_padded_words = schemes.has_padded_words;
    const ModuleScheme* scheme = schemes.scheme_of(name_);
    if (scheme == nullptr) return;
    found_.stated_format = scheme->format;
    found_.stated_scheme = scheme->weights;
    found_.stated_convention = scheme->convention;
  }

  [[nodiscard]] const WeightFormat& stated() const {
    return found_.stated_format == nullptr ? gptq_format() : *found_.stated_format;
  }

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

// The attention's sinks, a norm's scale, and the scales of the KV cache and of a layer's outputs.
bool is_beside_the_weights(const std::string& tensor) {
  const bool is_of_attention = leaf_is(tensor, {"q_scale", "q_zero_point"}) && parent_of(tensor).ends_with("attn");
  return is_of_attention || tensor.ends_with("norm.scale") ||
         leaf_is(tensor, {"sinks", "k_scale", "v_scale", "kv_scale", "k_zero_point", "v_zero_point", "output_scale",
                          "output_zero_point"});
}

bool could_be_a_shape(const TensorSpec& spec) { return !is_floating(spec.dtype) && spec.shape == Shape{2}; }

// Its 16 bytes are read even where only the headers are, since nothing else says how many codes a row has.
Shape stored_shape_of(const ModelFiles& files, const std::string& module) {
  const auto found = files.tensors().find(child_of(module, kShapeName));
  if (found == files.tensors().end()) return {};
  const auto& [file, entry] = found->second;
  if (!could_be_a_shape(entry->spec) || file->missing_bytes(*entry) != 0) return {};
  return to_vector<Index>(files.read(found->first));
}

// The padding of the 128 x 4 layout shows, unless the scales fill whole tiles.
bool has_swizzled_shape(const StoredLayer& layer, const std::string& leaf, const TensorSpec& spec) {
  const RowFormat* format = row_format_of(layer);
  if (format == nullptr || !format->usual.narrow_scales || leaf != format->names(layer.row.convention).scales)
    return false;
  const TensorSpec swizzled{spec.dtype, swizzle::shape_of(layer.n, layer.groups)};
  const bool is_transposed = spec.shape == Shape{layer.groups, layer.n};
  return spec.elements() == swizzled.elements() && spec.shape != layer.tensors().at(leaf).shape && !is_transposed;
}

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
    if (const std::string name = tensor_name(layer, leaf); !checkpoint.files.index().contains(name))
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
    const std::string name = tensor_name(layer, leaf);
    if (leaf == "mul1" && found.contains("mcg")) {
      checkpoint.add(Remark::kDamaged, "two_codebooks", name,
                     "the layer is also marked mcg, and upstream would decode with one and encode with the other");
    } else if (!wanted.contains(leaf)) {
      checkpoint.add(Remark::kWarning, "unused_tensor", name,
                     fmt::format("a layer in the {} layout has no use for it", layer.format->name));
    } else if (has_swizzled_shape(layer, leaf, spec)) {
      checkpoint.add(
          Remark::kDamaged, "swizzled_scales", name,
          fmt::format("it is {}, the size of the kernels' 128 x 4 layout, and a checkpoint has {} row by row",
                      spec.describe(), wanted.at(leaf).describe()));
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

void report_unclaimed(Checkpoint& checkpoint, const std::string& module, const TensorSpecs& found) {
  const bool has_schemes = !checkpoint.config.quantization.empty() && checkpoint.config.quantization[0].schemes;
  for (const auto& [leaf, spec] : found) {
    const std::string name = child_of(module, leaf);
    if (has_schemes && dtype_bits(spec.dtype) <= kByteBits && spec.shape.size() >= 2) {
      checkpoint.add(Remark::kUnchecked, "unread_tensor", name,
                     fmt::format("it is {}, and seems to hold codes in a form that cannot be read", spec.describe()));
    } else if (!leaf.ends_with("weight") && !leaf.ends_with("bias")) {
      checkpoint.add(Remark::kWarning, "unused_tensor", name,
                     "it is no weight or bias, and part of no quantized layer");
    }
  }
}

}  // namespace

std::string tensor_name(const StoredLayer& layer, const std::string& leaf) {
  return layer.row.has_joined_names ? fmt::format("{}_{}", layer.name, leaf) : child_of(layer.name, leaf);
}

TensorMap read_layer(const ModelFiles& files, const StoredLayer& layer) {
  TensorMap tensors;
  for (const auto& [leaf, spec] : layer.tensors()) tensors[leaf] = files.read(tensor_name(layer, leaf));
  return tensors;
}

StoredLayer recognise_layer(const WeightFormat& format, const Settings& settings, const TensorMap& tensors) {
  TensorSpecs found;
  for (const auto& [leaf, tensor] : tensors) found[leaf] = tensor.spec();
  const bool has_shape = found.contains(kShapeName) && could_be_a_shape(found.at(kShapeName));
  const QuantConfig config{.format = &format, .base = settings};
  LayerReader reader("", found, &config, has_shape ? to_vector<Index>(tensors.at(kShapeName)) : Shape());
  const std::optional<StoredLayer> layer = reader.best_reading();
  const auto list = [](const TensorSpecs& specs) {
    std::vector<std::string> items;
    for (const auto& [leaf, spec] : specs) items.push_back(leaf + " " + spec.describe());
    return fmt::format("{}", fmt::join(items, ", "));
  };
  if (!layer) reject("these tensors are no {} layer: {}", format.name, list(found));
  // The name compressed-tensors also stands for all that this library writes.
  const bool is_of_library = &format == &compressed_tensors_format() && row_format_of(*layer) != nullptr;
  require(layer->is(format) || is_of_library, "these tensors look like {}, not {}: {}", layer->format->name,
          format.name, list(found));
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
  std::set<std::string> with_joined_names;
  for (const auto& [name, place] : checkpoint.files.tensors()) {
    if (is_beside_the_weights(name)) continue;
    const std::string module = module_of(name);
    modules[module][has_joined_name(name) ? name.substr(module.size() + 1) : leaf_of(name)] = place.entry->spec;
    if (has_joined_name(name)) with_joined_names.insert(module);
  }
  const QuantConfig* config = checkpoint.config.quantization.empty() ? nullptr : checkpoint.config.quantization.data();
  for (const auto& [module, found] : modules) {
    if (found.size() == 1 && found.contains("scales") && found.at("scales").shape.size() == 1) {
      checkpoint.activation_scales.insert(child_of(module, "scales"));
      continue;
    }
    LayerReader reader(module, found, config, stored_shape_of(checkpoint.files, module));
    if (!reader.is_claimed()) {
      report_unclaimed(checkpoint, module, found);
      continue;
    }
    std::optional<StoredLayer> layer = reading(module, [&] { return reader.best_reading(); });
    StoredLayer named = layer.value_or(reader.placeholder());
    named.row.has_joined_names = with_joined_names.contains(module);
    const bool complete = check_presence(checkpoint, named, found);
    if (!layer) {
      if (complete) report_no_reading(checkpoint, module, found);
      continue;
    }
    check_shapes(checkpoint, named, found);
    if (named.is(gptq_format())) named.reader = config == nullptr ? ZeroReader::kWrap : config->v1_reader(named.bits);
    checkpoint.layers.emplace(module, std::move(named));
  }
}

}  // namespace quantcheck
