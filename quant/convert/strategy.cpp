#include "quant/convert/strategy.hpp"

#include "quant/convert/optimizer.hpp"
#include "reference/algorithm/exl3_quantize.hpp"

namespace quantcheck::quant {
namespace {

using nlohmann::ordered_json;

constexpr int kMeasurementVersion = 1;

// A unit is a module, or in an early measurement one matrix.
class Units {
 public:
  explicit Units(const Model& model) : model_(&model) {}

  void add_unmeasured(const ModuleLayout& module) {
    begin(module, module.matrices);
    for (const Candidate& candidate : candidates_for(module)) add_option(candidate, 0);
  }

  void add_current(const ModuleLayout& module, const ordered_json& records) {
    constexpr double kSizeTolerance = 0.01;  // Upstream counts padding in some versions and not in others.
    begin(module, module.matrices);
    require(records.is_array() && !records.empty(), "it must be a list of records");
    for (const ordered_json& record : records) {
      Candidate candidate;
      for (const MatrixLayout& matrix : module.matrices)
        candidate.push_back(setting_from_json(json_field(record, matrix.role)));
      const double accuracy = number(record, "accuracy");
      require(accuracy <= 1, "an accuracy is {}, which is above 1", accuracy);
      const Index bits = add_option(candidate, 1 - accuracy);
      require(std::abs(number(record, "total_bits") / static_cast<double>(bits) - 1) <= kSizeTolerance,
              "a record has {} bits where this model would have {}, so it is another model's",
              number(record, "total_bits"), bits);
    }
  }

  // Its sizes lack a term, so they are counted anew.
  void add_early(const ModuleLayout& module, const MatrixLayout& matrix, const ordered_json& entry) {
    begin(module, {&matrix, 1});
    require(json_integer(entry, "numel") == matrix.k * matrix.n,
            "it has {} weights where this model has {}, so it is another model's", json_integer(entry, "numel"),
            matrix.k * matrix.n);
    const ordered_json& options = json_field(entry, "options");
    require(options.is_array() && !options.empty(), "field 'options' must be a list of records");
    for (const ordered_json& option : options)
      add_option({setting_from_json(json_field(option, "qparams"))}, number(option, "err"));
  }

  [[nodiscard]] Index budget(double bits) const {
    constexpr double kShownDigits = 1000;
    const auto allowed = static_cast<Index>(std::floor(bits * static_cast<double>(weights_)));
    const double lowest = static_cast<double>(least_bits(options_)) / static_cast<double>(weights_);
    require(least_bits(options_) <= allowed, "a target of {} bits cannot be met; the lowest possible is {:.3f}", bits,
            (std::floor(lowest * kShownDigits) + 1) / kShownDigits);
    return allowed;
  }

  [[nodiscard]] ordered_json strategy(double bits) const {
    const Allocation allocation = allocate_bits(options_, budget(bits));
    ordered_json settings;
    for (std::size_t i = 0; i < units_.size(); ++i) {
      const auto& [module, matrices, candidates] = units_[i];
      for (std::size_t j = 0; j < matrices.size(); ++j)
        settings[module->key][matrices[j].role] = setting_to_json(candidates[allocation.picks[i]][j]);
    }
    return {{"exponent", allocation.exponent}, {"exact", allocation.is_exact}, {"settings", settings}};
  }

 private:
  struct Unit {
    const ModuleLayout* module;
    std::span<const MatrixLayout> matrices;
    std::vector<Candidate> candidates;
  };

  static double number(const ordered_json& record, const char* key) {
    const ordered_json& value = json_field(record, key);
    require(value.is_number() && value >= 0, "field '{}' must be a number from 0", key);
    return value;
  }

  void begin(const ModuleLayout& module, std::span<const MatrixLayout> matrices) {
    units_.push_back({&module, matrices});
    options_.emplace_back();
    for (const MatrixLayout& matrix : matrices) weights_ += matrix.k * matrix.n;
  }

  Index add_option(const Candidate& candidate, double error) {
    Index bits = 0;
    for (std::size_t j = 0; const MatrixLayout& matrix : units_.back().matrices)
      bits += reading(matrix.role, [&] { return stored_bits(candidate[j++], matrix, model_->has_bias(matrix)); });
    units_.back().candidates.push_back(candidate);
    options_.back().push_back({bits, error});
    return bits;
  }

  const Model* model_;
  std::vector<Unit> units_;
  Options options_;
  Index weights_ = 0;
};

std::span<const ModuleLayout> measured_modules(const ModelLayout& layout) {
  return {layout.modules.data(), layout.modules.size() - 1};
}

}  // namespace

ordered_json measurement_document(ordered_json records, const ModelLayout& layout) {
  records["model.norm.norm"] = nullptr;
  records["lm_head.linear"] = nullptr;
  return {{"format", kMeasurementFormat},
          {"version", kMeasurementVersion},
          {"measurement", std::move(records)},
          {"last_module_idx", layout.modules.size() + 1}};
}

ordered_json choose_strategy(const ordered_json& document, const Model& model, double bits) {
  const ordered_json& measurement = json_field(document, "measurement");
  if (document.contains("format"))
    require(json_integer(document, "version") <= kMeasurementVersion, "it was written by a later QuantCheck");
  const auto early_entry = [&](const std::string& key) {
    return std::ranges::find_if(measurement, [&](const ordered_json& entry) { return json_text(entry, "key") == key; });
  };
  const std::string next_block = fmt::format("model.layers.{}.self_attn", model.architecture.blocks.size());
  require(measurement.is_array() ? early_entry(next_block + ".q_proj") == measurement.end()
                                 : !measurement.contains(next_block),
          "it has {}, so it is a deeper model's", next_block);
  Units units(model);
  for (const ModuleLayout& module : measured_modules(model.layout)) {
    if (!measurement.is_array()) {
      const ordered_json& records = json_field(measurement, module.key);
      reading(module.key, [&] { units.add_current(module, records); });
      continue;
    }
    for (const MatrixLayout& matrix : module.matrices) {
      const std::string key = module.key + "." + matrix.role;
      const auto entry = early_entry(key);
      require(entry != measurement.end(), "it has no entry for {}", key);
      reading(key, [&] { units.add_early(module, matrix, *entry); });
    }
  }
  return units.strategy(bits);
}

// Attention comes first, as in upstream's Llama. Matrices with one input go together, and so do all experts.
ordered_json allocate_widths(const ModelLayout& layout, double bits, bool hq) {
  constexpr int kAttentionBonus = 2;
  std::vector<exl3::BudgetedTensor> tensors;
  for (const ModuleLayout& module : measured_modules(layout)) {
    const bool attends = module.kind == ModuleLayout::kAttention;
    for (const MatrixLayout& matrix : module.matrices) {
      tensors.push_back({fmt::format("{}.{}", module.key, module.router ? 0 : matrix.input),
                         exl3::padded(matrix.k) * exl3::padded(matrix.n), attends ? 2 - matrix.input : 0,
                         attends ? kAttentionBonus : 0});
    }
  }
  const std::vector<int> widths = exl3::allocate_bits(tensors, bits, hq);
  ordered_json settings;
  double sum = 0;
  double weights = 0;
  std::size_t i = 0;
  for (const ModuleLayout& module : measured_modules(layout)) {
    for (const MatrixLayout& matrix : module.matrices) {
      sum += static_cast<double>(widths[i] * tensors[i].weights);
      weights += static_cast<double>(tensors[i].weights);
      settings[module.key][std::to_string(matrix.input)] = widths[i++];
    }
  }
  return {{"mean", sum / weights}, {"settings", settings}};
}

void require_reachable(const Model& model, double bits) {
  Units units(model);
  for (const ModuleLayout& module : measured_modules(model.layout))
    reading(module.key, [&] { units.add_unmeasured(module); });
  std::ignore = units.budget(bits);
}

}  // namespace quantcheck::quant
