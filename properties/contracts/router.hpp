// moe.route: from a router's logits to each token's experts and their weights.
#pragma once

#include "properties/contract.hpp"

namespace quantcheck {

Contract router_contract();

}  // namespace quantcheck
