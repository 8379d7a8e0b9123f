#include "properties/products/decoys.hpp"

#include "properties/products/rotations.hpp"

namespace quantcheck {

std::vector<Decoy> product_decoys(const Product& right, DType dtype, Random& random) {
  const auto outputs_of = [&](const Product& wrong) -> TensorMap { return {{"y", to_tensor(dtype, wrong.result())}}; };
  // The faults lie where x looks. Anywhere else they would be no faults of this case.
  const Index row = random.below(right.rows());
  Doubles seen = right.activations().row(row);
  if (right.rotations) seen = before_sum(seen, *right.rotations, right.arithmetic).middles;
  Index channel = 0;
  seen.row(0).cwiseAbs().maxCoeff(&channel);
  const std::size_t owner = right.group_of_row.empty() ? 0 : right.group_of_row[row];
  const ScaledMatrix& weights = right.groups[owner].weights;
  const Index column = random.below(right.groups[owner].bias.cols());

  Product zero = right;
  zero.x.scales.setZero();
  Product wrong_code = right;
  wrong_code.groups[owner].weights.codes(channel, column) ^= 1;
  std::vector<Decoy> decoys{{"a product of zero", outputs_of(zero)}, {"one wrong code", outputs_of(wrong_code)}};

  Product wrong_scale = right;
  const Floats& scales = weights.scales;
  if (wrong_scale.rotations) {
    Floats& output_scales = wrong_scale.rotations->output_scales;
    output_scales(0, column) = output_scales(0, column ^ 1);
  } else if (scales.size() > 1) {
    const Index group = weights.g_idx[channel];
    const Index block = weights.block_of(column);
    wrong_scale.groups[owner].weights.scales(group, block) =
        scales.rows() > 1 ? scales((group + 1) % scales.rows(), block) : scales(group, (block + 1) % scales.cols());
  } else {
    return decoys;
  }
  decoys.push_back({"a neighbour's scale", outputs_of(wrong_scale)});
  return decoys;
}

}  // namespace quantcheck
