// A packed layer as the tensors and scalars of a product contract.
#pragma once

#include "quant/model/weights.hpp"
#include "quant/runtime.hpp"

namespace quantcheck::quant {

struct ProductForm {
  std::string contract;
  Scalars scalars;  // Those of the weights.
  TensorMap tensors;
};

// The first form that a chosen kernel accepts, repacked if need be; otherwise the nearest to how the layer is stored.
ProductForm choose_form(const StoredLayer& layer, const LayerWeights& weights, Runtime& runtime);

// The runs of equal groups, as EXL2's contracts take them.
Scalars exl2_scalars(const exl2::Groups& groups, Index columns);
Scalars with_exl2_storage(Scalars scalars, const exl2::Groups& groups);

}  // namespace quantcheck::quant
