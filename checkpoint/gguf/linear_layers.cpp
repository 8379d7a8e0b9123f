#include "checkpoint/gguf/linear_layers.hpp"

#include <algorithm>

#include "checkpoint/module_names.hpp"
#include "checkpoint/values.hpp"

namespace quantcheck::gguf {
namespace {

bool is_linear(const TensorInfo& tensor) {
  const std::string& name = tensor.name.text;
  const bool is_matrix = (tensor.shape.size() == 2 || tensor.shape.size() == 3) && tensor.elements() > 0;
  const bool is_weight = tensor.type.is_quantized() || (tensor.type.decodes_to_f32() && name.ends_with("weight"));
  return is_matrix && is_weight && name != "output.weight" && !has_any(name, {"embd", "embed"});
}

}  // namespace

std::string LinearLayer::name(Index expert) const {
  return tensor->shape.size() == 2 ? tensor->name.text : fmt::format("{}[{}]", tensor->name.text, expert);
}

Floats LinearLayer::weights(Index expert) const {
  const Index count = k() * n();
  const Tensor values = file->read_floats(*tensor, expert * count, count).reshaped({n(), k()});
  return view_of<float>(values).transpose();
}

Tensor LinearLayer::blocks(Index expert) const {
  const Index count = k() * n();
  const Tensor stored = file->read_stored(*tensor, expert * count, count);
  return stored.reshaped({n(), stored.size() / n()});
}

std::vector<LinearLayer> linear_layers(const Model& model) {
  std::vector<LinearLayer> layers;
  for (const File& file : model.files) {
    for (const TensorInfo& tensor : file.tensors) {
      if (is_linear(tensor)) layers.push_back({&file, &tensor});
    }
  }
  require(!layers.empty(), "{} holds no linear layer: no matrix of weights other than an embedding or the head",
          model.path.string());
  const auto is_plain = [](const LinearLayer& layer) { return !layer.tensor->type.is_quantized(); };
  if (!std::ranges::all_of(layers, is_plain)) std::erase_if(layers, is_plain);
  return layers;
}

}  // namespace quantcheck::gguf
