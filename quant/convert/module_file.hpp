// One finished module on the disk, under the names that the finished model has.
#pragma once

#include "quant/convert/quantizers.hpp"
#include "quant/model/weights.hpp"

namespace quantcheck::quant {

// Writes the module's norm, router and biases, and the layers that `quantized` has, which is none or all.
void write_module(const std::filesystem::path& path, const ModuleLayout& module, const ModuleWeights& weights,
                  const std::vector<Quantized>& quantized);

// Reads the layers back, and has the references decode them. Throws a KernelFault unless that gives the quantizer's
// weights exactly.
std::vector<LayerWeights> read_back(const std::filesystem::path& path, const ModuleLayout& module,
                                    const std::vector<Quantized>& quantized);

}  // namespace quantcheck::quant
