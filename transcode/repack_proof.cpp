#include "transcode/repack_proof.hpp"

#include "checkpoint/values.hpp"
#include "device/ordered_work.hpp"

namespace quantcheck {
namespace {

void require_same_weights(const Strip& found, const Strip& wanted, Index first_column) {
  if (found.is_identical_to(wanted)) return;
  const Tensor found_weights = found.dequantized();
  const Tensor wanted_weights = wanted.dequantized();
  const auto differing = std::ranges::mismatch(found_weights.bytes(), wanted_weights.bytes()).in1;
  if (differing == found_weights.bytes().end()) return;
  const Index i = (differing - found_weights.bytes().begin()) / dtype_size(DType::kF16);
  const Index k = found_weights.shape()[1];
  reject("the target cannot hold it: weight [{}, {}] is {}, and would become {}", i % k, first_column + i / k,
         static_cast<float>(wanted_weights.at(i)), static_cast<float>(found_weights.at(i)));
}

}  // namespace

ModuleSources::ModuleSources(const Checkpoint& source, const PlannedModule& module, const StoredLayer& layer)
    : module_(&module), layer_(&layer) {
  for (const std::string& name : module.sources) sources_.emplace_back(source, name);
  require(sources_.size() == 1 || sources_[0].unpack(0, 1).g_idx == sources_[1].unpack(0, 1).g_idx,
          "gate and up have different activation orders, and a merged layer has one g_idx");
}

// Of the sources side by side.
Strip ModuleSources::columns(Index first, Index count) const {
  const Index width = sources_[0].form.n;
  const Index here = std::min(count, width - first % width);
  Strip strip = sources_[first / width].unpack(first % width, here);
  if (here < count) strip = side_by_side(strip, sources_[first / width + 1].unpack(0, count - here));
  return strip;
}

Strip ModuleSources::part_of_rank(Index rank, Index first, Index count) const {
  const std::vector<Window>& windows = module_->windows[rank];
  const Index width = windows[0].columns;
  const Index here = std::min(count, width - first % width);
  Strip strip = columns(windows[first / width].first_column + first % width, here);
  if (here < count) strip = side_by_side(strip, columns(windows[1].first_column, count - here));

  const StoredLayer& layer = *layer_;
  if (layer.k == std::ssize(strip.g_idx)) return strip;
  const Index first_row = windows[0].first_row;
  const Index first_group = layer.groups == strip.scales.rows() ? 0 : first_row / layer.group_size;
  Strip part{slice_rows(strip.codes, first_row, layer.k), strip.zeros.middleRows(first_group, layer.groups),
             strip.scales.middleRows(first_group, layer.groups), Indices(layer.k), strip.has_offsets};
  for (Index k = 0; k < layer.k; ++k) part.g_idx[k] = static_cast<int>(strip.g_idx[first_row + k] - first_group);
  return part;
}

void for_each_planned_layer(const RepackPlan& plan, const char* step, LayerProgress& progress,
                            const std::function<void(const PlannedModule&, const StoredLayer&)>& work) {
  // A second module keeps the cores busy while the first is read or written, unless that would take much memory.
  constexpr Index kMostWeightsInPairs = Index{1} << 27;
  const bool are_small = std::ranges::all_of(plan.modules, [](const PlannedModule& module) {
    return !module.layer || module.layer->k * module.layer->n * std::ssize(module.windows) <= kMostWeightsInPairs;
  });
  const auto run = [&](std::size_t i) {
    const PlannedModule& module = plan.modules[i];
    const std::optional<StoredLayer>& layer = module.layer;
    if (!layer) return false;
    const StoredLayer& own = *layer;
    reading(module.name, [&] { work(module, own); });
    return true;
  };
  run_in_order(plan.modules.size(), are_small ? 2 : 1, run, [&](std::size_t i, bool is_quantized) {
    if (!is_quantized) return true;
    for (const std::string& name : plan.modules[i].sources) progress.begin(step, name);
    return true;
  });
}

void prove_equal(const Checkpoint& source, const RepackPlan& plan, const std::deque<Checkpoint>& outputs,
                 LayerProgress& progress) {
  for (const Checkpoint& output : outputs) {
    for (const Remark& remark : output.remarks)
      require(remark.severity == Remark::kWarning, "the result would have the fault {}: {}: {}", remark.kind,
              remark.subject, remark.evidence);
  }
  for_each_planned_layer(plan, "proving", progress, [&](const PlannedModule& module, const StoredLayer& layer) {
    const ModuleSources sources(source, module, layer);
    for (Index rank = 0; rank < std::ssize(outputs); ++rank) {
      const PackedLayer written(outputs[rank], module.name);
      require(written.form.k == layer.k && written.form.n == layer.n, "it is read back as {}", written.form.describe());
      for_each_strip(layer.n, [&](Index first, Index count) {
        require_same_weights(written.unpack(first, count), sources.part_of_rank(rank, first, count), first);
      });
    }
  });
}

}  // namespace quantcheck
