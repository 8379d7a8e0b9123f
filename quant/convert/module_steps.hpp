// What a conversion does to one module.
#pragma once

#include "quant/convert/calibration.hpp"
#include "quant/convert/fallback.hpp"
#include "quant/convert/options.hpp"
#include "quant/remote/dispatcher.hpp"

namespace quantcheck::quant {

class ModuleSteps {
 public:
  ModuleSteps(Runtime& runtime, const Model& model, const ConvertOptions& options, Fallback& fallback,
              Dispatcher& dispatcher)
      : runtime_(&runtime),
        model_(&model),
        options_(&options),
        fallback_(&fallback),
        dispatcher_(&dispatcher),
        decoder_(runtime, model.architecture) {}

  // Returns measurement.json's records for it, and takes the states through the unquantized module.
  nlohmann::ordered_json measure(std::size_t index, States& states);

  // The calibration rows in the quantized model, and the first few of them in the unquantized one.
  struct Streams {
    States quantized;
    States original;
    TokenRows scored_tokens;
  };

  // Writes the module to `path` under the names of `output`, and takes both streams through it. `settings` is the
  // strategy's. Returns {"layers": [...]}, and for the head also the perplexities.
  nlohmann::ordered_json quantize(std::size_t index, const ModuleLayout& output, const nlohmann::ordered_json& settings,
                                  const std::filesystem::path& path, Streams& streams);

 private:
  [[nodiscard]] double hessian_weight() const;
  [[nodiscard]] Target target_for(const ModuleLayout& module, const MatrixLayout& matrix,
                                  const nlohmann::ordered_json& settings) const;
  std::vector<Factor> factor_all(const ModuleLayout& module, std::vector<InputStatistics>& inputs);
  // In the order of the matrices.
  std::vector<Encoded> encode_all(const ModuleLayout& module, const ModuleWeights& weights,
                                  const std::vector<Factor>& factors, const nlohmann::ordered_json& settings);
  // What the unquantized module makes of one row.
  struct Unquantized {
    Tensor update;
    Eigen::VectorXf stream_squares;  // For each token, the squared norm of its stream after the update.
  };
  double accuracy(Module& module, const States& states, const std::vector<Unquantized>& wanted);
  nlohmann::ordered_json describe_layer(const LayerWeights& plain, const LayerWeights& packed, const Tensor& sample);

  Runtime* runtime_;
  const Model* model_;
  const ConvertOptions* options_;
  Fallback* fallback_;
  Dispatcher* dispatcher_;
  Decoder decoder_;
};

}  // namespace quantcheck::quant
