// What `repack` will write, worked out before any weight is read.
#pragma once

#include "checkpoint/fit.hpp"
#include "transcode/repack.hpp"

namespace quantcheck {

// A linear module of the output. Its sources lie side by side, and each rank takes windows of that.
struct PlannedModule {
  std::string name;
  std::vector<std::string> sources;
  std::vector<std::vector<Window>> windows;  // For each rank.
  std::optional<StoredLayer> layer;          // One rank's; empty if the module is not quantized.

  // The ranks' results are added up after a split by rows, so only the first gets the bias.
  [[nodiscard]] bool keeps_bias(Index rank) const { return windows[rank][0].first_row == 0; }
};

struct RepackPlan {
  std::vector<PlannedModule> modules;
  std::vector<std::string> copied;  // The tensors that every rank gets as they are.
};

RepackPlan plan_repack(const Checkpoint& source, const RepackOptions& options);

// The configs that describe the plan's tensors, and the source's other files, such as its tokenizer.
void write_repacked_configs(const Checkpoint& source, const RepackPlan& plan, const RepackOptions& options, Index rank,
                            const std::filesystem::path& folder);

}  // namespace quantcheck
