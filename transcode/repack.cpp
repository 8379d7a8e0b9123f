#include "transcode/repack.hpp"

#include "checkpoint/columns.hpp"
#include "checkpoint/module_names.hpp"
#include "transcode/repack_proof.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

// Of a plain weight, [N, K], or a bias, [N].
TensorSpec spec_of_rank(const Checkpoint& source, const PlannedModule& module, const char* leaf) {
  TensorSpec spec = source.files.spec(child_of(module.sources[0], leaf));
  spec.shape[0] = module.windows[0][0].columns * std::ssize(module.windows[0]);
  if (spec.shape.size() == 2) spec.shape[1] = module.windows[0][0].rows;
  return spec;
}

std::vector<const char*> plain_leaves(const Checkpoint& source, const PlannedModule& module, Index rank) {
  std::vector<const char*> leaves;
  if (!module.layer) leaves.push_back("weight");
  if (source.files.has(child_of(module.sources[0], "bias")) && module.keeps_bias(rank)) leaves.push_back("bias");
  return leaves;
}

Tensor plain_tensor_of_rank(const Checkpoint& source, const PlannedModule& module, const char* leaf, Index rank) {
  std::vector<Tensor> parts(module.sources.size());
  std::ranges::transform(module.sources, parts.begin(),
                         [&](const std::string& name) { return source.files.read(child_of(name, leaf)); });
  Tensor result(spec_of_rank(source, module, leaf));
  const bool is_matrix = result.shape().size() == 2;
  const Index size = dtype_size(result.dtype());
  const Index outputs = parts[0].shape()[0];
  const Index inputs = is_matrix ? parts[0].shape()[1] : 1;
  auto next = result.bytes().begin();
  for (const Window& window : module.windows[rank]) {
    for (Index n = window.first_column; n < window.first_column + window.columns; ++n) {
      const auto row = parts[n / outputs].bytes().subspan(n % outputs * inputs * size, inputs * size);
      next = std::ranges::copy(is_matrix ? row.subspan(window.first_row * size, window.rows * size) : row, next).out;
    }
  }
  return result;
}

TensorSpecs specs_of_rank(const Checkpoint& source, const RepackPlan& plan, Index rank) {
  TensorSpecs specs;
  for (const std::string& name : plan.copied) specs[name] = source.files.spec(name);
  for (const PlannedModule& module : plan.modules) {
    for (const char* leaf : plain_leaves(source, module, rank))
      specs[child_of(module.name, leaf)] = spec_of_rank(source, module, leaf);
    if (const auto& layer = module.layer) {
      for (const auto& [leaf, spec] : layer->tensors()) specs[child_of(module.name, leaf)] = spec;
    }
  }
  return specs;
}

void write_layer(const Checkpoint& source, const PlannedModule& module, const StoredLayer& layer,
                 std::deque<SafetensorsWriter>& writers) {
  const ModuleSources sources(source, module, layer);
  TensorMap tensors;
  for (const auto& [leaf, spec] : layer.tensors()) tensors[leaf] = Tensor(spec);
  for (Index rank = 0; rank < std::ssize(writers); ++rank) {
    for_each_strip(layer.n, [&](Index first, Index count) {
      paste_packed(layer, pack_strip(layer, sources.part_of_rank(rank, first, count), first), first, count, tensors);
    });
    for (const auto& [leaf, tensor] : tensors) writers[rank].write(child_of(module.name, leaf), tensor);
  }
}

void copy_tensor(const Checkpoint& source, const std::string& name, std::deque<SafetensorsWriter>& writers) {
  Index offset = 0;
  source.files.tensors().at(name).file->scan(name, [&](std::span<const std::byte> piece) {
    for (SafetensorsWriter& writer : writers) writer.write_part(name, offset, piece);
    offset += std::ssize(piece);
  });
}

void write_weights(const Checkpoint& source, const RepackPlan& plan, const std::vector<fs::path>& folders,
                   LayerProgress& progress) {
  std::deque<SafetensorsWriter> writers;
  for (const fs::path& folder : folders)
    writers.emplace_back(folder / "model.safetensors", specs_of_rank(source, plan, std::ssize(writers)),
                         weights_metadata(), Durability::kLeftToTheSystem);
  for (const PlannedModule& module : plan.modules) {
    for (Index rank = 0; rank < std::ssize(writers); ++rank) {
      for (const char* leaf : plain_leaves(source, module, rank))
        writers[rank].write(child_of(module.name, leaf), plain_tensor_of_rank(source, module, leaf, rank));
    }
  }
  for_each_planned_layer(plan, "repacking", progress, [&](const PlannedModule& module, const StoredLayer& layer) {
    write_layer(source, module, layer, writers);
  });
  for (const std::string& name : plan.copied) copy_tensor(source, name, writers);
  for (SafetensorsWriter& writer : writers) writer.commit();
}

}  // namespace

std::vector<LoaderVerdict> repack(const Checkpoint& source, const fs::path& output, const RepackOptions& options) {
  source.require_decodable();
  for (const auto& [name, layer] : source.layers) {
    const ModuleScheme* scheme = source.config.scheme_of(name);
    require(!layer.is(w8a8_format()) && (scheme == nullptr || !scheme->activations || !layer.format->has_integer_codes),
            "{}: it is meant for quantized activations, and repack writes only layouts for 16-bit ones", name);
    std::string format = layer.format->name;
    for (char& letter : format) letter = static_cast<char>(std::toupper(letter));
    require(layer.format->has_integer_codes, "{}: {} has no codes on a grid, so no other layout can hold its weights",
            name, format);
  }
  const fs::path target = fs::weakly_canonical(fs::absolute(output) / "-").parent_path();
  require(!fs::exists(target) || (fs::is_directory(target) && fs::is_empty(target)),
          "{} exists already, and is not an empty folder", output.string());
  require(!source.is_in_own_folder(target), "{} lies within the input, which is never changed", output.string());
  const RepackPlan plan = plan_repack(source, options);
  const Temporary draft(Temporary::beside(target));
  std::vector<fs::path> folders;
  for (Index rank = 0; rank < options.ranks; ++rank) {
    folders.push_back(options.ranks == 1 ? draft.path() : draft.path() / fmt::format("rank-{}", rank));
    write_repacked_configs(source, plan, options, rank, folders.back());
  }
  LayerProgress progress(source, options.on_progress, 2);
  write_weights(source, plan, folders, progress);
  std::deque<Checkpoint> outputs(folders.begin(), folders.end());
  prove_equal(source, plan, outputs, progress);
  const std::unique_lock no_interruption = Temporary::hold();
  fs::rename(draft.path(), target);
  return loader_verdicts(outputs.front());
}

}  // namespace quantcheck
