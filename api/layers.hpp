// One layer's tensors, as a checkpoint holds them, from the references' forms of it.
#pragma once

#include "api/exchange.hpp"
#include "checkpoint/stored_layer.hpp"

namespace quantcheck::api {

// In the options' layout, and for their zero_reader. Throws an InputError unless it reads back as the same layer.
TensorMap store_affine(const AffineLayer& values, Index group_size, const nlohmann::ordered_json& options,
                       DType scale_type = DType::kF16);
TensorMap store_exl2(const exl2::Layer& layer);
TensorMap store_exl3(const Codes& states, int bits, exl3::Codebook codebook, const Floats& input_scales,
                     const Floats& output_scales);

// Throws unless it has two axes, and neither is empty.
const Tensor& matrix_named(const TensorMap& tensors, std::string_view name);
exl3::Codebook codebook_option(const nlohmann::ordered_json& options);

}  // namespace quantcheck::api
