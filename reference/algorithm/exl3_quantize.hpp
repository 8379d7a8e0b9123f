// EXL3's layer quantiser around any tile encoder, and its bit allocation (docs/formats/exl3.md, sections 7 and 8).
#pragma once

#include <functional>

#include "reference/formats/exl3/layout.hpp"

namespace quantcheck::exl3 {

constexpr double kDamping = 0.025;

// Without a Hessian, only `signs` is given.
struct FinalHessian {
  Floats signs;     // [1, k]
  Floats diagonal;  // [1, k]: damped, before the rotation.
  Floats rotated;   // With all damping.
  Floats feedback;  // L - I.
  int retries = 0;

  [[nodiscard]] bool exists() const { return rotated.size() != 0; }
};

// Steps 5 and 6: sets `feedback` and `retries`, and damps `rotated` further if it must. Throws a DataError.
void factor_in_blocks(FinalHessian& hessian, double damping = kDamping);
// `hessian` may be empty.
FinalHessian finalise(Floats hessian, const Floats& signs, double damping = kDamping);

enum class OutputScales : std::uint8_t { kAlways, kNever, kAuto };
OutputScales parse_output_scales(std::string_view name);

// Before the global scale.
struct Regularised {
  Layer layer;  // Its scales are not yet rounded.
  bool scaled_outputs = false;
};

Regularised regularise(const Floats& weights, const FinalHessian& hessian, const Floats& output_signs,
                       OutputScales mode);

struct Encoder {
  Codebook codebook;
  std::function<Codes(const Floats& tiles)> encode;
};

struct ScaleSearch {
  std::vector<double> scales;  // The ten coarse ones, and then the five fine ones.
  std::vector<double> errors;
  double best = 0;
};

ScaleSearch search_scale(const Floats& inner, const Encoder& encoder);
// Multiplies the inner matrix, and gives the scales as they are stored.
Layer with_global_scale(Layer layer, double scale);

// Returns the states. The encoder gets the bands from the last to the first.
Codes encode_with_feedback(const Floats& inner, const FinalHessian& hessian, const Encoder& encoder);
double proxy_error(const Floats& inner, const Floats& quantized, const FinalHessian& hessian);

struct BudgetedTensor {
  std::string group;
  Index weights;
  int priority;
  int hq_bonus;
};

std::vector<int> allocate_bits(const std::vector<BudgetedTensor>& tensors, double target, bool hq);

}  // namespace quantcheck::exl3
