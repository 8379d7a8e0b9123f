#include "checkpoint/repack.hpp"

#include <unistd.h>

#include <bit>

#include "checkpoint/module_names.hpp"
#include "checkpoint/repack_plan.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

template <class T>
Matrix<T> side_by_side(const Matrix<T>& left, const Matrix<T>& right) {
  Matrix<T> both(left.rows(), left.cols() + right.cols());
  both << left, right;
  return both;
}

template <class T>
Matrix<T> take_windows(const Matrix<T>& matrix, const std::vector<Window>& windows, Index first_row, Index rows) {
  const auto part = [&](const Window& window) -> Matrix<T> {
    return matrix.block(first_row, window.first_column, rows, window.columns);
  };
  return windows.size() == 1 ? part(windows[0]) : side_by_side(part(windows[0]), part(windows[1]));
}

AffineLayer decode_sources(const Checkpoint& source, const PlannedModule& module) {
  const auto read = [&](const std::string& name) {
    return decode(source.layers.at(name), read_layer(source.files, source.layers.at(name)));
  };
  AffineLayer gate = read(module.sources[0]);
  if (module.sources.size() == 1) return gate;
  const AffineLayer up = read(module.sources[1]);
  require(gate.g_idx == up.g_idx, "gate and up have different activation orders, and a merged layer has one g_idx");
  return {gate.bits, side_by_side(gate.codes, up.codes), side_by_side(gate.zeros, up.zeros),
          side_by_side(gate.scales, up.scales), gate.g_idx};
}

AffineLayer part_of_rank(const AffineLayer& whole, const StoredLayer& layer, const std::vector<Window>& windows) {
  const Index first_row = windows[0].first_row;
  const Index first_group = layer.groups == whole.scales.rows() ? 0 : first_row / layer.group_size;
  AffineLayer part{whole.bits, take_windows(whole.codes, windows, first_row, layer.k),
                   take_windows(whole.zeros, windows, first_group, layer.groups),
                   take_windows(whole.scales, windows, first_group, layer.groups)};
  for (Index k = 0; k < layer.k; ++k) part.g_idx.push_back(static_cast<int>(whole.g_idx[first_row + k] - first_group));
  return part;
}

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

void write_module(const Checkpoint& source, const PlannedModule& module, std::deque<SafetensorsWriter>& writers) {
  const AffineLayer whole = module.layer ? decode_sources(source, module) : AffineLayer();
  for (Index rank = 0; rank < std::ssize(writers); ++rank) {
    for (const char* leaf : plain_leaves(source, module, rank))
      writers[rank].write(child_of(module.name, leaf), plain_tensor_of_rank(source, module, leaf, rank));
    if (!module.layer) continue;
    for (const auto& [leaf, tensor] : encode(*module.layer, part_of_rank(whole, *module.layer, module.windows[rank])))
      writers[rank].write(child_of(module.name, leaf), tensor);
  }
}

void write_weights(const Checkpoint& source, const RepackPlan& plan, const std::vector<fs::path>& folders,
                   const Progress& on_progress) {
  std::deque<SafetensorsWriter> writers;
  for (const fs::path& folder : folders)
    writers.emplace_back(folder / "model.safetensors", specs_of_rank(source, plan, std::ssize(writers)),
                         weights_metadata());
  for (const PlannedModule& module : plan.modules) {
    on_progress(module.name, &module - plan.modules.data(), 2 * plan.modules.size());
    reading(module.name, [&] { write_module(source, module, writers); });
  }
  for (const std::string& name : plan.copied) {
    const Tensor tensor = source.files.read(name);
    for (SafetensorsWriter& writer : writers) writer.write(name, tensor);
  }
  for (SafetensorsWriter& writer : writers) writer.commit();
}

void require_same_weights(const Floats& found, const Floats& wanted) {
  require_shape(found, wanted.rows(), wanted.cols(), "the result");
  for (Index i = 0; i < found.size(); ++i) {
    if (std::bit_cast<std::uint32_t>(found.data()[i]) == std::bit_cast<std::uint32_t>(wanted.data()[i])) continue;
    reject("the target cannot hold it: weight [{}, {}] is {}, and would become {}", i / found.cols(), i % found.cols(),
           wanted.data()[i], found.data()[i]);
  }
}

// The output is opened as any checkpoint is, with no help from the plan.
void prove_equal(const Checkpoint& source, const RepackPlan& plan, const std::vector<fs::path>& folders,
                 const Progress& on_progress) {
  std::deque<Checkpoint> outputs;
  for (const fs::path& folder : folders) {
    for (const Remark& remark : outputs.emplace_back(folder).remarks)
      require(remark.severity == Remark::kWarning, "the result would have the fault {}: {}: {}", remark.kind,
              remark.subject, remark.evidence);
  }
  for (const PlannedModule& module : plan.modules) {
    on_progress(module.name, plan.modules.size() + (&module - plan.modules.data()), 2 * plan.modules.size());
    if (!module.layer) continue;
    Floats whole = source.dequantized(module.sources[0]);
    if (module.sources.size() == 2) whole = side_by_side(whole, source.dequantized(module.sources[1]));
    for (std::size_t rank = 0; rank < outputs.size(); ++rank) {
      const std::vector<Window>& windows = module.windows[rank];
      reading(module.name, [&] {
        require_same_weights(outputs[rank].dequantized(module.name),
                             take_windows(whole, windows, windows[0].first_row, windows[0].rows));
      });
    }
  }
}

}  // namespace

void repack(const Checkpoint& source, const fs::path& output, const RepackOptions& options) {
  source.require_decodable();
  for (const auto& [name, layer] : source.layers)
    require(layer.layout != Layout::kExl3, "{}: EXL3 has no codes on a grid, so no other layout can hold its weights",
            name);
  const fs::path target = fs::weakly_canonical(fs::absolute(output) / "-").parent_path();
  require(!fs::exists(target) || (fs::is_directory(target) && fs::is_empty(target)),
          "{} exists already, and is not an empty folder", output.string());
  require(!source.is_in_own_folder(target), "{} lies within the input, which is never changed", output.string());
  const RepackPlan plan = plan_repack(source, options);
  const fs::path partial = fmt::format("{}.{}.partial", target.string(), getpid());
  std::vector<fs::path> folders{partial};
  if (options.ranks > 1) folders.clear();
  while (std::ssize(folders) < options.ranks) folders.push_back(partial / fmt::format("rank-{}", folders.size()));
  try {
    for (Index rank = 0; rank < options.ranks; ++rank)
      write_repacked_configs(source, plan, options, rank, folders[rank]);
    write_weights(source, plan, folders, options.on_progress);
    prove_equal(source, plan, folders, options.on_progress);
    fs::rename(partial, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
}

}  // namespace quantcheck
