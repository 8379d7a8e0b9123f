#include "quant/convert/compile.hpp"

#include "checkpoint/loaders.hpp"
#include "checkpoint/module_names.hpp"
#include "checkpoint/rope_config.hpp"
#include "checkpoint/values.hpp"

namespace quantcheck::quant {
namespace {

namespace fs = std::filesystem;
using nlohmann::ordered_json;

struct Shard {
  std::string file;
  TensorSpecs specs;
  Index bytes = 0;
};

class ModelWriter {
 public:
  ModelWriter(const JobFolder& job, const Model& model, const ConvertOptions& options) : options_(&options) {
    const ModelLayout layout = output_layout(model, options);
    const auto add_plain = [&](const std::string& from, const std::string& to) {
      add(to + ".weight", {DType::kF16, model.checkpoint.files.spec(from + ".weight").shape},
          [&model, from] { return as_halves(model.read_weight(from)); });
    };
    add_plain(model.layout.embedding, layout.embedding);
    if (!layout.positions.empty()) add_plain(model.layout.positions, layout.positions);
    for (std::size_t index = 0; index < layout.modules.size(); ++index) {
      const auto file = std::make_shared<const SafetensorsFile>(module_file(job, index));
      for (const auto& entry : file->entries())
        add(entry.first, entry.second.spec, [file, name = entry.first] { return file->read(name); });
    }
    if (!options.quantizes_head() && model.has_own_head()) add_plain("lm_head", "lm_head");
    const char* stem = options.is_exl2() ? "output" : "model";
    for (std::size_t i = 0; i < shards_.size(); ++i)
      shards_[i].file = shards_.size() == 1 ? fmt::format("{}.safetensors", stem)
                                            : fmt::format("{}-{:05}-of-{:05}.safetensors", stem, i + 1, shards_.size());
  }

  [[nodiscard]] const std::vector<Shard>& shards() const { return shards_; }

  void write(const Shard& shard, const fs::path& path) const {
    SafetensorsWriter writer(path, shard.specs, weights_metadata());
    for (const auto& [name, spec] : shard.specs) writer.write(name, sources_.at(name)());
    writer.commit();
  }

  [[nodiscard]] ordered_json index() const {
    Index bytes = 0;
    nlohmann::json files;
    for (const Shard& shard : shards_) {
      bytes += shard.bytes;
      for (const auto& [name, spec] : shard.specs) files[name] = shard.file;
    }
    return {{"metadata", {{"total_size", bytes}}}, {"weight_map", files}};
  }

 private:
  void add(const std::string& name, const TensorSpec& spec, std::function<Tensor()> source) {
    constexpr double kMebibyte = 1 << 20;
    if (shards_.empty() || static_cast<double>(shards_.back().bytes + spec.bytes()) > options_->shard_size * kMebibyte)
      shards_.emplace_back();
    shards_.back().specs[name] = spec;
    shards_.back().bytes += spec.bytes();
    sources_[name] = std::move(source);
  }

  const ConvertOptions* options_;
  std::vector<Shard> shards_;
  std::map<std::string, std::function<Tensor()>> sources_;
};

ordered_json exl3_config(const ConvertOptions& options, double mean_bits) {
  constexpr const char* kExllamaVersion = "1.4.1";
  constexpr double kHundredths = 100;
  return {{"quant_method", "exl3"},
          {"version", kExllamaVersion},
          {"bits", std::round(mean_bits * kHundredths) / kHundredths},
          {"head_bits", options.head_bits},
          {"calibration", {{"rows", options.dataset_rows}, {"cols", options.length}}},
          {"out_scales", options.out_scales},
          {"codebook", options.codebook}};
}

// What EXL3's quantization_config.json adds.
ordered_json tensor_storage(const std::vector<Shard>& shards) {
  const std::map<DType, const char*> types{
      {DType::kF16, "torch.float16"}, {DType::kI16, "torch.int16"}, {DType::kI32, "torch.int32"}};
  nlohmann::json modules;
  for (const Shard& shard : shards) {
    for (const auto& [name, spec] : shard.specs) {
      nlohmann::json& module = modules[parent_of(name)];
      const std::string leaf = leaf_of(name);
      module["stored_tensors"][name] = {
          {"shape", spec.shape}, {"n_bytes", spec.bytes()}, {"dtype", types.at(spec.dtype)}};
      if (leaf == "trellis")
        module.update({{"quant_format", "exl3"}, {"bits_per_weight", spec.shape.back() / exl3::kTileSide}});
      if (leaf == "mcg" || leaf == "mul1") module[leaf + "_multiplier"] = multiplier_of(exl3::parse_codebook(leaf));
    }
  }
  return modules;
}

// Loaders have different defaults, so it states what was taken for the keys that the source leaves out.
ordered_json model_config(const Model& model, const ConvertOptions& options) {
  const Architecture& own = model.architecture;
  ordered_json config = model.checkpoint.config.document;
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (config.contains(key)) config[key] = "float16";
  }
  config.update(
      {{"model_type", own.type}, {"architectures", {own.class_name}}, {"tie_word_embeddings", !model.has_own_head()}});
  // It finds no weights in an EXL2 folder, and so stops by itself.
  set_stop_for_transformers(config, options.is_exl3() || (own.experts != 0 && !options.is_exl2()));
  if (own.is_gpt2) {
    config["layer_norm_epsilon"] = own.epsilon;
    return config;
  }

  config.update({{"num_key_value_heads", own.kv_heads},
                 {"head_dim", own.head_size},
                 {"max_position_embeddings", own.context},
                 {"rms_norm_eps", own.epsilon},
                 {"rope_theta", own.rope.base}});
  spell_out_rope(config);
  return config;
}

ordered_json quantization_config(const JobFolder& job, const Model& model, const ConvertOptions& options) {
  if (options.is_exl3()) return exl3_config(options, job.state.strategy.at("mean"));
  // Loaders read this as the version of the format.
  constexpr const char* kExllamaVersion = "0.3.2";
  if (options.is_exl2()) {
    return {{"quant_method", "exl2"},
            {"version", kExllamaVersion},
            {"bits", options.bits},
            {"head_bits", options.head_bits},
            {"calibration",
             {{"rows", options.dataset_rows},
              {"length", options.length},
              {"dataset", fs::path(options.cal_dataset).filename()}}}};
  }
  ordered_json fields{
      {"quant_method", options.format}, {"bits", static_cast<int>(options.bits)}, {"group_size", options.group_size}};
  if (options.format == "awq") {
    fields.update({{"zero_point", true}, {"version", "gemm"}});
    if (model.architecture.experts != 0) fields["modules_to_not_convert"] = {"gate"};
    return fields;
  }
  fields.update({{"checkpoint_format", options.gptq_version()->name},
                 {"desc_act", options.act_order},
                 {"sym", options.sym},
                 {"static_groups", false},
                 {"true_sequential", false}});
  // It only records how the model was made, and `transformers` refuses any other value.
  if (options.damp > 0 && options.damp < 1) fields["damp_percent"] = options.damp;
  return fields;
}

}  // namespace

ModelLayout output_layout(const Model& model, const ConvertOptions& options) {
  return lay_out_model(model.architecture, options.is_exl() ? Naming::kExllama : Naming::kTransformers);
}

fs::path module_file(const JobFolder& job, std::size_t index) { return job.work_file(fmt::format("module-{}", index)); }

void require_room(const JobFolder& job, const Model& model, const fs::path& destination) {
  require(!fs::exists(destination) || fs::is_directory(destination), "{} is not a folder", destination.string());
  require(destination != job.path(), "--compile_full must be another folder than --out_dir");
  for (const fs::path& file : companion_files(model.checkpoint.folder))
    job.require_replaceable(destination / file.filename());
  if (!fs::exists(destination)) return;
  for (const fs::path& file : fs::directory_iterator(destination)) {
    if (is_weights_or_config(file)) job.require_replaceable(file);
  }
}

void compile_model(JobFolder& job, const Model& model, const ConvertOptions& options, const fs::path& destination) {
  const auto produce = [&](const std::string& name, const auto& write) {
    job.produce(destination / name, write);
    job.keep(destination / name);
  };
  const auto produce_json = [&](const std::string& name, const ordered_json& document) {
    produce(name, [&](const fs::path& path) { write_json(path, document); });
  };
  const ModelWriter writer(job, model, options);
  for (const Shard& shard : writer.shards())
    produce(shard.file, [&](const fs::path& path) { writer.write(shard, path); });
  if (!options.is_exl2() && writer.shards().size() > 1) produce_json("model.safetensors.index.json", writer.index());
  for (const fs::path& file : companion_files(model.checkpoint.folder))
    produce(file.filename(), [&](const fs::path& path) { write_file_atomically(path, read_file(file)); });

  ordered_json config = model_config(model, options);
  config["quantization_config"] = quantization_config(job, model, options);
  if (options.is_exl3()) {
    ordered_json whole = config["quantization_config"];
    whole["tensor_storage"] = tensor_storage(writer.shards());
    produce_json("quantization_config.json", whole);
  }
  if (options.format == "gptq") produce_json(kQuantConfigFiles[0], config["quantization_config"]);
  produce_json("config.json", config);
}

}  // namespace quantcheck::quant
