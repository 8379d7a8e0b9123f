// A model's weights on the host, read one module at a time.
#pragma once

#include "checkpoint/checkpoint.hpp"
#include "quant/model/layout.hpp"
#include "reference/algorithm/min_max.hpp"

namespace quantcheck::quant {

// How the checkpoint says that a layer's input is quantized.
struct InputCodes {
  CodeScheme scheme;
  GivenScales given;
};

struct LayerWeights {
  std::string name;
  Index k = 0;
  Index n = 0;
  std::optional<StoredLayer> packed;
  TensorMap tensors;  // The packed layer's; or "weight", fp16 [k, n].
  Tensor bias;        // fp32; empty if there is none.
  std::optional<InputCodes> input_codes;

  static LayerWeights plain(std::string name, Tensor weight, Tensor bias = {});
  [[nodiscard]] const Tensor& weight() const { return tensors.at("weight"); }
};

struct ModuleWeights {
  Tensor norm_weight;  // fp32, as is the bias.
  Tensor norm_bias;
  std::vector<LayerWeights> layers;
  std::optional<LayerWeights> router;
  std::vector<Tensor> head_norms;
};

LayerWeights read_packed(const ModelFiles& files, const StoredLayer& layer, const MatrixLayout& matrix);

class Model {
 public:
  // Reads the headers, and checks that every tensor is there in its shape. Throws an InputError that names what is not,
  // and Unsupported for another architecture.
  explicit Model(const std::filesystem::path& folder);

  [[nodiscard]] ModuleWeights read_module(const ModuleLayout& module) const;
  // As it is stored. A layer in a RowFormat is dequantized, to [N, K].
  [[nodiscard]] Tensor read_weight(const std::string& module) const;
  [[nodiscard]] bool has_bias(const MatrixLayout& matrix) const {
    return matrix.may_have_bias && checkpoint.files.has(matrix.stored + ".bias");
  }
  [[nodiscard]] bool has_own_head() const { return has_own_head_; }
  // Where it goes by the tensors against their labels, or by the config against the tensors.
  [[nodiscard]] std::vector<std::string> warnings() const;
  // What becomes of quantized activations, in sentences. Empty if the checkpoint has none.
  [[nodiscard]] std::vector<std::string> notes_on_activations() const;

  Architecture architecture;
  Checkpoint checkpoint;
  ModelLayout layout;

 private:
  void require_tensor(const std::string& name, const Shape& shape) const;
  void require_matrix(const MatrixLayout& matrix) const;
  [[nodiscard]] Tensor read_vector(const std::string& name) const;
  [[nodiscard]] LayerWeights read_layer(const MatrixLayout& matrix) const;
  [[nodiscard]] bool stores_another_head() const;
  // Null unless the module is in a RowFormat. Those run as plain weights.
  [[nodiscard]] const StoredLayer* expanded_layer(const std::string& module) const;

  bool has_own_head_ = true;
};

// Turns tokens into the first residual stream.
class Embedding {
 public:
  explicit Embedding(const Model& model);

  [[nodiscard]] Tensor embed(std::span<const int> tokens, Index past = 0) const;

 private:
  Tensor tokens_;
  Tensor positions_;
};

}  // namespace quantcheck::quant
