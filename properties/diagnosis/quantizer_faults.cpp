// Faults in how a quantizer treats its options and the edges of its data.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/algorithm/hessian.hpp"
#include "reference/scaled_matrix.hpp"

namespace quantcheck {
namespace {

Alterations option_ignored(const Witness& witness) {
  return other_choices(witness, {"symmetric", "static_groups", "block_size", "prescale", "revive_dead", "version",
                                 "scale_range", "keep", "weight"});
}

Alterations ties_reversed(const Witness& witness) {
  const Floats diagonal = witness.problem.floats("hessian").diagonal();
  const bool revives = witness.problem.scalars.flag("revive_dead");
  return {{.detail = "puts equal channels in falling order", .outputs = [=](TensorMap& expected) {
             Indices perm = to_vector<int>(tensor_named(expected, "perm"));
             std::ranges::sort(perm, std::greater(),
                               [&](int i) { return std::pair(revives && diagonal(i) == 0 ? 1 : diagonal(i), i); });
             expected["perm"] = as_i32(perm);
           }}};
}

Alterations wrong_error_norm(const Witness& /*witness*/) {
  Alterations forms;
  for (const double norm : {1.0, 2.0, 2.4, 3.0, 3.5, 4.0}) {
    forms.push_back({.detail = fmt::format("raises errors to the power {}", norm),
                     .inputs = [norm](Problem& problem) { problem.scalars["error_norm"] = norm; }});
  }
  return forms;
}

// The trace of the matrix that the factor belongs to shows how much was added.
Alterations wrong_damping(const Witness& witness) {
  Alterations forms{{.detail = "adds no more damping when it tries again",
                     .inputs = [](Problem& problem) { problem.scalars["max_attempts"] = Index{1}; }}};
  const double attempts = witness.outputs.at("failed_attempts").at(0) + 1;
  const Doubles inverse_factor = to_matrix<double>(witness.outputs.at("factor"));
  if (attempts < 1 || !inverse_factor.allFinite()) return forms;
  forms.push_back({.detail = "adds another amount of damping than it is told to", .inputs = [=](Problem& problem) {
                     const Doubles sorted = sorted_hessian(problem.doubles("hessian"), problem.indices("perm"),
                                                           problem.scalars.flag("revive_dead"));
                     const Doubles root = inverse_factor.triangularView<Eigen::Upper>().solve(
                         Doubles::Identity(sorted.rows(), sorted.cols()));
                     const double added = (root.squaredNorm() - sorted.trace()) / static_cast<double>(sorted.rows());
                     require(std::isfinite(added) && added >= 0, "no damping gives this factor");
                     problem.scalars["damping"] = 0.0;
                     problem.scalars["min_damping"] = added / attempts;
                   }});
  return forms;
}

using Steps = float (*)(float value, float scale);

// Keeps the right scales, and counts the steps to each weight in another way.
void count_steps_again(const Witness& witness, Steps steps, bool zeros_too, TensorMap& expected) {
  const Problem& problem = witness.problem;
  Scalars known = problem.scalars;
  known.insert(witness.contract->constants.begin(), witness.contract->constants.end());
  const Floats weights = problem.floats("weight");
  const Floats scales = to_matrix<float>(tensor_named(expected, "scales"));
  const Index size = rows_per_group(weights.rows(), problem.scalars.integer("group_size"));
  const auto top = static_cast<float>(top_code(known.small("bits")));
  Tensor& zeros = expected.at("zeros");
  for (Index i = 0; i < weights.size(); ++i) {
    const Index k = i / weights.cols();
    const Index n = i % weights.cols();
    const Index place = k / size * weights.cols() + n;
    const float scale = scales(k / size, n);
    if (zeros_too && k % size == 0) {
      const float lowest = weights.col(n).segment(k, std::min(size, weights.rows() - k)).minCoeff();
      zeros.set(place, std::clamp(-steps(lowest, scale), 0.0F, top));
    }
    const auto zero = static_cast<float>(zeros.at(place));
    const float code = std::clamp(steps(weights(k, n), scale) + zero, 0.0F, top);
    expected.at("codes").set(i, code);
    if (expected.contains("quantized")) expected.at("quantized").set(i, scale * (code - zero));
  }
}

Alterations code_rounding(const Witness& witness) {
  Alterations forms;
  const std::initializer_list<std::pair<const char*, Steps>> ways{
      {"rounds the fp32 quotient to a code", [](float value, float scale) { return std::rint(value / scale); }},
      {"rounds the quotient to fp16 first",
       [](float value, float scale) { return std::rint(round_to_half(value / scale)); }},
      {"multiplies by the scale's rounded reciprocal",
       [](float value, float scale) { return std::rint(value * (1 / scale)); }},
      {"rounds ties away from zero", [](float value, float scale) { return std::round(value / scale); }},
      {"rounds ties up", [](float value, float scale) { return std::floor(value / scale + 0.5F); }},
      {"truncates the quotient", [](float value, float scale) { return std::trunc(value / scale); }}};
  for (const auto& way : ways) {
    for (const bool zeros_too : {false, true}) {
      forms.push_back({.detail = way.first, .outputs = [&witness, steps = way.second, zeros_too](TensorMap& expected) {
                         count_steps_again(witness, steps, zeros_too, expected);
                       }});
    }
  }
  return forms;
}

// The group's scale is 0, and what follows from dividing by it is whatever the kernel made of NaN.
Alterations zero_group_divided(const Witness& witness) {
  return {
      {.detail = "gives an all-zero group the scale 0, and divides by it", .outputs = [&witness](TensorMap& expected) {
         const Floats weights = witness.problem.floats("weight");
         const Index size = rows_per_group(weights.rows(), witness.problem.scalars.integer("group_size"));
         for (auto& [name, tensor] : expected) {
           const bool by_group = name == "scales" || name == "zeros";
           for (Index i = 0; i < tensor.size() && name != "status"; ++i) {
             const Index first = i / weights.cols() / (by_group ? 1 : size) * size;
             if (!weights.col(i % weights.cols()).segment(first, std::min(size, weights.rows() - first)).isZero(0))
               continue;
             tensor.set(i, name == "scales" ? 0 : witness.outputs.at(name).at(i));
           }
         }
       }}};
}

}  // namespace

std::vector<KnownFault> quantizer_faults() {
  return {{"option_ignored", option_ignored},
          {"ties_reversed", ties_reversed, Stage::kOrdersChannels},
          {"zero_group_divided", zero_group_divided, Stage::kRoundsToCodes},
          {"wrong_error_norm", wrong_error_norm, Stage::kSearchesScales},
          {"wrong_damping", wrong_damping, Stage::kFactorsHessian},
          {"code_rounding", code_rounding, Stage::kRoundsToCodes}};
}

}  // namespace quantcheck
