// How a config says that weights or activations are quantized. A row is an output of the weights, or a token.
#pragma once

#include <optional>

#include "reference/scaled_matrix.hpp"

namespace quantcheck {

// So many rows and input channels share a scale; kNoGroups stands for all. Blocks at the edges may be short.
struct ScaleBlocks {
  Index rows = 1;
  Index channels = kNoGroups;

  [[nodiscard]] Shape shape_for(Index n, Index k) const { return {group_count(n, rows), group_count(k, channels)}; }
  [[nodiscard]] std::string describe() const;  // "blocks of 128 x 128"
  bool operator==(const ScaleBlocks&) const = default;
};

constexpr ScaleBlocks kPerTensor{kNoGroups, kNoGroups};
constexpr ScaleBlocks kPerRow{1, kNoGroups};

struct CodeScheme {
  Element::Kind element = Element::Kind::kInteger;
  int bits = kByteBits;
  ScaleBlocks blocks;
  bool is_symmetric = true;
  // Where scales are no ordinary floats: e4m3 under a global scale, as in NVFP4, or powers of two.
  std::optional<DType> narrow_scales;

  [[nodiscard]] std::string element_name() const;  // "int4", "e4m3"
  [[nodiscard]] std::string describe() const;      // "int4 with zero points, groups of 32"
  bool operator==(const CodeScheme&) const = default;
};

// Whose names and arithmetic a layer has.
enum class Convention : std::uint8_t {
  kCompressedTensors,  // Also FP8 by other writers, where its scales are `weight_scale`.
  kDeepSeek,           // FP8 with `weight_scale_inv`, which multiplies despite its name.
  kModelOpt,           // NVFP4 with `weight_scale_2`, which multiplies.
  kGptOss,             // MXFP4 as `blocks` and `scales`, with a leading axis of experts.
};

std::string_view name_of(Convention convention);
// Throws an InputError that lists the known ones.
Convention parse_convention(std::string_view name);

}  // namespace quantcheck
