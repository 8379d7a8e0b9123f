// Progress through a checkpoint's layers, by their numbers of weights.
#pragma once

#include "checkpoint/checkpoint.hpp"

namespace quantcheck {

class LayerProgress {
 public:
  LayerProgress(const Checkpoint& checkpoint, Progress show, int passes = 1)
      : checkpoint_(&checkpoint), show_(std::move(show)) {
    for (const auto& [name, layer] : checkpoint.layers) total_ += passes * layer.k * layer.n;
  }

  void begin(const char* work, const std::string& name) {
    show_(fmt::format("{} {}", work, name), share_of(done_, total_));
    const StoredLayer& layer = checkpoint_->layers.at(name);
    done_ += layer.k * layer.n;
  }

 private:
  const Checkpoint* checkpoint_;
  Progress show_;
  Index done_ = 0;
  Index total_ = 0;
};

}  // namespace quantcheck
