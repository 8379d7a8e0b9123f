#include "quant/convert/module_file.hpp"

#include "quant/values.hpp"

namespace quantcheck::quant {
namespace {

// In slices, since the references take several words for each weight.
void require_decodes_to(const LayerWeights& layer, const StoredLayer& stored, const Tensor& wanted) {
  constexpr Index kSliceColumns = 256;
  const auto fail = [&](const std::string& what) {
    throw KernelFault(fmt::format("that quantized or packed {}", layer.name), {"read_back", what});
  };
  for (Index first = 0; first < layer.n; first += kSliceColumns) {
    StoredLayer slice = stored;
    slice.n = std::min(kSliceColumns, stored.n - first);
    Floats found;
    try {
      found = dequantize(slice, slice_packed(stored, layer.tensors, first, slice.n));
    } catch (const InputError& error) {
      fail(error.what());
    }
    const Tensor part = as_floats(slice_columns(wanted, first, std::min(slice.n, layer.n - first)));
    const auto expected = view_of<float>(part);
    if (found.rows() != expected.rows()) fail(fmt::format("it has {} rows", found.rows()));
    for (Index k = 0; k < expected.rows(); ++k) {
      for (Index n = 0; n < expected.cols(); ++n) {
        if (found(k, n) != expected(k, n))
          fail(fmt::format("weight [{}, {}] decodes to {}, and was quantized to {}", k, first + n, found(k, n),
                           expected(k, n)));
      }
    }
  }
}

}  // namespace

void write_module(const std::filesystem::path& path, const ModuleLayout& module, const ModuleWeights& weights,
                  const std::vector<Quantized>& quantized) {
  TensorMap tensors{{module.norm + ".weight", as_halves(weights.norm_weight)}};
  if (weights.norm_bias.size() != 0) tensors[module.norm + ".bias"] = as_halves(weights.norm_bias);
  // The parts of a fused layer lie side by side, and share their g_idx.
  const auto append = [&](const std::string& name, const Tensor& part) {
    tensors[name] = tensors.contains(name) ? join_columns({&tensors[name], &part}) : part;
  };
  for (std::size_t i = 0; i < quantized.size(); ++i) {
    const MatrixLayout& matrix = module.matrices[i];
    if (weights.layers[i].bias.size() != 0) append(matrix.stored + ".bias", as_halves(weights.layers[i].bias));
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
