// Which kernels can take a layer, and how ranks can divide it (docs/formats/gptq-awq.md, sections 4, 5 and 7).
#pragma once

#include "checkpoint/stored_layer.hpp"

namespace quantcheck {

// Each gives the reason why that kernel cannot take the layer, or nothing if it can. What is unknown is taken to fit.
std::string exllama_obstacle(const StoredLayer& layer);
std::string gptq_marlin_obstacle(const StoredLayer& layer);
std::string marlin_obstacle(const StoredLayer& layer);

// Upstream's kernels that load its tensors as they are.
std::vector<std::string> kernels_that_fit(const StoredLayer& layer);

struct Window {
  Index first_row = 0;
  Index rows = 0;
  Index first_column = 0;
  Index columns = 0;
};

// One rank's part of a [K, N] matrix: two windows for a merged [gate | up]. Throws an InputError if there is none.
std::vector<Window> windows_of_rank(const std::string& module, Index k, Index n, Index rank, Index ranks,
                                    const ModelConfig& model);
// The layer that those windows make. Throws an InputError if they would cut a word or a group.
StoredLayer cut_layer(StoredLayer layer, const std::vector<Window>& windows);
// Of 1, 2, 4 and 8.
std::vector<Index> parallel_sizes_that_fit(const StoredLayer& layer, const ModelConfig& model);

}  // namespace quantcheck
