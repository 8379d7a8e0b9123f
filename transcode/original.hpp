// A checkpoint's layers against the unquantized model that they were made from.
#pragma once

#include "checkpoint/checkpoint.hpp"

namespace quantcheck {

// Each is |D - W| / |W|, in the Frobenius norm.
struct LayerError {
  double error = 0;
  double gain = 1;                                       // The factor that takes W nearest to D.
  std::vector<std::pair<ZeroReader, double>> by_reader;  // For GPTQ; the best comes first.
};

// Adds a remark for each layer that fits another convention better, fits not at all, or has no original.
std::map<std::string, LayerError> compare_with_original(Checkpoint& checkpoint, const std::filesystem::path& original,
                                                        const Progress& on_progress);

}  // namespace quantcheck
