// `inspect`, `dequantize` and `repack`.
#include <fmt/ranges.h>

#include "checkpoint/fit.hpp"
#include "cli/commands.hpp"
#include "cli/gguf_report.hpp"
#include "cli/loader_table.hpp"
#include "cli/reporter.hpp"
#include "device/process.hpp"
#include "transcode/gguf_dequantized.hpp"
#include "transcode/original.hpp"
#include "transcode/repack.hpp"

namespace quantcheck::cli {
namespace {

using nlohmann::ordered_json;

struct CheckpointFlags {
  std::string path;
  std::string zeros;
  OutputFile json = OutputFile::json("quantcheck-checkpoint-report");
  OutputFile weights{"-o,--output", {OutputKind::kSafetensors, "dequantized"}};
  std::string output;  // A folder.
  std::string against;
  std::optional<DType> dtype;  // Of dequantized weights.
  bool headers_only = false;
  RepackOptions repack;
};

// `written` is the folder that it writes a model to, if any.
InspectOptions checked_options(const CheckpointFlags& flags, const std::string& written = "") {
  require_safe({{&flags.json, &flags.weights}, {}, {flags.path, flags.against, written}});
  keep_freed_memory();
  return {flags.headers_only, flags.zeros.empty() ? std::nullopt : std::optional(parse_zero_reader(flags.zeros)),
          ProgressBar()};
}

template <class T>
ordered_json or_null(const std::optional<T>& value) {
  return value ? ordered_json(*value) : ordered_json();
}

ordered_json report_schemes(const std::string& file, const Schemes& schemes) {
  constexpr std::size_t kMostShown = 3;
  ordered_json entry{{"file", file},
                     {"format", schemes.format->name},
                     {"quant_method", schemes.method},
                     {"groups", ordered_json::array()}};
  say(fmt::format("{}: {}, ignoring {} {}", file, schemes.method, schemes.ignored.size(),
                  schemes.ignored.size() == 1 ? "entry" : "entries"));
  for (std::size_t group = 0; group < schemes.groups.size(); ++group) {
    const auto& [name, scheme] = schemes.groups[group];
    std::vector<std::string> targets;
    for (const Schemes::Entry& own : schemes.entries) {
      if (own.group == group) targets.push_back(own.target.text);
    }
    const std::string text = scheme ? scheme->describe() : "unquantized weights";
    entry["groups"].push_back({{"name", name}, {"targets", targets}, {"scheme", text}});
    const std::string more =
        targets.size() > kMostShown ? fmt::format(" and {} more", targets.size() - kMostShown) : "";
    targets.resize(std::min(targets.size(), kMostShown));
    say(fmt::format("  {}: {}, for {}{}", name, text, fmt::join(targets, ", "), more));
  }
  return entry;
}

ordered_json report_config(const QuantConfig& config) {
  if (config.schemes) return report_schemes(config.file, *config.schemes);
  const ordered_json entry{{"file", config.file},
                           {"format", config.format->name},
                           {"bits", or_null(config.base.bits)},
                           {"group_size", or_null(config.base.group_size)},
                           {"desc_act", or_null(config.base.act_order)},
                           {"sym", or_null(config.base.symmetric)},
                           {"lm_head", config.lm_head},
                           {"rules", config.rules.size()},
                           {"modules_in_block_to_quantize", config.only_modules},
                           {"modules_to_not_convert", config.other_modules},
                           {"qkv_quantized", config.qkv_quantized},
                           {"autoround", config.by_autoround}};
  std::string text = fmt::format("{}: {}", config.file, config.format->name);
  for (const char* key :
       {"bits", "group_size", "desc_act", "sym", "modules_in_block_to_quantize", "modules_to_not_convert"}) {
    if (!entry.at(key).empty()) text += fmt::format(", {} {}", key, entry.at(key).dump());
  }
  if (config.lm_head) text += ", with lm_head";
  if (!config.qkv_quantized) text += ", without Q, K and V";
  if (config.by_autoround) text += ", by AutoRound";
  say(config.rules.empty() ? text : fmt::format("{}, {} rules", text, config.rules.size()));
  return entry;
}

ordered_json report_layer(const Checkpoint& checkpoint, const StoredLayer& layer, const LayerError* error) {
  const std::vector<Index> sizes = parallel_sizes_that_fit(layer, checkpoint.config);
  const std::vector<std::string> kernels =
      checkpoint.is_sound(layer) ? kernels_that_fit(layer) : std::vector<std::string>();
  ordered_json entry{{"name", layer.name},
                     {"format", layer.format->name},
                     {"bits", layer.bits == 0 ? ordered_json() : ordered_json(layer.bits)},
                     {"k", layer.k},
                     {"n", layer.n},
                     {"groups", layer.groups},
                     {"group_size", layer.group_size == 0 ? ordered_json() : ordered_json(layer.group_size)},
                     {"act_order", or_null(layer.act_order)},
                     {"symmetric", or_null(layer.symmetric)},
                     {"bits_per_weight", layer.bits_per_weight()},
                     {"tensor_parallel", sizes},
                     {"kernels", kernels}};
  if (is_gptq(layer.format)) entry["zero_reader"] = name_of(layer.reader);
  if (layer.format->as_row_format() != nullptr) {
    entry.update({{"convention", name_of(layer.row.convention)},
                  {"block_outputs", layer.row.block_outputs},
                  {"experts", layer.row.experts},
                  {"dtype", dtype_name(layer.format->dequantized_type(layer))}});
  }
  std::string text = fmt::format("{:<44} {}; {:.3f} bits a weight; ranks {}; kernels {}", layer.name, layer.describe(),
                                 layer.bits_per_weight(), fmt::join(sizes, ", "),
                                 kernels.empty() ? "none" : fmt::format("{}", fmt::join(kernels, ", ")));
  if (error != nullptr) {
    entry["error"] = error->error;
    text += fmt::format("; error {:.4f}", error->error);
    for (const auto& [reader, own] : error->by_reader) entry["error_by_reader"][std::string(name_of(reader))] = own;
    if (!error->by_reader.empty()) {
      const ZeroReader best = error->by_reader[0].first;
      entry["best_reader"] = name_of(best);
      text += best == ZeroReader::kV2 ? ", least as v2" : fmt::format(", least as v1 ({})", name_of(best));
    }
  }
  say(text);
  return entry;
}

// Prints the remarks, the gravest first, adds them to the report and writes it. Returns the exit status.
int finish_report(std::vector<Remark> remarks, Index layers, const CheckpointFlags& flags, const ordered_json& report) {
  constexpr int kShownOfEachKind = 8;
  constexpr std::array kLabels{"warning", "unchecked", "fault", "fault"};
  constexpr std::array kLists{"warnings", "unchecked", "faults", "faults"};
  constexpr std::array kStatuses{Status::kPassed, Status::kUnchecked, Status::kFault, Status::kFault};
  ordered_json whole{{"format", flags.json.mark()}, {"version", 1}, {"path", flags.path}};
  whole.update(report);
  for (const char* list : kLists) whole[list] = ordered_json::array();
  std::ranges::stable_sort(remarks, std::greater(), &Remark::severity);
  std::map<std::pair<std::string, std::string>, int> counts;
  Status status = Status::kPassed;
  for (const auto& [severity, kind, subject, evidence] : remarks) {
    status = worse(status, kStatuses[severity]);
    whole[kLists[severity]].push_back({{"kind", kind}, {"tensor", subject}, {"message", evidence}});
    if (++counts[{kLabels[severity], kind}] <= kShownOfEachKind)
      say(fmt::format("{:<10} {}: {}: {}", kLabels[severity], kind, subject, evidence));
  }
  for (const auto& [key, count] : counts) {
    if (count > kShownOfEachKind)
      show("{:<10} {}: {} more, which --json lists\n", key.first, key.second, count - kShownOfEachKind);
  }
  show("Quantized layers: {}. Faults: {}. Warnings: {}.{}\n", layers, whole["faults"].size(), whole["warnings"].size(),
       flags.headers_only ? " Only the headers were read." : "");
  flags.json.write_json(whole);
  return static_cast<int>(status);
}

int finish_checkpoint(const Checkpoint& checkpoint, const CheckpointFlags& flags, const ordered_json& report) {
  return finish_report(checkpoint.remarks, std::ssize(checkpoint.layers), flags, report);
}

int inspect_gguf(const CheckpointFlags& flags) {
  if (!flags.against.empty()) throw Unsupported("--against: a GGUF model cannot be compared with its original");
  const gguf::Model model(flags.path, checked_options(flags));
  ordered_json report{{"headers_only", flags.headers_only}};
  report.update(report_gguf(model));
  return finish_report(model.remarks, model.quantized_tensors(), flags, report);
}

int dequantize_gguf(const CheckpointFlags& flags) {
  const std::string& output = flags.weights.path();
  const gguf::Model model(flags.path, checked_options(flags));
  gguf::write_dequantized(model, flags.dtype.value_or(DType::kF32), output, flags.weights.marked(weights_metadata()),
                          ProgressBar());
  const int status = finish_report(model.remarks, model.quantized_tensors(), flags, {{"output", output}});
  show("Wrote {}{}\n", output, status == 0 ? "" : ", although its source has faults");
  return status;
}

int run_inspect(const CheckpointFlags& flags) {
  if (gguf::is_model(flags.path)) return inspect_gguf(flags);
  Checkpoint checkpoint(flags.path, checked_options(flags));
  std::map<std::string, LayerError> errors;
  if (!flags.against.empty()) errors = compare_with_original(checkpoint, flags.against, ProgressBar());
  ordered_json report{
      {"headers_only", flags.headers_only}, {"configs", ordered_json::array()}, {"layers", ordered_json::array()}};
  for (const QuantConfig& config : checkpoint.config.quantization) report["configs"].push_back(report_config(config));
  std::vector<Index> sizes;
  for (const auto& [name, layer] : checkpoint.layers) {
    const ordered_json& entry = report["layers"].emplace_back(
        report_layer(checkpoint, layer, errors.contains(name) ? &errors.at(name) : nullptr));
    const std::vector<Index> own = entry.at("tensor_parallel");
    if (sizes.empty()) sizes = own;
    std::erase_if(sizes, [&](Index size) { return std::ranges::count(own, size) == 0; });
  }
  report["tensor_parallel"] = sizes;
  if (!sizes.empty()) show("Tensor-parallel sizes that fit every layer: {}\n", fmt::join(sizes, ", "));
  report["loaders"] = report_loaders(loader_verdicts(checkpoint));
  checkpoint.count_faults_of_fusion();
  return finish_checkpoint(checkpoint, flags, report);
}

int run_dequantize(const CheckpointFlags& flags) {
  if (gguf::is_model(flags.path)) return dequantize_gguf(flags);
  const std::string& output = flags.weights.path();
  const Checkpoint checkpoint(flags.path, checked_options(flags));
  write_dequantized(checkpoint, output, flags.dtype, flags.weights.marked(weights_metadata()), ProgressBar());
  const int status = finish_checkpoint(checkpoint, flags, {{"output", output}});
  show("Wrote {}{}\n", output, status == 0 ? "" : ", going by the tensors where they contradict their labels");
  return status;
}

int run_repack(CheckpointFlags flags) {
  gguf::refuse_model(flags.path);
  const Checkpoint checkpoint(flags.path, checked_options(flags, flags.output));
  flags.repack.on_progress = ProgressBar();
  const ordered_json loaders = report_loaders(repack(checkpoint, flags.output, flags.repack));
  const int status = finish_checkpoint(
      checkpoint, flags,
      {{"output", flags.output}, {"to", flags.repack.target}, {"ranks", flags.repack.ranks}, {"loaders", loaders}});
  show("Wrote {} as {}{}. It dequantizes to the same bits.\n", flags.output, flags.repack.target,
       status == 0 ? "" : ", going by the tensors where they contradict their labels");
  return status;
}

CLI::App& add_checkpoint_command(CLI::App& app, const char* name, const char* summary, CheckpointFlags& flags) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.add_option("checkpoint", flags.path, "A model's folder, or one safetensors or GGUF file in it")->required();
  command.add_option("--zeros", flags.zeros,
                     "Read GPTQ's zero points as v2, or as v1 by plain, wrap, carry or legacy_3bit");
  flags.json.add_to(command, "Also write the report to this file");
  return command;
}

}  // namespace

void add_checkpoint_commands(CLI::App& app, int& status) {
  constexpr Index kMostRanks = 64;
  const auto flags = std::make_shared<CheckpointFlags>();
  CLI::App& inspect =
      add_checkpoint_command(app, "inspect", "List a checkpoint's layers, and say what is wrong with it", *flags);
  CLI::Option* against =
      inspect.add_option("--against", flags->against, "The unquantized model, to give each layer's error")
          ->check(CLI::ExistingPath);
  inspect.add_flag("--headers", flags->headers_only, "Check only names, shapes and configs")->excludes(against);
  inspect.callback([flags, &status] { status = run_inspect(*flags); });

  CLI::App& expand = add_checkpoint_command(app, "dequantize", "Write each quantized layer as a plain weight", *flags);
  flags->weights.add_to(expand, "The safetensors file to write")->required();
  static const std::map<std::string, DType> types{{"f16", DType::kF16}, {"bf16", DType::kBF16}, {"f32", DType::kF32}};
  expand
      .add_option_function<std::string>(
          "--dtype", [flags](const std::string& name) { flags->dtype = types.at(name); },
          "The weights' type [the one that the format's own code computes]")
      ->check(CLI::IsMember({"f16", "bf16", "f32"}));
  expand.callback([flags, &status] { status = run_dequantize(*flags); });

  CLI::App& convert = add_checkpoint_command(
      app, "repack", "Write a checkpoint in another layout, with the same weights bit for bit", *flags);
  convert.add_option("--to", flags->repack.target, "The layout")
      ->required()
      ->check(CLI::IsMember(std::vector<std::string>(kRepackTargets.begin(), kRepackTargets.end())));
  convert.add_option("-o,--output", flags->output, "A new or empty folder")->required();
  convert.add_option(
      "--reader", flags->repack.reader,
      "Who will read it: for v1 zero points plain (the default), wrap or carry; for marlin also gptq_marlin");
  convert.add_option("--tp", flags->repack.ranks, "Write a folder rank-I for each of so many tensor-parallel ranks")
      ->check(CLI::Range(Index{1}, kMostRanks));
  convert.add_flag("--merge-gate-up", flags->repack.merge_gate_up, "Join gate_proj and up_proj into gate_up_proj");
  convert.callback([flags, &status] { status = run_repack(*flags); });
}

}  // namespace quantcheck::cli
