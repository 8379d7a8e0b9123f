// GGUF's block types as layouts of qc_quantize and qc_dequantize. A layer is one tensor: "weight", U8 [n, row_bytes].
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "reference/formats/gguf/blocks.hpp"

namespace quantcheck::api {

// Null unless it names one, as "q4_k", "Q4_K" and "gguf_q4_k" do. "mxfp4" and "nvfp4" alone are the checkpoints'
// layouts. Throws Unsupported for a type that we lack.
const gguf::BlockType* gguf_layout(std::string_view layout);

// Both refuse an option that contradicts the type. Weights are [k, n].
TensorMap quantize_gguf(const gguf::BlockType& type, const nlohmann::ordered_json& given, const Floats& weights);
TensorMap dequantize_gguf(const gguf::BlockType& type, const nlohmann::ordered_json& given, const TensorMap& layer);

}  // namespace quantcheck::api
