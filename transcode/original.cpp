#include "transcode/original.hpp"

#include "checkpoint/module_names.hpp"
#include "checkpoint/values.hpp"
#include "reference/formats/row_format.hpp"
#include "transcode/awq_factors.hpp"
#include "transcode/layer_progress.hpp"

namespace quantcheck {
namespace {

// The layer's own reader comes first.
std::vector<ZeroReader> readers_to_try(const StoredLayer& layer) {
  using enum ZeroReader;
  std::vector<ZeroReader> readers{layer.reader};
  for (const ZeroReader reader : {kV2, kPlain, kWrap, kCarry, kLegacy3Bit}) {
    if (reader != layer.reader && is_defined_at(reader, layer.bits)) readers.push_back(reader);
  }
  return readers;
}

LayerError measure_gptq(const PackedLayer& layer, const OriginalWeights& original) {
  const std::vector<ZeroReader> readers = readers_to_try(layer.form);
  std::vector<WeightSums> sums(readers.size(), WeightSums(original.n));
  for_each_strip(layer.form.n, [&](Index first, Index count) {
    const Tensor wanted = original.rows(first, count);
    Strip strip = layer.unpack(first, count);
    std::vector<Floats> tried;
    for (std::size_t i = 0; i < readers.size(); ++i) {
      strip.zeros = layer.zeros_by(readers[i], first, count);
      // Most readers agree on most strips.
      const std::size_t same = std::ranges::find(tried, strip.zeros) - tried.begin();
      tried.push_back(strip.zeros);
      if (same == i) {
        add_output_sums(strip.dequantized(), wanted, {}, first, sums[i]);
        continue;
      }
      for (const auto part : {&WeightSums::errors, &WeightSums::products, &WeightSums::squares})
        (sums[i].*part).segment(first, count) = (sums[same].*part).segment(first, count);
    }
  });

  LayerError result{sums[0].error(), sums[0].gain()};
  for (std::size_t i = 0; i < readers.size(); ++i) result.by_reader.emplace_back(readers[i], sums[i].error());
  std::ranges::stable_sort(result.by_reader, {},
                           [](const auto& entry) { return std::isnan(entry.second) ? HUGE_VAL : entry.second; });
  return result;
}

// Says what is wrong, if the weights cannot have come from the original.
std::string unlikeness(const LayerError& measured) {
  // Rounding and clipping shrink weights a little, but then that is a small part of their error.
  constexpr double kMostDrift = 0.1;
  constexpr double kShareOfError = 0.85;
  const double drift = std::abs(measured.gain - 1);
  if (measured.gain > 0 && drift > kMostDrift && drift > kShareOfError * measured.error)
    return fmt::format("its error is {:.3g}: its weights are {:.3g} times the original's", measured.error,
                       measured.gain);
  const double least = measured.by_reader.empty() ? measured.error : measured.by_reader[0].second;
  return least < 1 ? "" : fmt::format("its error is {:.3g}, and weights of 0 would have 1", measured.error);
}

void judge_readers(Checkpoint& checkpoint, const StoredLayer& layer, const LayerError& measured) {
  // A zero point that is one off adds a whole step to errors of a third of one.
  constexpr double kClearlyBetter = 0.8;
  if (measured.by_reader.empty()) return;
  const auto [best, least] = measured.by_reader[0];
  if (least >= kClearlyBetter * measured.error) return;
  const bool is_mislabelled = (best == ZeroReader::kV2) != (layer.reader == ZeroReader::kV2);
  checkpoint.add(is_mislabelled ? Remark::kMislabelled : Remark::kWarning, "zero_convention",
                 child_of(layer.name, "qzeros"),
                 fmt::format("it is labelled {}, with an error of {:.3g}, but read as {} (--zeros {}) that is {:.3g}",
                             layer.reader == ZeroReader::kV2 ? "v2" : "v1", measured.error,
                             best == ZeroReader::kV2 ? "v2" : "v1", name_of(best), least));
}

LayerError compare_awq(Checkpoint& checkpoint, const PackedLayer& layer, const OriginalWeights& original,
                       AwqFactors& awq) {
  const std::string& name = layer.form.name;
  const AwqComparison found = awq.compare(layer, original);
  LayerError measured{found.error, found.gain};
  const std::string wrong = unlikeness(measured);
  if (!wrong.empty() && !found.suspect.empty()) {
    checkpoint.add(Remark::kDamaged, "unlike_original", found.suspect,
                   fmt::format("its outputs are scaled by factors that {} does not undo: with them, {}", name, wrong));
  } else if (!wrong.empty()) {
    checkpoint.add(Remark::kDamaged, "unlike_original", name, wrong);
  } else if (found.is_fitted) {
    checkpoint.add(Remark::kWarning, "fitted_factors", name,
                   "nothing here is known to undo AWQ's factors, so they were fitted");
  }
  return measured;
}

// A format that AWQ and SmoothQuant share with other methods does not say whether they were at work. The norms do.
bool has_rescaled_norms(const ModelFiles& files, const ModelFiles& original) {
  // Well above what a change of type does.
  constexpr double kLeastSquaredChange = 1e-4;
  const auto is_vector = [](const TensorSpec& spec) {
    return spec.shape.size() == 1 &&
           (spec.dtype == DType::kF16 || spec.dtype == DType::kBF16 || spec.dtype == DType::kF32);
  };
  return std::ranges::any_of(files.tensors(), [&](const auto& entry) {
    const auto& [name, place] = entry;
    if (leaf_of(name) != "weight" || !is_vector(place.entry->spec) || place.file->missing_bytes(*place.entry) != 0)
      return false;
    const std::optional<std::string> other = original_name(original, parent_of(name));
    if (!other || !is_vector(original.spec(*other)) || original.spec(*other).shape != place.entry->spec.shape)
      return false;
    const Tensor before = original.read(*other);
    return squared_distance(files.read(name), before) > kLeastSquaredChange * sum_of_squares(before);
  });
}

LayerError compare_layer(Checkpoint& checkpoint, const PackedLayer& layer, const OriginalWeights& original,
                         AwqFactors& awq, bool is_rescaled) {
  if (is_awq(layer.form.format) || (is_rescaled && row_format_of(layer.form) != nullptr))
    return compare_awq(checkpoint, layer, original, awq);
  LayerError measured;
  if (is_gptq(layer.form.format)) {
    measured = measure_gptq(layer, original);
  } else {
    const WeightSums sums = sum_outputs(layer, original, {}, layer.form.n);
    measured = {sums.error(), sums.gain()};
  }
  if (const std::string wrong = unlikeness(measured); !wrong.empty()) {
    checkpoint.add(Remark::kDamaged, "unlike_original", layer.form.name, wrong);
  } else {
    judge_readers(checkpoint, layer.form, measured);
  }
  return measured;
}

std::optional<OriginalWeights> find_original(Checkpoint& checkpoint, const ModelFiles& files,
                                             const StoredLayer& layer) {
  const std::optional<std::string> name = original_name(files, layer.name);
  if (!name) {
    checkpoint.add(Remark::kUnchecked, "no_original", layer.name, "the original has no weight of that name");
    return std::nullopt;
  }
  try {
    return OriginalWeights(files, *name, layer);
  } catch (const InputError& error) {
    checkpoint.add(Remark::kDamaged, "unlike_original", layer.name, error.what());
    return std::nullopt;
  }
}

}  // namespace

std::map<std::string, LayerError> compare_with_original(Checkpoint& checkpoint, const std::filesystem::path& original,
                                                        const Progress& on_progress) {
  const ModelFiles files(original);
  require(!files.files().empty(), "{} holds no .safetensors file", original.string());
  std::vector<std::string> names;
  for (const auto& [name, layer] : checkpoint.layers) {
    if (checkpoint.is_sound(layer)) names.push_back(name);
  }
  std::ranges::stable_partition(names, may_feed_a_layer);

  std::map<std::string, LayerError> errors;
  AwqFactors awq(checkpoint, files);
  const bool is_rescaled = has_rescaled_norms(checkpoint.files, files);
  LayerProgress progress(checkpoint, on_progress);
  for (const std::string& name : names) {
    progress.begin("comparing", name);
    const std::optional<OriginalWeights> weights = find_original(checkpoint, files, checkpoint.layers.at(name));
    if (!weights) continue;
    const PackedLayer layer(checkpoint, name);
    errors[name] = reading(fmt::format("{}: {}", original.string(), weights->name),
                           [&] { return compare_layer(checkpoint, layer, *weights, awq, is_rescaled); });
  }
  return errors;
}

}  // namespace quantcheck
