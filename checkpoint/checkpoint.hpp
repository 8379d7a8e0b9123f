// A model folder, its quantized layers, and all that is wrong with them (docs/checkpoints.md).
#pragma once

#include <functional>
#include <set>

#include "checkpoint/stored_layer.hpp"

namespace quantcheck {

struct Remark {
  enum Severity : std::uint8_t {
    kWarning,
    kUnchecked,
    kMislabelled,  // A fault that the tensors themselves put right.
    kDamaged,      // A fault that leaves the weights unknown.
  };

  Severity severity;
  std::string kind;
  std::string subject;  // A tensor, a layer or a file.
  std::string evidence;
};

// Two kinds of remark on modules that vLLM runs as one layer. They leave each module's own weights as they are.
constexpr const char* kFusedScalesDiffer = "fused_global_scales";
constexpr const char* kFusedSchemesDiffer = "fused_schemes";

using Progress = std::function<void(const std::string& step, double share_done)>;

inline double share_of(std::size_t done, std::size_t total) {
  return static_cast<double>(done) / static_cast<double>(total);
}

struct InspectOptions {
  bool headers_only = false;
  std::optional<ZeroReader> zeros;  // How to read GPTQ's zero points, whatever the config and the tensors suggest.
  Progress on_progress = [](const std::string&, double) {};
};

struct Checkpoint {
  // Inspects it. Throws an InputError for what cannot be read at all, and Unsupported for another format.
  explicit Checkpoint(const std::filesystem::path& path, const InspectOptions& options = {});

  void add(Remark::Severity severity, std::string kind, std::string subject, std::string evidence);
  // They are faults of the checkpoint, but only warnings to a command that reads its weights.
  void count_faults_of_fusion();
  [[nodiscard]] bool is_sound(const StoredLayer& layer) const { return !damaged_modules.contains(layer.name); }
  [[nodiscard]] bool has(Remark::Severity severity) const;
  // Throws an InputError that names the first damage, and Unsupported if there is no quantized layer.
  void require_decodable() const;
  // The modules with a plain weight matrix that lie among the quantized ones, such as those that a rule left out.
  [[nodiscard]] std::vector<std::string> plain_linear_modules() const;
  // Whether it owns its folder, and the path lies directly in that.
  [[nodiscard]] bool is_in_own_folder(const std::filesystem::path& path) const;

  std::filesystem::path folder;
  ModelConfig config;
  ModelFiles files;
  // Otherwise it is one file among whatever else lies in that folder.
  bool owns_folder;
  std::map<std::string, StoredLayer> layers;
  std::set<std::string> activation_scales;  // By which AWQ divides an activation's output, as in Falcon.
  std::vector<Remark> remarks;
  std::set<std::string> damaged_modules;
};

bool is_weights_or_config(const std::filesystem::path& file);
// All others of a model's files, such as its tokenizer's, in the order of their names.
std::set<std::filesystem::path> companion_files(const std::filesystem::path& folder);

// The steps of an inspection, in their order.
void find_layers(Checkpoint& checkpoint);
void scan_values(Checkpoint& checkpoint, const InspectOptions& options);
void check_fused_global_scales(Checkpoint& checkpoint);
void check_configs(Checkpoint& checkpoint);
void check_model(Checkpoint& checkpoint);

// Parts of those steps. The first returns whether the scales may be too large for the type of the weights.
bool check_row_values(Checkpoint& checkpoint, StoredLayer& layer);
void check_schemes(Checkpoint& checkpoint, const std::string& file, const Schemes& schemes);

// [N, K] of a linear module of a Llama, a GPT-2 or their like; empty if the config does not say.
std::optional<Shape> shape_by_config(const ModelConfig& config, const std::string& module);

}  // namespace quantcheck
