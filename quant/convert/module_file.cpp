#include "quant/convert/module_file.hpp"

#include "checkpoint/values.hpp"

namespace quantcheck::quant {
namespace {

void require_decodes_to(const LayerWeights& layer, const StoredLayer& stored, const Tensor& wanted) {
  try {
    const Tensor decoded = decode_weights(stored, layer.tensors, layer.k, layer.n);
    if (squared_distance(decoded, wanted) == 0) return;
    for (Index i = 0; i < wanted.size(); ++i) {
      if (decoded.at(i) != wanted.at(i))
        reject("weight {} decodes to {}, and was quantized to {}", wanted.spec().position(i), decoded.at(i),
               wanted.at(i));
    }
  } catch (const InputError& error) {
    throw KernelFault(fmt::format("that quantized or packed {}", layer.name), {FindingKind::kReadBack, error.what()});
  }
}

}  // namespace

void write_module(const std::filesystem::path& path, const ModuleLayout& module, const ModuleWeights& weights,
                  const std::vector<Quantized>& quantized) {
  TensorMap tensors{{module.norm + ".weight", as_halves(weights.norm_weight)}};
  if (weights.norm_bias.size() != 0) tensors[module.norm + ".bias"] = as_halves(weights.norm_bias);
  for (std::size_t i = 0; i < module.head_norms.size(); ++i)
    tensors[module.head_norms[i] + ".weight"] = as_halves(weights.head_norms[i]);
  if (module.router && weights.router)
    tensors[module.router->stored + ".weight"] = transposed_halves(weights.router->weight());
  // The parts of a fused layer lie side by side, and share their g_idx.
  const auto append = [&](const std::string& name, const Tensor& part) {
    tensors[name] = tensors.contains(name) ? join_columns({&tensors[name], &part}) : part;
  };
  for (std::size_t i = 0; i < quantized.size(); ++i) {
    const MatrixLayout& matrix = module.matrices[i];
    if (const Tensor& bias = weights.layers[i].bias; bias.size() != 0) {
      append(matrix.stored + ".bias", as_halves(bias));
      if (quantized[i].layer.is(exl3_format()))
        append(matrix.stored + ".bias", Tensor({DType::kF16, {quantized[i].layer.n - matrix.n}}));
    }
    for (const auto& [leaf, tensor] : quantized[i].tensors) {
      if (matrix.first_column == 0 || tensor.shape().size() == 2)
        append(fmt::format("{}.{}", matrix.stored, leaf), tensor);
    }
  }
  write_file_atomically(path, serialize_safetensors(tensors, {}));
}

std::vector<LayerWeights> read_back(const std::filesystem::path& path, const ModuleLayout& module,
                                    const std::vector<Quantized>& quantized) {
  const ModelFiles files(path);
  std::vector<LayerWeights> layers;
  for (std::size_t i = 0; i < quantized.size(); ++i) {
    const MatrixLayout& matrix = module.matrices[i];
    StoredLayer whole = quantized[i].layer;
    whole.name = matrix.stored;
    if (matrix.is_fused()) whole.n = matrix.stored_n;
    require_decodes_to(layers.emplace_back(read_packed(files, whole, matrix)), quantized[i].layer,
                       quantized[i].weights);
  }
  return layers;
}

}  // namespace quantcheck::quant
