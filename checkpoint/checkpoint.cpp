#include "checkpoint/checkpoint.hpp"

#include "checkpoint/module_names.hpp"

namespace quantcheck {
namespace {

void check_files(Checkpoint& checkpoint) {
  const ModelFiles& files = checkpoint.files;
  std::set<std::string> present;
  for (const SafetensorsFile& file : files.files()) present.insert(file.path().filename());
  for (const auto& [name, shard] : files.index()) {
    if (!present.contains(shard)) {
      checkpoint.add(Remark::kDamaged, "missing_tensor", name,
                     fmt::format("the index puts it in {}, and there is no such file", shard));
    } else if (!files.has(name)) {
      checkpoint.add(Remark::kDamaged, "missing_tensor", name,
                     fmt::format("the index puts it in {}, which does not hold it", shard));
    } else if (const std::string found = files.tensors().at(name).file->path().filename(); found != shard) {
      checkpoint.add(Remark::kMislabelled, "wrong_index", name,
                     fmt::format("the index puts it in {}, but it is in {}", shard, found));
    }
  }
  for (const auto& [name, place] : files.tensors()) {
    if (const Index missing = place.file->missing_bytes(*place.entry)) {
      checkpoint.add(Remark::kDamaged, "truncated", name,
                     fmt::format("{} of its {} bytes lie past the end of {}", missing, place.entry->spec.bytes(),
                                 place.file->path().filename().string()));
    }
    if (!files.index().empty() && !files.index().contains(name))
      checkpoint.add(Remark::kWarning, "unused_tensor", name,
                     "the index leaves it out, so some loaders will not find it");
  }
}

// Old files have no g_idx at all. In others, each layer should.
void check_absent_g_idx(Checkpoint& checkpoint) {
  const auto any_layer = [&](const auto& holds) {
    return std::ranges::any_of(checkpoint.layers, [&](const auto& entry) { return holds(entry.second); });
  };
  if (!any_layer([](const StoredLayer& layer) { return layer.has_g_idx; })) return;
  const bool is_needed = any_layer([](const StoredLayer& layer) { return layer.act_order == true; });
  for (const auto& [name, layer] : checkpoint.layers) {
    if (is_gptq(layer.format) && !layer.has_g_idx && layer.groups > 1 && checkpoint.is_sound(layer))
      checkpoint.add(
          is_needed ? Remark::kDamaged : Remark::kWarning, "missing_tensor", child_of(name, "g_idx"),
          is_needed ? "other layers have activation order" : "other layers have one, though they are in order");
  }
}

void explain_absence_of_layers(Checkpoint& checkpoint) {
  constexpr std::array<std::pair<const char*, const char*>, 2> kMarks{{{"absmax", "bitsandbytes"}, {"W_q", "HQQ"}}};
  for (const auto& [name, place] : checkpoint.files.tensors()) {
    for (const auto& [leaf, format] : kMarks) {
      if (leaf_of(name) == leaf)
        throw Unsupported(fmt::format("the tensor '{}' is of the format {}, which cannot be read", name, format));
    }
  }
  const bool has_config = !checkpoint.config.quantization.empty();
  require(has_config || !checkpoint.files.files().empty() || !checkpoint.remarks.empty(),
          "{} holds no .safetensors file", checkpoint.folder.string());
  for (const auto& [name, place] : checkpoint.files.tensors()) {
    if (!has_config || leaf_of(name) != "weight" || division_of(parent_of(name)) == Division::kUnknown) continue;
    const QuantConfig& config = checkpoint.config.quantization[0];
    if (config.settings_of(parent_of(name)))
      return checkpoint.add(Remark::kMislabelled, "config_mismatch", name,
                            fmt::format("{} says {}, and no layer is quantized", config.file, config.format->name));
  }
  checkpoint.add(Remark::kUnchecked, "no_layer", checkpoint.folder, "it holds no quantized layer");
}

}  // namespace

bool is_weights_or_config(const std::filesystem::path& file) {
  const std::string name = file.filename();
  return name == "config.json" || std::ranges::count(kQuantConfigFiles, name) != 0 || name.ends_with(".safetensors") ||
         name.ends_with(".index.json") || other_container(name) != nullptr;
}

std::set<std::filesystem::path> companion_files(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.is_regular_file() && !is_weights_or_config(entry) && !entry.path().filename().string().starts_with('.'))
      files.insert(entry);
  }
  return files;
}

Checkpoint::Checkpoint(const std::filesystem::path& path, const InspectOptions& options)
    : folder(folder_of(path)),
      config(read_model_config(folder)),
      files(path),
      owns_folder(std::filesystem::is_directory(path) || !config.quantization.empty()) {
  check_files(*this);
  find_layers(*this);
  if (layers.empty() && !has(Remark::kDamaged)) explain_absence_of_layers(*this);
  for (auto& [name, layer] : layers) {
    if (!options.zeros || !is_gptq(layer.format)) continue;
    require(is_defined_at(*options.zeros, layer.bits), "{}: the reader '{}' does not exist at {} bits", name,
            name_of(*options.zeros), layer.bits);
    layer.reader = *options.zeros;
    layer.format = layer.reader == ZeroReader::kV2 ? &gptq_v2_format() : &gptq_format();
  }
  if (!options.headers_only) {
    scan_values(*this, options);
    check_fused_global_scales(*this);
  }
  check_configs(*this);
  check_absent_g_idx(*this);
  check_model(*this);
}

void Checkpoint::add(Remark::Severity severity, std::string kind, std::string subject, std::string evidence) {
  if (severity == Remark::kDamaged) damaged_modules.insert({subject, module_of(subject)});
  remarks.push_back({severity, std::move(kind), std::move(subject), std::move(evidence)});
}

void Checkpoint::count_faults_of_fusion() {
  for (Remark& remark : remarks) {
    if (remark.kind == kFusedScalesDiffer || remark.kind == kFusedSchemesDiffer) remark.severity = Remark::kMislabelled;
  }
}

bool Checkpoint::has(Remark::Severity severity) const {
  return std::ranges::count(remarks, severity, &Remark::severity) != 0;
}

void Checkpoint::require_decodable() const {
  for (const Remark& remark : remarks) {
    require(remark.severity != Remark::kDamaged, "{}: {}: {}: {}; `quantcheck inspect` lists all faults",
            folder.native(), remark.kind, remark.subject, remark.evidence);
  }
  if (layers.empty()) throw Unsupported(fmt::format("{} holds no quantized layer", folder.string()));
}

std::vector<std::string> Checkpoint::plain_linear_modules() const {
  std::set<std::string> stacks;
  for (const auto& [name, layer] : layers) stacks.insert(stack_of(name));
  std::vector<std::string> modules;
  for (const auto& [name, place] : files.tensors()) {
    const std::string module = parent_of(name);
    if (leaf_of(name) == "weight" && place.entry->spec.shape.size() == 2 &&
        dtype_bits(place.entry->spec.dtype) >= kByteBits && !layers.contains(module) &&
        !damaged_modules.contains(module) && division_of(module) != Division::kUnknown &&
        stacks.contains(stack_of(module)))
      modules.push_back(module);
  }
  return modules;
}

bool Checkpoint::is_in_own_folder(const std::filesystem::path& path) const {
  return owns_folder && std::filesystem::weakly_canonical(std::filesystem::absolute(path).parent_path()) ==
                            std::filesystem::canonical(folder);
}

}  // namespace quantcheck
