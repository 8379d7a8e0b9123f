#include "properties/products/decoys.hpp"

namespace quantcheck {

std::vector<Decoy> product_decoys(const ProductProblem& right, DType dtype, Random& random) {
  const auto outputs_of = [&](const ProductProblem& wrong) -> TensorMap {
    return {{"y", to_tensor(dtype, wrong.result())}};
  };
  // The faults lie where x looks. Anywhere else they would be no faults of this case.
  Index channel = 0;
  right.x.row(random.below(right.x.rows())).cwiseAbs().maxCoeff(&channel);
  const Floats& scales = right.layer.scales;
  const Index column = random.below(scales.cols());
  const Index group = right.layer.g_idx[channel];

  ProductProblem zero = right;
  zero.x.setZero();
  ProductProblem wrong_code = right;
  wrong_code.layer.codes(channel, column) ^= 1;
  std::vector<Decoy> decoys{{"a product of zero", outputs_of(zero)}, {"one wrong code", outputs_of(wrong_code)}};
  if (scales.size() == 1) return decoys;

  ProductProblem wrong_scale = right;
  wrong_scale.layer.scales(group, column) =
      scales.rows() > 1 ? scales((group + 1) % scales.rows(), column) : scales(group, (column + 1) % scales.cols());
  decoys.push_back({"a neighbour's scale", outputs_of(wrong_scale)});
  return decoys;
}

}  // namespace quantcheck
