// `convert`.
#include "cli/commands.hpp"
#include "cli/loader_table.hpp"
#include "cli/pipeline.hpp"
#include "cli/reporter.hpp"
#include "quant/convert/conversion.hpp"

namespace quantcheck::cli {
namespace {

// Upstream's short flags of two letters, which the parser has no form for.
constexpr std::array<std::pair<std::string_view, const char*>, 8> kTwoLetterFlags{{{"-mr", "--measurement_rows"},
                                                                                   {"-gr", "--gpu_rows"},
                                                                                   {"-ml", "--measurement_length"},
                                                                                   {"-hb", "--head_bits"},
                                                                                   {"-om", "--output_measurement"},
                                                                                   {"-cf", "--compile_full"},
                                                                                   {"-ss", "--shard_size"},
                                                                                   {"-nr", "--no_resume"}}};

struct ConvertFlags {
  PipelineFlags pipeline{OutputFile::json("quantcheck-convert-report")};
  quant::WorkerOptions workers;
  quant::ConvertRequest request{
      .say = say, .warn = warn, .on_progress = ProgressBar(ProgressBar::InLogs::kLineForEachStep)};
};

void print_conversion(const nlohmann::ordered_json& report) {
  if (report.contains("measurement")) say("Measurement: " + json_text(report, "measurement"));
  if (!report.contains("model")) return;
  say(fmt::format("{:<52} {:>7} {:>9} {:>16}  {}", "Layer", "Bits", "Error", "Damping retries", "Encoded on"));
  for (const nlohmann::ordered_json& layer : report.at("layers"))
    say(fmt::format("{:<52} {:7.3f} {:9.5f} {:16}  {}", json_text(layer, "name"), layer.at("bits").get<double>(),
                    layer.at("error").get<double>(), json_integer(layer, "damping_retries"),
                    json_text(layer, "encoded_on")));
  const quant::EncodingRecord encoding = nlohmann::json(report.at("encoding"));
  for (const auto& [place, own] : encoding.places) {
    // The simulator's time says nothing about a device's.
    if (kind_in_device_name(place) != DeviceKind::kSim)
      say(fmt::format("Encoded on {}: {} tensors in {:.1f} s{}", place, own.tensors, own.seconds,
                      own.failures == 0 ? "" : fmt::format(", {} failures", own.failures)));
  }
  const auto number = [&](const char* key) {
    return report.at(key).is_null() ? HUGE_VAL : report.at(key).get<double>();
  };
  say(fmt::format("Bits a weight, head and embedding aside: {:.4f}", number("bits")));
  say(fmt::format("Perplexity on {} calibration rows: {:.4f} before, {:.4f} after", json_integer(report, "scored_rows"),
                  number("perplexity_before"), number("perplexity_after")));
  say("Model: " + json_text(report, "model"));
}

// The job's folder looks after the files that the conversion itself writes.
void require_safe_files(const ConvertFlags& flags, const quant::Conversion& conversion) {
  const quant::ConvertOptions& options = conversion.options();
  if (!options.output_measurement.empty()) require_writable(options.output_measurement, "--output_measurement");
  if (!options.compile_full.empty()) require_writable(conversion.destination() / "config.json", "--compile_full");

  CommandFiles files{{&flags.pipeline.json},
                     {flags.workers.ca_file, flags.workers.token_file},
                     {options.in_dir, conversion.destination()}};
  std::ranges::copy(conversion.files(), std::back_inserter(files.inputs));
  require_safe(files);
}

void require_kernels_on_command_line(const ConvertFlags& flags, const std::vector<std::string>& stored) {
  if (!flags.pipeline.kernels.empty() || std::ranges::none_of(stored, names_a_file)) return;
  std::vector<std::string> arguments;
  for (const std::string& kernel : stored) arguments.insert(arguments.end(), {"--kernel", kernel});
  refuse_code_named_by("the job in " + flags.request.out_dir.string(), arguments);
}

int run_convert(ConvertFlags flags, bool names_device) {
  if (!flags.pipeline.kernels.empty()) flags.request.given["kernel"] = flags.pipeline.resolved_kernels();
  flags.request.on_stored_kernels = [&](const auto& stored) { require_kernels_on_command_line(flags, stored); };
  quant::Dispatcher dispatcher(flags.workers, flags.pipeline.runtime.installation, say);
  quant::Conversion conversion(flags.request, quant::TextHelper(flags.pipeline.runtime.installation));
  require_safe_files(flags, conversion);

  if (flags.pipeline.kernels.empty()) flags.pipeline.kernels = conversion.options().kernel;
  const std::optional<DeviceKind> earlier = conversion.earlier_device();
  if (!names_device && earlier) flags.pipeline.device_flag = name_of(*earlier);
  Pipeline pipeline(flags.pipeline);
  nlohmann::ordered_json report = conversion.run(pipeline.runtime, dispatcher);
  print_conversion(report);
  if (report.contains("model"))
    report["loaders"] = report_loaders(loader_verdicts(Checkpoint(conversion.destination())));
  return pipeline.finish(report);
}

// Stores what the user names under the long flag's name.
class JobOptions {
 public:
  JobOptions(CLI::App& command, nlohmann::json& given) : command_(&command), given_(&given) {}

  template <class T>
  CLI::Option* add(const std::string& flags, const std::string& help) const {
    return command_->add_option_function<T>(
        flags, [given = given_, key = key_of(flags)](const T& value) { (*given)[key] = value; },
        short_form(flags) + help);
  }
  CLI::Option* add_flag(const std::string& flag, const std::string& key, bool value, const std::string& help) const {
    return command_->add_flag_callback(flag, [given = given_, key, value] { (*given)[key] = value; }, help);
  }

  void add_flag(const std::string& flag, const std::string& help) const { add_flag(flag, key_of(flag), true, help); }
  static std::string short_form(const std::string& flag) {
    const auto* found =
        std::ranges::find(kTwoLetterFlags, flag, [](const auto& entry) { return std::string(entry.second); });
    return found == kTwoLetterFlags.end() ? "" : fmt::format("Or {}. ", found->first);
  }

 private:
  static std::string key_of(const std::string& flags) {
    std::string key = flags.substr(flags.rfind("--") + 2);
    std::ranges::replace(key, '-', '_');
    return key;
  }

  CLI::App* command_;
  nlohmann::json* given_;
};

void add_job_options(const JobOptions& job) {
  constexpr Index kMostTokens = Index{1} << 20;
  const CLI::Range rows(Index{1}, kMostTokens);
  const CLI::Range length(Index{2}, kMostTokens);
  job.add<std::string>("-i,--in_dir", "The model: a folder, or its name on the hub");
  job.add<std::string>("-c,--cal_dataset",
                       "Calibration text: .parquet, .json, .jsonl, plain text, or .safetensors with input_ids");
  job.add<std::string>("--column", "The text's column in Parquet or JSON [text]");
  job.add<std::string>("--format", "The format to write [exl2]")->check(CLI::IsMember({"exl2", "exl3", "gptq", "awq"}));
  job.add<double>("-b,--bits", "Bits a weight: EXL2's target [4.156], EXL3's [4], or the others' width [4]")
      ->check(real_between(0, 16));
  job.add<Index>("--head_bits", "The width of EXL2's or EXL3's head [6]; with EXL3, 16 leaves it as it is");
  job.add<Index>("-r,--dataset_rows", "Calibration rows [100]")->check(rows);
  job.add<Index>("-l,--length", "Tokens in each [2048, or all that the model and the file have]")->check(length);
  job.add<Index>("--measurement_rows", "Rows for measuring [16]")->check(rows);
  job.add<Index>("--measurement_length", "Tokens in each [as for --length]")->check(length);
  job.add<std::string>("-m,--measurement", "A measurement.json to reuse: ours or exllamav2's");
  job.add<std::string>("--output_measurement", "Only measure, and write the result to this file");
  job.add<std::string>("--compile_full", "The folder for the finished model [OUT/model]");
  job.add<double>("--shard_size", "The most MiB in a file of weights [8192]")
      ->check(real_between(0, static_cast<double>(kMostTokens)));
  job.add<Index>("--group-size",
                 "GPTQ and AWQ: rows that share a scale [128, or the largest half of it that divides every K]");
  CLI::Option* symmetric =
      job.add_flag("--sym", "sym", true, "GPTQ: symmetric grids, stored as v1. This is the default");
  job.add_flag("--asym", "sym", false, "GPTQ: grids with zero points, stored as v2, which vLLM does not load")
      ->excludes(symmetric);
  job.add_flag("--act-order", "GPTQ: quantize the most active channels first");
  job.add<double>("--damp",
                  "The share of the Hessian's mean diagonal that each attempt adds [EXL2 0.12, EXL3 0.025, GPTQ 0.01]")
      ->check(real_between(0, 1));
  job.add<std::string>("--codebook", "EXL3's codebook [mul1]")->check(CLI::IsMember({"mul1", "mcg", "3inst"}));
  job.add<std::string>("--out_scales", "EXL3: whether outputs get scales of their own [always]")
      ->check(CLI::IsMember({"always", "never", "auto"}));
  job.add_flag("--hq", "EXL3: two more bits for attention, beyond the target");
  job.add_flag("--rtn", "Round to the nearest code, without error feedback or AWQ's search");
}

void add_worker_options(CLI::App& command, quant::WorkerOptions& workers) {
  constexpr double kWeek = 7 * 86400;
  const auto split = [&workers](const std::string& list) {
    std::istringstream addresses(list);
    for (std::string address; std::getline(addresses, address, ',');) workers.addresses.push_back(address);
  };
  command
      .add_option_function<std::string>("--workers", split,
                                        "HOST:PORT,... of `quantcheck worker`s that share the encoding")
      ->envname("EXL3_REMOTE_WORKERS");
  command.add_option("--worker-timeout", workers.timeout_seconds, "Seconds for a unit")
      ->check(real_between(0, kWeek))
      ->capture_default_str();
  command.add_option("--worker-ca", workers.ca_file,
                     "The certificate that theirs go back to; it turns TLS on for loopback too");
  command.add_option("--worker-token-file", workers.token_file, "Holds the token that they ask for");
}

}  // namespace

void spell_out_convert_flags(std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments[0] != "convert") return;
  for (std::string& argument : arguments) {
    for (const auto& [letters, name] : kTwoLetterFlags) {
      if (argument.substr(0, argument.find('=')) == letters) argument.replace(0, letters.size(), name);
    }
  }
}

void add_convert_command(CLI::App& app, int& status) {
  const auto flags = std::make_shared<ConvertFlags>();
  CLI::App& command = *app.add_subcommand("convert", "Quantize a model to EXL2, EXL3, GPTQ or AWQ, or resume that");
  command.add_option("-o,--out_dir", flags->request.out_dir, "The job's folder")->required();
  add_job_options({command, flags->request.given});
  command.add_flag("--no_resume", flags->request.no_resume,
                   JobOptions::short_form("--no_resume") + "Remove what a job wrote there, and start again");
  command.add_flag("--allow-misread", flags->request.allows_misread,
                   "Write EXL2 or EXL3 even of a model that the format's only loader gets wrong");
  command
      .add_option("--gpu_rows", flags->pipeline.runtime.resident_rows,
                  JobOptions::short_form("--gpu_rows") + "Rows of hidden states that stay on the device [16]")
      ->check(CLI::NonNegativeNumber);
  flags->pipeline.add_to(command);
  add_worker_options(command, flags->workers);
  command.callback([flags, &command, &status] { status = run_convert(*flags, command.count("--device") != 0); });
}

}  // namespace quantcheck::cli
