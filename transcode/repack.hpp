// Writes a checkpoint again: unquantized, or in another layout. Both leave nothing behind unless they succeed.
#pragma once

#include "checkpoint/loaders.hpp"

namespace quantcheck {

// <layer>.weight, [N, K], for each quantized layer. Without a `type`, each has the one that its format's own code
// computes. Throws an InputError if a weight is too large for the type.
void write_dequantized(const Checkpoint& source, const std::filesystem::path& file, std::optional<DType> type,
                       const Metadata& metadata, const Progress& on_progress);

inline constexpr std::array kRepackTargets{"gptq", "gptq_v2", "awq", "exllama", "marlin", "int8", "compressed-tensors"};

struct RepackOptions {
  std::string target;
  std::string reader;  // Empty for the strictest one.
  Index ranks = 1;
  bool merge_gate_up = false;
  Progress on_progress = [](const std::string&, double) {};
};

// With several ranks, `output` gets a folder rank-<i> for each. Throws an InputError that names a layer which the
// target cannot hold.
// Returns what loaders make of the result.
std::vector<LoaderVerdict> repack(const Checkpoint& source, const std::filesystem::path& output,
                                  const RepackOptions& options);

}  // namespace quantcheck
