#include "quant/remote/unit.hpp"

#include "checkpoint/values.hpp"
#include "quant/convert/candidates.hpp"
#include "reference/random.hpp"

namespace quantcheck::quant {
namespace {

using nlohmann::ordered_json;

constexpr const char* kUnitKey = "quantcheck";

ordered_json target_to_json(const Target& target) {
  return {{"layout", target.format->name},
          {"setting", setting_to_json(target.setting)},
          {"bits", target.bits},
          {"group_size", target.group_size},
          {"symmetric", target.symmetric},
          {"codebook", name_of(target.codebook)},
          {"output_scales", target.output_scales},
          {"seed", target.seed}};
}

Target target_from_json(const ordered_json& object) {
  Target target{.bits = object.at("bits"),
                .group_size = object.at("group_size"),
                .symmetric = object.at("symmetric"),
                .codebook = exl3::parse_codebook(json_text(object, "codebook")),
                .output_scales = object.at("output_scales"),
                .seed = object.at("seed")};
  target.format = &format_named(json_text(object, "layout"));
  if (target.format == &exl2_format()) target.setting = setting_from_json(object.at("setting"));
  return target;
}

Tensor tensor_of(const Floats& matrix) {
  Tensor tensor({DType::kF32, {matrix.rows(), matrix.cols()}});
  if (matrix.size() != 0) view_of<float>(tensor) = matrix;
  return tensor;
}

void write_tensors(const std::filesystem::path& path, const std::map<std::string, const Tensor*>& tensors,
                   const ordered_json& description) {
  TensorSpecs specs;
  for (const auto& [name, tensor] : tensors) {
    if (tensor->size() != 0) specs[name] = tensor->spec();
  }
  SafetensorsWriter writer(path, specs, {{kUnitKey, description.dump()}});
  for (const auto& [name, spec] : specs) writer.write(name, *tensors.at(name));
  writer.commit();
}

Tensor read_exactly(const SafetensorsFile& file, const std::string& name, const TensorSpec& spec) {
  require(file.entries().contains(name), "the tensor '{}' is missing", name);
  require(file.entries().at(name).spec == spec, "the tensor '{}' is {}, and must be {}", name,
          file.entries().at(name).spec.describe(), spec.describe());
  return file.read(name);
}

// Kernels trust their shapes and their row orders.
Factor read_factor(const SafetensorsFile& file, Index k, const WeightFormat* format) {
  const auto floats = [&](const char* name, Index rows, Index columns) -> Floats {
    const Tensor tensor = read_exactly(file, name, {DType::kF32, {rows, columns}});
    require(is_all_finite(tensor), "the tensor '{}' is not finite", name);
    return view_of<float>(tensor);
  };
  Factor factor;
  if (format == &exl3_format()) {
    const Index size = exl3::padded(k);
    factor.finalised = {floats("signs", 1, size)};
    if (file.entries().contains("rotated"))
      factor.finalised = {factor.finalised.signs, floats("damped_diagonal", 1, size), floats("rotated", size, size),
                          floats("feedback", size, size)};
    return factor;
  }
  if (file.entries().contains("upper")) factor.upper = read_exactly(file, "upper", {DType::kF32, {k, k}});
  if (format != &exl2_format() && !factor.feeds_back()) return factor;
  factor.perm = read_exactly(file, "perm", {DType::kI32, {k}});
  factor.diagonal = read_exactly(file, "diagonal", {DType::kF32, {k}});
  require_permutation(to_vector<int>(factor.perm), k, "perm");
  return factor;
}

// Real layers stay ten times below this. A right reply that did not would only be done again.
double largest_likely_error(const Target& target) {
  constexpr double kLargestFactor = 64;
  const Index bits = target.format == &exl2_format() ? std::ranges::min(target.setting.bits) : target.bits;
  return std::min(1.0, kLargestFactor / static_cast<double>(Index{1} << 2 * bits));
}

// Of the columns of `mixtures`, which has a row for each input channel.
double weighted_squares(Floats mixtures, const Factor& factor) {
  if (factor.finalised.exists()) {
    Floats padded = Floats::Zero(factor.finalised.signs.cols(), mixtures.cols());
    padded.topRows(mixtures.rows()) = mixtures;
    const Floats rotated = exl3::rotate_columns<float>(factor.finalised.signs.row(0).asDiagonal() * padded);
    return (factor.finalised.rotated * rotated).cwiseProduct(rotated).cast<double>().sum();
  }
  if (factor.feeds_back()) {
    mixtures = gather_rows(mixtures, to_vector<int>(factor.perm));
    view_of<float>(factor.upper).transpose().triangularView<Eigen::Lower>().solveInPlace(mixtures);
  }
  return mixtures.cast<double>().squaredNorm();
}

// tr(D^T H D) / tr(W^T H W) for the difference D, estimated from fixed random mixtures of all columns. The whole would
// cost the coordinator as much as GPTQ itself.
double estimate_proxy_error(const Tensor& weights, const Tensor& quantized, const Factor& factor) {
  constexpr Index kMixtures = 16;
  constexpr Index kBand = 64;
  const Index rows = weights.shape()[0];
  Random random(1);
  const Floats signs = tabulate<float>(weights.shape()[1], kMixtures, [&](Index, Index) { return random.sign(); });
  Floats wanted(rows, kMixtures);
  Floats errors(rows, kMixtures);
  for (Index first = 0; first < rows; first += kBand) {
    const Index count = std::min(kBand, rows - first);
    const Tensor own = as_floats(slice_rows(weights, first, count));
    const Tensor found = as_floats(slice_rows(quantized, first, count));
    wanted.middleRows(first, count) = view_of<float>(own) * signs;
    errors.middleRows(first, count) = Floats(view_of<float>(found) - view_of<float>(own)) * signs;
  }
  const double error = weighted_squares(errors, factor);
  return error == 0 ? 0 : error / weighted_squares(wanted, factor);
}

}  // namespace

Index Unit::weights() const {
  Index sum = 0;
  for (const Member& matrix : matrices) sum += matrix.weights->size();
  return sum;
}

Index Unit::most_reply_bytes() const {
  constexpr Index kHeaderBytes = Index{1} << 16;
  Index bytes = kHeaderBytes;
  for (const Member& matrix : matrices) {
    for (const auto& [leaf, spec] :
         matrix.target.layer_for(matrix.weights->shape()[0], matrix.weights->shape()[1]).tensors())
      bytes += spec.bytes();
  }
  return bytes;
}

void write_unit(const std::filesystem::path& path, const Unit& unit) {
  const exl3::FinalHessian& finalised = unit.factor->finalised;
  const TensorMap converted{{"signs", tensor_of(finalised.signs)},
                            {"damped_diagonal", tensor_of(finalised.diagonal)},
                            {"rotated", tensor_of(finalised.rotated)},
                            {"feedback", tensor_of(finalised.feedback)}};
  std::map<std::string, const Tensor*> tensors{
      {"perm", &unit.factor->perm}, {"upper", &unit.factor->upper}, {"diagonal", &unit.factor->diagonal}};
  for (const auto& [name, tensor] : converted) tensors[name] = &tensor;
  ordered_json matrices;
  for (const Unit::Member& matrix : unit.matrices) {
    tensors[fmt::format("{}.weights", matrices.size())] = matrix.weights;
    matrices.push_back({{"name", matrix.name}, {"target", target_to_json(matrix.target)}});
  }
  write_tensors(path, tensors, {{"matrices", matrices}});
}

void answer_unit(const std::filesystem::path& request, const std::filesystem::path& reply, const std::string& maker,
                 const QuantizeMatrix& quantize) {
  reading("the unit", [&] {
    const SafetensorsFile file(request);
    const ordered_json matrices = json_field(parse_json(metadata_named(file.metadata(), kUnitKey)), "matrices");
    std::deque<Quantized> results;
    std::map<std::string, const Tensor*> tensors;
    ordered_json errors;
    for (const ordered_json& entry : matrices) {
      const std::string prefix = fmt::format("{}.", results.size());
      require(file.entries().contains(prefix + "weights"), "the tensor '{}weights' is missing", prefix);
      const Tensor weights = file.read(prefix + "weights");
      require(weights.dtype() == DType::kF16 && weights.shape().size() == 2 && weights.size() != 0,
              "weights must be an fp16 matrix");
      const Unit::Member matrix{json_text(entry, "name"), &weights, target_from_json(json_field(entry, "target"))};
      const Factor factor = read_factor(file, weights.shape()[0], matrix.target.format);
      Quantized& result = results.emplace_back(quantize(matrix, factor));
      errors.push_back(estimate_proxy_error(weights, std::exchange(result.weights, {}), factor));
      for (const auto& [leaf, tensor] : result.tensors) tensors[prefix + leaf] = &tensor;
    }
    write_tensors(reply, tensors, {{"maker", maker}, {"proxy_errors", errors}});
  });
}

Reply read_reply(const std::filesystem::path& path, const Unit& unit) {
  // Both sides do the same arithmetic; this is for another build's order of sums.
  constexpr double kAgreement = 1e-4;
  return reading("a bad reply", [&] {
    const SafetensorsFile file(path);
    const ordered_json description = parse_json(metadata_named(file.metadata(), kUnitKey));
    Reply reply{json_text(description, "maker")};
    for (const auto& [name, weights, target] : unit.matrices) {
      const std::size_t index = reply.matrices.size();
      const Index k = weights->shape()[0];
      const Index n = weights->shape()[1];
      Quantized& result = reply.matrices.emplace_back(Quantized{target.layer_for(k, n)});
      for (const auto& [leaf, spec] : result.layer.tensors())
        result.tensors[leaf] = read_exactly(file, fmt::format("{}.{}", index, leaf), spec);
      result.weights = decode_weights(result.layer, result.tensors, k, n);
      const double stated = json_field(description, "proxy_errors").at(index);
      const double found = estimate_proxy_error(*weights, result.weights, *unit.factor);
      require(std::abs(found - stated) <= kAgreement * stated,
              "{} decodes with an error of {:.6g}, and the worker states {:.6g}", name, found, stated);
      require(found <= largest_likely_error(target), "{} has an error of {:.3g}, which is too much for its width", name,
              found);
    }
    return reply;
  });
}

}  // namespace quantcheck::quant
