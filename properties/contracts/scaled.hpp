// The product and the dequantizer of a format that the kernel declares (docs/own-formats.md).
#pragma once

#include "properties/contract.hpp"

namespace quantcheck::scaled {

std::vector<Contract> contracts();

}  // namespace quantcheck::scaled
