// Faults in how a quantizer treats its options and the edges of its data.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/layout/affine.hpp"

namespace quantcheck {
namespace {

Alterations option_ignored(const Witness& witness) {
  return other_choices(witness, {"symmetric", "static_groups", "block_size", "prescale", "error_norm", "revive_dead",
                                 "version", "scale_range", "keep", "weight"});
}

Alterations ties_reversed(const Witness& witness) {
  if (!witness.has("hessian") || !witness.outputs.contains("perm")) return {};
  const Floats diagonal = witness.problem.floats("hessian").diagonal();
  const bool revives = witness.problem.scalars.flag("revive_dead");
  return {{.detail = "puts equal channels in falling order", .outputs = [=](TensorMap& expected) {
             Indices perm = to_vector<int>(tensor_named(expected, "perm"));
             std::ranges::sort(perm, std::greater(),
                               [&](int i) { return std::pair(revives && diagonal(i) == 0 ? 1 : diagonal(i), i); });
             expected["perm"] = as_i32(perm);
           }}};
}

// The group's scale is 0, and what follows from dividing by it is whatever the kernel made of NaN.
Alterations zero_group_divided(const Witness& witness) {
  if (!witness.has("weight") || !witness.outputs.contains("zeros")) return {};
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
  return {
      {"option_ignored", option_ignored}, {"ties_reversed", ties_reversed}, {"zero_group_divided", zero_group_divided}};
}

}  // namespace quantcheck
