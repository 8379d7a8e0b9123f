#include "quant/convert/module_steps.hpp"

#include "checkpoint/values.hpp"
#include "quant/convert/awq_scales.hpp"
#include "quant/convert/candidates.hpp"
#include "quant/convert/module_file.hpp"
#include "quant/infer/likelihood.hpp"

namespace quantcheck::quant {

using nlohmann::ordered_json;

namespace {

// Of EXL3's signs. They depend on the place in the model alone, and so not on who encodes it, or when.
std::uint64_t seed_of(const ModuleLayout& module, Index item) {
  constexpr int kFieldBits = 16;
  return (module.block << kFieldBits | module.kind) << kFieldBits | item;
}

// The report is about the calls of the finished model.
ModuleWeights unnamed(ModuleWeights weights) {
  for (LayerWeights& layer : weights.layers) layer.name.clear();
  if (weights.router) weights.router->name.clear();
  return weights;
}

}  // namespace

// EXL2 needs a Hessian even for plain rounding, to order the rows.
double ModuleSteps::hessian_weight() const {
  if (options_->is_exl2() || (options_->is_exl3() && !options_->rtn)) return 1;
  return options_->format == "gptq" && !options_->rtn ? 2 : 0;
}

Target ModuleSteps::target_for(const ModuleLayout& module, const MatrixLayout& matrix,
                               const ordered_json& settings) const {
  if (options_->is_exl2())
    return {.setting = module.kind == ModuleLayout::kHead ? head_setting(options_->head_bits)
                                                          : setting_from_json(settings.at(module.key).at(matrix.role))};
  if (options_->is_exl3()) {
    const Index bits = module.kind == ModuleLayout::kHead
                           ? options_->head_bits
                           : json_integer(settings.at(module.key), std::to_string(matrix.input));
    return {.format = &exl3_format(),
            .bits = static_cast<int>(bits),
            .codebook = exl3::parse_codebook(options_->codebook),
            .output_scales = exl3::parse_output_scales(options_->out_scales),
            .seed = seed_of(module, 2 * (&matrix - module.matrices.data()))};
  }
  return {options_->format == "awq" ? &awq_format() : options_->gptq_version(),
          {},
          static_cast<int>(options_->bits),
          options_->group_size,
          options_->sym};
}

std::vector<Factor> ModuleSteps::factor_all(const ModuleLayout& module, std::vector<InputStatistics>& inputs) {
  constexpr Index kMostWeightsWithFeedback = 1'000'000'000;  // Upstream's limit, for the head.
  Factoring how{options_->is_exl2() ? Damping() : kGptqDamping, options_->is_exl2() || options_->act_order,
                options_->rtn || (module.kind == ModuleLayout::kHead && module.weights() > kMostWeightsWithFeedback)};
  how.damping.share = options_->damp;
  how.damping.max_attempts = Damping().max_attempts;
  std::vector<Factor> factors;
  for (InputStatistics& input : inputs) {
    if (!input.was_reached())
      runtime_->options.say(input.layer + ": no calibration token reached it, so it is rounded plainly");
    if (options_->is_exl3()) {
      const std::uint64_t seed = seed_of(module, 2 * std::ssize(factors) + 1);
      factors.push_back(reading(input.layer, [&] {
        return finalise_for_exl3(std::exchange(input.hessian, {}), input.magnitudes.size(), options_->damp, seed);
      }));
      continue;
    }
    // exllamav2 moves the MLP's channels into the last matrix's order, but leaves their bias where it is.
    const bool follows_bias =
        module.kind == ModuleLayout::kMlp && !factors.empty() && model_->has_bias(module.matrices[0]);
    if (options_->is_exl2() && follows_bias) how.act_order = false;
    // GPTQ would take every channel for dead, and store zeros.
    const bool factored = input.hessian.size() != 0 && (input.was_reached() || options_->is_exl2());
    factors.push_back(factored ? fallback_->factor(input.layer, std::exchange(input.hessian, {}), how) : Factor());
  }
  return factors;
}

std::vector<Encoded> ModuleSteps::encode_all(const ModuleLayout& module, const ModuleWeights& weights,
                                             const std::vector<Factor>& factors, const ordered_json& settings) {
  if (factors.empty()) return {};
  std::vector<Unit> units(factors.size());
  for (std::size_t i = 0; i < module.matrices.size(); ++i) {
    const MatrixLayout& matrix = module.matrices[i];
    units[matrix.input].factor = &factors[matrix.input];
    units[matrix.input].matrices.push_back(
        {weights.layers[i].name, &weights.layers[i].weight(), target_for(module, matrix, settings)});
  }
  return dispatcher_->encode(units, *fallback_);
}

// Each token's error is relative to its own stream, as the next norm will see it. Relative to a whole row's, the few
// tokens with huge activations would hide the errors of all others.
double ModuleSteps::accuracy(Module& module, const States& states, const std::vector<Unquantized>& wanted) {
  constexpr double kLeast = 1e-6;
  double sum = 0;
  Index tokens = 0;
  for (Index row = 0; row < states.size(); ++row) {
    const Tensor update = runtime_->engine().download(decoder_.output(module, states.on_device(row)));
    for (Index token = 0; token < update.shape()[0]; ++token, ++tokens) {
      // The streams differ by as much as the updates do.
      const double distance = squared_distance(slice_rows(update, token, 1), slice_rows(wanted[row].update, token, 1));
      if (distance != 0) sum += distance / wanted[row].stream_squares[token];
    }
  }
  return std::max(kLeast, 1 - std::sqrt(sum / static_cast<double>(tokens)));
}

ordered_json ModuleSteps::measure(std::size_t index, States& states) {
  constexpr double kLeastBestAccuracy = 0.1;
  const ModuleLayout& layout = model_->layout.modules[index];
  const ModuleWeights weights = model_->read_module(layout);
  Module module(*runtime_, layout, unnamed(weights));
  std::vector<InputStatistics> inputs = calibrate(*runtime_, decoder_, module, states, hessian_weight());
  const std::vector<Factor> factors = factor_all(layout, inputs);

  States later(*runtime_, 0);
  std::vector<Unquantized> wanted;
  for (Index row = 0; row < states.size(); ++row) {
    const Buffer stream = runtime_->engine().upload(states.on_host(row));
    const Buffer update = decoder_.output(module, stream);
    decoder_.add(stream, update);
    Tensor result = finite_output(runtime_->engine().download(stream), layout, row);
    wanted.push_back({runtime_->engine().download(update), view_of<float>(result).rowwise().squaredNorm()});
    later.append(std::move(result));
  }

  ordered_json records;
  Candidate loaded(layout.matrices.size());
  double best = 0;
  for (const Candidate& candidate : candidates_for(layout)) {
    ordered_json& record = records.emplace_back(ordered_json{{"accuracy", 0}, {"total_bits", 0}});
    Index bits = 0;
    for (std::size_t i = 0; i < candidate.size(); ++i) {
      const MatrixLayout& matrix = layout.matrices[i];
      const LayerWeights& layer = weights.layers[i];
      bits += stored_bits(candidate[i], matrix, model_->has_bias(matrix));
      record[matrix.role] = setting_to_json(candidate[i]);
      if (std::exchange(loaded[i], candidate[i]) == candidate[i]) continue;
      Quantized trial = fallback_->quantize(layer.name, layer.weight(), factors[matrix.input],
                                            {.setting = candidate[i], .packs = false});
      module.linears[i] = Linear(*runtime_, LayerWeights::plain("", std::move(trial.weights), layer.bias));
    }
    record["total_bits"] = bits;
    best = std::max(best, (record["accuracy"] = accuracy(module, states, wanted)).get<double>());
  }
  require(best >= kLeastBestAccuracy, "{}: no setting keeps it usable; the best accuracy is {:.3g}", layout.key, best);
  states.take(std::move(later));
  return records;
}

// The error is that of the packed layer's output, so it also passes through the product kernel.
ordered_json ModuleSteps::describe_layer(const LayerWeights& plain, const LayerWeights& packed, const Tensor& sample) {
  double bytes = 0;
  for (const auto& [leaf, tensor] : packed.tensors) bytes += static_cast<double>(tensor.bytes().size());
  double error = 0;
  if (sample.size() != 0) {
    const Tensor wanted = multiply_sample(*runtime_, plain, sample);
    const double distance = squared_distance(multiply_sample(*runtime_, packed, sample), wanted);
    error = distance == 0 ? 0 : std::sqrt(distance / sum_of_squares(wanted));
  }
  if (!std::isfinite(error)) throw DataError(DataFault::kNotFinite, packed.name + ": its output is not finite");
  return {{"name", packed.name},
          {"weights", plain.k * plain.n},
          {"bits", kByteBits * bytes / static_cast<double>(plain.k * plain.n)},
          {"error", error}};
}

ordered_json ModuleSteps::quantize(std::size_t index, const ModuleLayout& output, const ordered_json& settings,
                                   const std::filesystem::path& path, Streams& streams) {
  const ModuleLayout& layout = model_->layout.modules[index];
  const bool is_head = layout.kind == ModuleLayout::kHead;
  ModuleWeights weights = model_->read_module(layout);
  ordered_json report{{"layers", ordered_json::array()}};
  const auto pass_through = [&](Module& module, States& states, const char* key) {
    if (is_head) report[key] = perplexity_of(*runtime_, decoder_, module, states, streams.scored_tokens);
    if (!is_head) states.advance(decoder_, module);
  };
  std::vector<InputStatistics> inputs;
  {
    Module module(*runtime_, layout, unnamed(weights));
    if (!is_head || options_->quantizes_head())
      inputs = calibrate(*runtime_, decoder_, module, streams.quantized, hessian_weight());
    pass_through(module, streams.original, "perplexity_before");
  }
  if (options_->format == "awq" && !options_->rtn && !is_head)
    scale_for_awq(*runtime_, *fallback_, layout, target_for(layout, layout.matrices[0], settings), weights, inputs);
  const std::vector<Factor> factors = factor_all(layout, inputs);
  std::vector<Quantized> quantized;
  std::vector<std::string> places;
  for (Encoded& encoded : encode_all(layout, weights, factors, settings)) {
    quantized.push_back(std::move(encoded.result));
    places.push_back(encoded.place);
  }
  write_module(path, output, weights, quantized);
  std::vector<LayerWeights> packed = read_back(path, output, quantized);
  quantized.clear();
  for (std::size_t i = 0; i < packed.size(); ++i) {
    const int input = layout.matrices[i].input;
    report["layers"]
        .emplace_back(describe_layer(weights.layers[i], packed[i], inputs[input].sample))
        .update({{"damping_retries", factors[input].retries}, {"encoded_on", places[i]}});
    weights.layers[i] = std::move(packed[i]);
  }
  Module module(*runtime_, output, weights);
  pass_through(module, streams.quantized, "perplexity_after");
  return report;
}

}  // namespace quantcheck::quant
