// What a repacked module must hold, and the proof that it does.
#pragma once

#include "transcode/layer_progress.hpp"
#include "transcode/repack_plan.hpp"
#include "transcode/strip.hpp"

namespace quantcheck {

// The quantized sources of a planned module, in memory.
class ModuleSources {
 public:
  // `layer` is the module's.
  ModuleSources(const Checkpoint& source, const PlannedModule& module, const StoredLayer& layer);

  // Those columns of a rank's layer.
  [[nodiscard]] Strip part_of_rank(Index rank, Index first, Index count) const;

 private:
  [[nodiscard]] Strip columns(Index first, Index count) const;

  const PlannedModule* module_;
  const StoredLayer* layer_;
  std::vector<PackedLayer> sources_;
};

// Calls work(module, its layer) for each quantized module, on this thread or on others. `step` names it in the
// progress.
void for_each_planned_layer(const RepackPlan& plan, const char* step, LayerProgress& progress,
                            const std::function<void(const PlannedModule&, const StoredLayer&)>& work);

// The ranks' outputs are opened as any checkpoint is, with no help from the plan. Throws an InputError if they have a
// fault, or if a weight dequantizes to other bits than the source's.
void prove_equal(const Checkpoint& source, const RepackPlan& plan, const std::deque<Checkpoint>& outputs,
                 LayerProgress& progress);

}  // namespace quantcheck
