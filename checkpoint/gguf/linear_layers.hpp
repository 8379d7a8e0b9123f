// The matrices of a GGUF model that products multiply by.
#pragma once

#include "checkpoint/gguf/model.hpp"

namespace quantcheck::gguf {

// A tensor of [N, K], or of [experts, N, K].
struct LinearLayer {
  const File* file;
  const TensorInfo* tensor;

  [[nodiscard]] Index k() const { return tensor->row_length(); }
  [[nodiscard]] Index n() const { return tensor->shape[tensor->shape.size() - 2]; }
  [[nodiscard]] Index experts() const { return tensor->elements() / (k() * n()); }
  [[nodiscard]] std::string name(Index expert) const;
  [[nodiscard]] Floats weights(Index expert) const;  // [K, N]
  [[nodiscard]] Tensor blocks(Index expert) const;   // U8 [N, bytes], if it is quantized.
};

// Without the embeddings and the head. A quantized model's plain layers are left out too. Throws an InputError if none
// remains.
std::vector<LinearLayer> linear_layers(const Model& model);

}  // namespace quantcheck::gguf
