// Continues a prompt, with the whole model on the device and a cache of keys and values.
#pragma once

#include "quant/model/decoder.hpp"

namespace quantcheck::quant {

struct Sampling {
  Index tokens = 64;
  double temperature = 0;  // 0 takes the likeliest token.
  Index top_k = 0;         // 0 for all.
  double top_p = 1;
  std::uint64_t seed = 1;
  bool ignores_end = false;
};

struct Generation {
  std::vector<int> tokens;
  bool ended = false;         // By an end token, which is the last of `tokens`.
  double prompt_seconds = 0;  // Up to the first token, with the kernels' repacking.
  double later_seconds = 0;   // For all others.
};

Generation generate(Runtime& runtime, const Model& model, const std::vector<int>& prompt, const Sampling& sampling);

// `uniform` is from 0 to 1.
int sample_token(std::span<const float> logits, const Sampling& sampling, double uniform);

}  // namespace quantcheck::quant
