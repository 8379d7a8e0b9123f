// A GGUF model's tensors as plain ones, in one safetensors file.
#pragma once

#include "checkpoint/gguf/model.hpp"

namespace quantcheck::gguf {

// Each under its own name, slowest axis first. Values are computed in fp32, and then rounded to `dtype`: F16, BF16 or
// F32. Integers and F64 stay as they are. Throws an InputError if a value does not fit, and then leaves nothing behind.
void write_dequantized(const Model& source, DType dtype, const std::filesystem::path& output, const Metadata& metadata,
                       const Progress& on_progress);

}  // namespace quantcheck::gguf
