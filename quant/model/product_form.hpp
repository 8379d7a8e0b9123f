// A packed layer as the tensors and scalars of a product contract.
#pragma once

#include "quant/model/weights.hpp"
#include "quant/runtime.hpp"

namespace quantcheck::quant {

// The first form that a chosen kernel accepts, repacked if need be; otherwise the nearest to how the layer is stored.
ProductForm choose_form(const StoredLayer& layer, const LayerWeights& weights, Runtime& runtime);
// Whether the user has chosen a kernel of such a contract.
bool has_chosen_product(const Runtime& runtime);

}  // namespace quantcheck::quant
