// Layers of a declared format: how they are drawn, and the plain tensors that a kernel gets.
#pragma once

#include "properties/contract.hpp"
#include "properties/products/probes.hpp"
#include "properties/scaled/windows.hpp"

namespace quantcheck::scaled {

std::vector<TensorRole> layer_tensors(const Format& format);
TensorMap store_layer(const Format& format, const ScaledMatrix& layer);
// Throws an InputError unless the problem has a layer of this format, which must outlive the result.
ScaledMatrix read_layer(const Format& format, const Problem& problem);

// With every code, and scales from the whole range of their type.
ScaledMatrix draw_any_layer(const Format& format, Data& data);
// For a product whose x is the probe's, times 2^window.x_exponent.
ScaledMatrix draw_probed_layer(const Format& format, Data& data, const Probe& probe, const Window& window,
                               const Arithmetic& arithmetic);

}  // namespace quantcheck::scaled
