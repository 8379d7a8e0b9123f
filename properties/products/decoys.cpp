#include "properties/products/decoys.hpp"

#include <cmath>
#include <cstdint>

#include "properties/products/rotations.hpp"

namespace quantcheck {
namespace {

// The nearest in its bits that stands for another number: a table may be short, or have a value twice.
int other_code(const Element& element, int code, const FloatFormat& operands) {
  for (int flipped = 1; flipped <= UINT8_MAX && !element.is_integer(); ++flipped) {
    const double value = element.value(code ^ flipped);
    if (std::isfinite(value) && operands.round(value) != operands.round(element.value(code))) return code ^ flipped;
  }
  return code ^ 1;
}

}  // namespace

std::vector<AlteredProduct> wrong_products(const Product& right, Random& random) {
  Indices rows;
  for (int row = 0; row < right.rows(); ++row) {
    if (right.group_of(row) != Product::kNoGroup) rows.push_back(row);
  }
  if (rows.empty()) return {};
  // The faults lie where x looks. Anywhere else they would be no faults of this case.
  const Index row = rows[random.below(std::ssize(rows))];
  const std::size_t owner = right.group_of(row);
  const RowGroup& own = right.groups[owner];
  Doubles seen = right.activations().row(right.token_of(row));
  if (own.rotations) seen = before_sum(seen, *own.rotations, right.arithmetic).middles;
  Index channel = 0;
  seen.row(0).cwiseAbs().maxCoeff(&channel);
  const Index column = random.below(own.bias.cols());

  std::vector<AlteredProduct> wrong;
  const auto add = [&](const char* fault) -> Product& {
    return wrong.emplace_back(AlteredProduct{fault, right}).product;
  };
  add("a product of zero").x.scales.setZero();
  int& code = add("one wrong code").groups[owner].weights.codes(channel, column);
  code = other_code(own.weights.element, code, right.arithmetic.operands);
  if (right.groups.size() > 1) add("a wrong expert").groups[owner] = right.groups[(owner + 1) % right.groups.size()];

  const Floats& scales = own.weights.scales;
  if (!own.rotations && scales.size() == 1) return wrong;
  RowGroup& group = add("a neighbour's scale").groups[owner];
  if (group.rotations) {
    Floats& output_scales = group.rotations->output_scales;
    output_scales(0, column) = output_scales(0, column ^ 1);
    return wrong;
  }
  const Index scale_row = own.weights.g_idx[channel];
  const Index block = own.weights.block_of(column);
  group.weights.scales(scale_row, block) = scales.rows() > 1 ? scales((scale_row + 1) % scales.rows(), block)
                                                             : scales(scale_row, (block + 1) % scales.cols());
  return wrong;
}

std::vector<Decoy> product_decoys(const Product& right, DType dtype, Random& random) {
  std::vector<Decoy> decoys;
  for (const auto& [fault, product] : wrong_products(right, random))
    decoys.push_back({fault, {{"y", to_tensor(dtype, product.result())}}});
  return decoys;
}

}  // namespace quantcheck
