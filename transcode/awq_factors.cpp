#include "transcode/awq_factors.hpp"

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

bool is_fed_by_a_layer(const std::string& module) {
  return division_of(module) == Division::kRows || leaf_is(module, {"c_proj"});
}

bool has_known_role(const std::string& module) {
  return division_of(module) != Division::kUnknown || leaf_is(module, {"c_fc", "c_proj", "lm_head"});
}

Eigen::ArrayXf read_vector(const ModelFiles& files, const std::string& name) {
  return to_matrix<float>(files.read(name)).reshaped();
}

// AWQ makes the product of its largest and its smallest factor 1, so their typical one is not far from 1.
double centre_of(const Eigen::ArrayXd& factors) { return std::sqrt(factors.maxCoeff() * factors.minCoeff()); }

bool is_off_centre(const Eigen::ArrayXd& factors) {
  constexpr double kMostDrift = 2;
  return centre_of(factors) > kMostDrift || centre_of(factors) < 1 / kMostDrift;
}

// One strip is enough to tell them apart.
Eigen::ArrayXf likeliest(const std::vector<Eigen::ArrayXf>& candidates, const PackedLayer& layer,
                         const OriginalWeights& original) {
  if (candidates.size() == 1) return candidates[0];
  return std::ranges::min(candidates, {}, [&](const Eigen::ArrayXf& factors) {
    const WeightSums sums = sum_outputs(layer, original, factors, kStripColumns);
    const double error = sums.error_with(sums.best_factors());
    return std::isnan(error) ? HUGE_VAL : error;
  });
}

}  // namespace

// Some models are saved without their outermost module, and a tied head is the embedding.
std::optional<std::string> original_name(const ModelFiles& original, const std::string& module) {
  std::string name = child_of(module, "weight");
  if (original.has(name) && name != "weight") return name;
  for (const std::string& candidate : {name.substr(name.find('.') + 1), "model." + name, "transformer." + name,
                                       gpt2_name(module), "transformer." + gpt2_name(module)}) {
    if (original.has(candidate) && candidate != "weight") return candidate;
  }
  for (const auto& [other, place] : original.tensors()) {
    if (is_lm_head(module) && is_embedding(parent_of(other))) return other;
  }
  return std::nullopt;
}

bool may_feed_a_layer(const std::string& module) {
  return leaf_is(module, {"v_proj", "qkv_proj", "W_pack", "c_attn", "up_proj", "gate_up_proj", "w3", "fc1"});
}

// Which of its block's norms comes before the layer depends on the architecture, so each is a candidate.
std::vector<Eigen::ArrayXf> AwqFactors::factors_of_norms(const StoredLayer& layer) const {
  std::vector<Eigen::ArrayXf> candidates;
  const std::string block = block_of(layer.name);
  const auto& tensors = checkpoint_->files.tensors();
  for (auto next = tensors.lower_bound(block); next != tensors.end() && next->first.starts_with(block); ++next) {
    const TensorSpec& spec = next->second.entry->spec;
    const bool is_norm =
        leaf_of(next->first) == "weight" && spec.shape == Shape{layer.k} && block_of(next->first) == block;
    const auto name = is_norm ? original_name(*original_, parent_of(next->first)) : std::nullopt;
    if (!name || original_->spec(*name).shape != spec.shape) continue;
    const Eigen::ArrayXf before = read_vector(*original_, *name);
    const Eigen::ArrayXf after = read_vector(checkpoint_->files, next->first);
    // Gemma's norms multiply by one more than their weight.
    for (const float shift : {0.0F, 1.0F})
      candidates.emplace_back((after + shift == 0).select(1, (before + shift) / (after + shift)));
  }
  return candidates;
}

std::optional<std::string> AwqFactors::activation_scales_beside(const StoredLayer& layer) const {
  for (const std::string& name : checkpoint_->activation_scales) {
    if (parent_of(parent_of(name)) == parent_of(layer.name)) return name;
  }
  return std::nullopt;
}

std::vector<Eigen::ArrayXf> AwqFactors::factors_of_feeder(const StoredLayer& layer, AwqComparison& result) const {
  const std::string parent = parent_of(layer.name);
  const std::optional<std::string> scales = activation_scales_beside(layer);
  if (scales && checkpoint_->files.spec(*scales).shape == Shape{layer.k})
    return {read_vector(checkpoint_->files, *scales)};
  if (const auto feeder = feeders_.find(parent); feeder != feeders_.end()) {
    const Eigen::ArrayXd& factors = feeder->second.output_factors;
    if (factors.size() != 0 && is_off_centre(factors)) result.suspect = feeder->second.name;
    return {factors.size() == 0 ? Eigen::ArrayXf::Ones(layer.k).eval() : factors.inverse().cast<float>().eval()};
  }
  // No factor can pass from these through the activation, or through heads that are interleaved.
  for (const char* leaf : {"c_fc", "dense_h_to_4h", "query_key_value"}) {
    if (checkpoint_->layers.contains(child_of(parent, leaf))) return {Eigen::ArrayXf::Ones(layer.k)};
  }
  return {};
}

const StoredLayer* AwqFactors::layer_fed_by(const StoredLayer& layer) const {
  const std::string siblings = parent_of(layer.name) + ".";
  const auto& layers = checkpoint_->layers;
  for (auto next = layers.lower_bound(siblings); next != layers.end() && next->first.starts_with(siblings); ++next) {
    if (parent_of(next->first) == parent_of(layer.name) && is_fed_by_a_layer(next->first)) return &next->second;
  }
  return nullptr;
}

AwqComparison AwqFactors::compare(const PackedLayer& layer, const OriginalWeights& original) {
  const StoredLayer& form = layer.form;
  AwqComparison result;
  std::vector<Eigen::ArrayXf> candidates =
      is_fed_by_a_layer(form.name) ? factors_of_feeder(form, result) : factors_of_norms(form);
  if (candidates.empty() || !has_known_role(form.name)) {
    const Eigen::ArrayXd fitted = sum_inputs(layer, original).best_factors();
    // What AWQ cannot have made is left as an error.
    const double drift = is_off_centre(fitted) ? centre_of(fitted) : 1;
    candidates.emplace_back((fitted / drift).cast<float>());
    result.is_fitted = true;
  }
  const WeightSums sums = sum_outputs(layer, original, likeliest(candidates, layer, original), form.n);
  result.error = sums.error();
  result.gain = sums.gain();
  if ((has_known_role(form.name) && !may_feed_a_layer(form.name)) || activation_scales_beside(form)) return result;

  // Its last outputs are the other's inputs. AWQ leaves alone values that several heads share.
  const StoredLayer* fed = may_feed_a_layer(form.name) ? layer_fed_by(form) : nullptr;
  const Index count = fed == nullptr ? form.n : fed->k;
  if (fed != nullptr) feeders_[parent_of(form.name)] = {form.name};
  if (count > form.n) return result;
  const Eigen::ArrayXd own = sums.best_factors().tail(count);
  if (fed == nullptr && is_off_centre(own)) return result;

  if (fed != nullptr) feeders_[parent_of(form.name)].output_factors = own;
  Eigen::ArrayXd factors = Eigen::ArrayXd::Ones(form.n);
  factors.tail(count) = own;
  result.error = sums.error_with(factors);
  result.gain = 1;
  return result;
}

}  // namespace quantcheck
