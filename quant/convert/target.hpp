// What a matrix is to become, and the way back.
#pragma once

#include "checkpoint/stored_layer.hpp"
#include "reference/algorithm/exl3_quantize.hpp"
#include "reference/formats/exl2/format.hpp"

namespace quantcheck::quant {

struct Target {
  const WeightFormat* format = &exl2_format();  // Or GPTQ, AWQ or EXL3.
  exl2::Setting setting;                        // EXL2 needs nothing else.
  int bits = 0;
  Index group_size = kNoGroups;
  bool symmetric = false;
  exl3::Codebook codebook = exl3::Codebook::kMul1;
  exl3::OutputScales output_scales = exl3::OutputScales::kAlways;
  std::uint64_t seed = 0;  // Of EXL3's output signs.
  bool packs = true;       // Otherwise only the weights are wanted.

  // Throws an InputError if it cannot store a matrix of that size.
  [[nodiscard]] StoredLayer layer_for(Index k, Index n) const;
};

// By the references, to fp16 [k, n]. Throws an InputError if the tensors contradict each other.
Tensor decode_weights(const StoredLayer& layer, const TensorMap& tensors, Index k, Index n);

}  // namespace quantcheck::quant
