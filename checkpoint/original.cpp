#include "checkpoint/original.hpp"

#include <regex>

#include "checkpoint/module_names.hpp"

namespace quantcheck {
namespace {

// exllama's formats rename GPT-2's layers, and keep Q, K and V apart.
std::string gpt2_name(std::string module) {
  for (const auto& [own, original] : {std::pair(R"(^model\.layers\.)", "h."),
                                      {R"(self_attn\.[qkv]_proj$)", "attn.c_attn"},
                                      {R"(self_attn\.o_proj$)", "attn.c_proj"}})
    module = std::regex_replace(module, std::regex(own), original);
  return child_of(module, "weight");
}

// Some models are saved without their outermost module, and a tied head is the embedding.
std::optional<std::string> original_name(const ModelFiles& original, const std::string& module) {
  const std::string name = child_of(module, "weight");
  for (const std::string& candidate : {name, name.substr(name.find('.') + 1), "model." + name, "transformer." + name,
                                       gpt2_name(module), "transformer." + gpt2_name(module)}) {
    if (original.has(candidate) && candidate != "weight") return candidate;
  }
  for (const auto& [other, place] : original.tensors()) {
    if (is_lm_head(module) && leaf_is(parent_of(other), {"embed_tokens", "wte"})) return other;
  }
  return std::nullopt;
}

double squared_norm(const auto& matrix) { return matrix.template cast<double>().squaredNorm(); }

double relative_error(const Floats& found, const Floats& original) {
  const double error = squared_norm(found.topLeftCorner(original.rows(), original.cols()) - original);
  return error == 0 ? 0 : std::sqrt(error / squared_norm(original));
}

// AWQ scales each input channel, and undoes that in the outputs of the layer before. Both factors are positive.
Floats rescaled_to_fit(Floats original, const Floats& found) {
  constexpr int kRounds = 4;
  const auto factors = [](const auto& products, const auto& squares) {
    return (products > 0 && squares > 0).select(products / squares, 1).eval();
  };
  for (int round = 0; round < kRounds; ++round) {
    original.array().colwise() *= factors((original.array() * found.array()).rowwise().sum().eval(),
                                          original.array().square().rowwise().sum().eval());
    original.array().rowwise() *= factors((original.array() * found.array()).colwise().sum().eval(),
                                          original.array().square().colwise().sum().eval());
  }
  return original;
}

LayerError measure_error(const StoredLayer& layer, const TensorMap& tensors, const Floats& original) {
  if (!is_gptq(layer.layout)) {
    const Floats found = dequantize(layer, tensors);
    return {relative_error(found, is_awq(layer.layout) ? rescaled_to_fit(original, found) : original)};
  }
  AffineLayer values = decode(layer, tensors);
  const Codes own_zeros = values.zeros;
  LayerError result{relative_error(dequantize(values), original)};
  result.by_reader.emplace_back(layer.reader, result.error);
  const Words qzeros = to_matrix<std::uint32_t>(tensors.at("qzeros"));
  using enum ZeroReader;
  for (const ZeroReader reader : {kV2, kPlain, kWrap, kCarry, kLegacy3Bit}) {
    if (reader == layer.reader || !is_defined_at(reader, layer.bits)) continue;
    values.zeros = read_zero_points(qzeros, layer.bits, reader);
    result.by_reader.emplace_back(
        reader, values.zeros == own_zeros ? result.error : relative_error(dequantize(values), original));
  }
  std::ranges::stable_sort(result.by_reader, {},
                           [](const auto& entry) { return std::isnan(entry.second) ? HUGE_VAL : entry.second; });
  return result;
}

void judge_error(Checkpoint& checkpoint, const StoredLayer& layer, const LayerError& measured) {
  // A zero point that is one off adds a whole step to errors of a third of one.
  constexpr double kClearlyBetter = 0.8;
  const double least = measured.by_reader.empty() ? measured.error : measured.by_reader[0].second;
  if (!(least < 1)) {
    checkpoint.add(Remark::kDamaged, "unlike_original", layer.name,
                   fmt::format("its error is {:.3g}, and weights of 0 would have 1", measured.error));
  } else if (least < kClearlyBetter * measured.error) {
    const ZeroReader best = measured.by_reader[0].first;
    const bool is_mislabelled = (best == ZeroReader::kV2) != (layer.reader == ZeroReader::kV2);
    checkpoint.add(is_mislabelled ? Remark::kMislabelled : Remark::kWarning, "zero_convention",
                   child_of(layer.name, "qzeros"),
                   fmt::format("it is labelled {}, with an error of {:.3g}, but read as {} (--zeros {}) that is {:.3g}",
                               layer.reader == ZeroReader::kV2 ? "v2" : "v1", measured.error,
                               best == ZeroReader::kV2 ? "v2" : "v1", name_of(best), least));
  }
}

}  // namespace

std::map<std::string, LayerError> compare_with_original(Checkpoint& checkpoint, const std::filesystem::path& original,
                                                        const Progress& on_progress) {
  const ModelFiles files(original);
  require(!files.files().empty(), "{} holds no .safetensors file", original.string());
  std::map<std::string, LayerError> errors;
  for (const auto& [name, layer] : checkpoint.layers) {
    on_progress(name, errors.size(), checkpoint.layers.size());
    if (!checkpoint.is_sound(layer)) continue;
    const std::optional<std::string> found = original_name(files, name);
    if (!found) {
      checkpoint.add(Remark::kUnchecked, "no_original", name,
                     fmt::format("{} has no weight of that name", original.string()));
      continue;
    }
    TensorSpec spec = files.spec(*found);
    const bool is_matrix = spec.shape.size() == 2;
    const bool is_third = is_matrix && is_fused_qkv(parent_of(*found)) && !is_fused_qkv(name);
    if (is_third) spec.shape[1] /= 3;
    const bool is_transposed = !has_input_rows(*found) || !is_matrix || !layer.holds(spec.shape[0], spec.shape[1]);
    if (!is_floating(spec.dtype) || !is_matrix || (is_transposed && !layer.holds(spec.shape[1], spec.shape[0]))) {
      checkpoint.add(
          Remark::kDamaged, "unlike_original", name,
          fmt::format("it has K = {} and N = {}, and the original is {}", layer.k, layer.n, spec.describe()));
      continue;
    }
    Floats weights = to_matrix<float>(files.read(*found));
    reading(original.string(), [&] { require_finite(weights, *found); });
    if (is_third)
      weights =
          weights.middleCols(std::string_view("qkv").find(leaf_of(name)[0]) * spec.shape[1], spec.shape[1]).eval();
    if (is_transposed) weights.transposeInPlace();
    judge_error(checkpoint, layer, errors[name] = measure_error(layer, read_layer(checkpoint.files, layer), weights));
  }
  return errors;
}

}  // namespace quantcheck
