// `infer` and `perplexity`.
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/pipeline.hpp"
#include "cli/reporter.hpp"
#include "quant/infer/generate.hpp"
#include "quant/infer/perplexity.hpp"

namespace quantcheck::cli {
namespace {

constexpr Index kMostModelTokens = Index{1} << 20;

struct ModelFlags {
  PipelineFlags pipeline;
  std::string model;

  std::optional<std::string> prompt;
  std::vector<int> prompt_ids;
  quant::Sampling sampling;

  std::string text;
  std::string column = "text";
  std::optional<Index> rows;
  std::optional<Index> length;
  std::string against;
  OutputFile logits{"--logits", {OutputKind::kSafetensors, "logits"}};
};

void warn_of_length(const quant::Model& model, Index length, const char* what) {
  if (const std::string text = model.architecture.length_warning(length, what); !text.empty()) warn(text);
}

void report_activations(const quant::Model& model, nlohmann::ordered_json& report) {
  for (const std::string& note : model.notes_on_activations()) {
    say(note + ".");
    report["activations"].push_back(note);
  }
}

void require_safe_files(const ModelFlags& flags) {
  CommandFiles files{{&flags.pipeline.json, &flags.logits}, flags.pipeline.kernels, {flags.model, flags.against}};
  files.inputs.push_back(flags.text);
  require_safe(files);
}

int run_infer(const ModelFlags& flags) {
  require_safe_files(flags);
  require(flags.prompt || !flags.prompt_ids.empty(), "--prompt or --prompt-ids is missing");
  const quant::TextHelper helper(flags.pipeline.runtime.installation);
  const quant::Model model(helper.find_model(flags.model));
  std::ranges::for_each(model.warnings(), warn);
  const std::vector<int> prompt = flags.prompt ? helper.encode(model, *flags.prompt) : flags.prompt_ids;
  quant::require_tokens(prompt, model.architecture, "the prompt");
  if (!model.architecture.is_gpt2) warn_of_length(model, std::ssize(prompt), "the prompt");
  Pipeline pipeline(flags.pipeline);
  const quant::Generation result = generate(pipeline.runtime, model, prompt, flags.sampling);

  if (std::ssize(prompt) <= model.architecture.context)
    warn_of_length(model, std::ssize(prompt) + std::ssize(result.tokens) - 1, "the prompt with what followed");
  nlohmann::ordered_json report{{"model", flags.model}, {"prompt_ids", prompt}, {"token_ids", result.tokens}};
  std::vector<int> all = prompt;
  all.insert(all.end(), result.tokens.begin(), result.tokens.end());
  if (flags.prompt) report["text"] = helper.decode(model, all);
  show("{}\n", flags.prompt ? json_text(report, "text") : fmt::format("{}", fmt::join(all, " ")));
  const bool is_timed = pipeline.runtime.device.kind != DeviceKind::kSim;
  const std::size_t later = result.tokens.size() - 1;
  const double rate = later == 0 ? 1 / result.prompt_seconds : static_cast<double>(later) / result.later_seconds;
  report["tokens_per_second"] = is_timed ? nlohmann::ordered_json(rate) : nullptr;
  report["first_token_seconds"] = is_timed ? nlohmann::ordered_json(result.prompt_seconds) : nullptr;
  say(fmt::format(
      "Generated {} tokens; {}", result.tokens.size(),
      is_timed ? fmt::format("the first after {:.2f} s, then {:.1f} tokens per second", result.prompt_seconds, rate)
               : "the simulator gives no tokens per second"));
  report_activations(model, report);
  return pipeline.finish(report);
}

void report_comparison(const quant::Comparison& comparison, nlohmann::ordered_json& report) {
  const quant::ModuleError* departure = comparison.first_departure();
  report.update(
      {{"original_perplexity", comparison.original_perplexity},
       {"kl_divergence", comparison.divergence},
       {"top_token_agreement", comparison.agreement},
       {"first_departure", departure == nullptr ? nlohmann::ordered_json() : nlohmann::ordered_json(departure->key)}});
  for (const quant::ModuleError& module : comparison.modules)
    report["modules"].push_back({{"name", module.key}, {"error", module.error}});
  say(fmt::format("The original's: {:.4f}. KL divergence: {:.6f}. The same likeliest token: {:.1f}%",
                  comparison.original_perplexity, comparison.divergence, 100 * comparison.agreement));
  const quant::ModuleError& worst = *std::ranges::max_element(comparison.modules, {}, &quant::ModuleError::error);
  say(departure == nullptr
          ? fmt::format("No layer departs. The largest error is {:.4f}, in {}", worst.error, worst.key)
          : fmt::format("The first layer that departs: {}, with an error of {:.4f}", departure->key, departure->error));
}

int run_perplexity(const ModelFlags& flags) {
  constexpr Index kRows = 32;
  constexpr Index kLength = 512;
  require_safe_files(flags);
  const quant::TextHelper helper(flags.pipeline.runtime.installation);
  const quant::TextFile text(flags.text, flags.column);
  const quant::Model model(helper.find_model(flags.model));
  std::ranges::for_each(model.warnings(), warn);
  const auto original =
      flags.against.empty() ? nullptr : std::make_unique<const quant::Model>(helper.find_model(flags.against));
  const quant::TokenRows tokens =
      text.read(helper, model, flags.rows.value_or(text.default_rows(kRows)),
                flags.length.value_or(text.default_length(kLength, model.architecture)),
                flags.rows ? quant::TextFile::Shortage::kRefused : quant::TextFile::Shortage::kFewerRows);
  warn_of_length(model, tokens.cols(), "a row");
  Pipeline pipeline(flags.pipeline);
  const bool keeps_logits = !flags.logits.path().empty();
  quant::Score score = score_model(pipeline.runtime, model, tokens, {original.get(), keeps_logits, ProgressBar()});
  nlohmann::ordered_json report{{"model", flags.model},
                                {"rows", tokens.rows()},
                                {"length", tokens.cols()},
                                {"predictions", score.predictions},
                                {"perplexity", score.perplexity}};
  say(fmt::format("Perplexity: {:.4f}, on {} rows of {} tokens", score.perplexity, tokens.rows(), tokens.cols()));
  report_activations(model, report);
  if (score.comparison) report_comparison(*score.comparison, report);
  if (keeps_logits) {
    TensorMap tensors{{"input_ids", to_tensor(DType::kI64, tokens)}};
    tensors["logits"] = std::move(score.logits);
    flags.logits.write(serialize_safetensors(tensors, flags.logits.marked({})));
  }
  const bool departs = score.comparison && score.comparison->first_departure() != nullptr;
  return pipeline.finish(report, departs ? Status::kFault : Status::kPassed);
}

CLI::App& add_model_command(CLI::App& app, const char* name, const char* summary, ModelFlags& flags) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.add_option("model", flags.model, "A folder, quantized or not, or a name on the hub")->required();
  flags.pipeline.add_to(command);
  return command;
}

}  // namespace

void add_infer_command(CLI::App& app, int& status) {
  constexpr double kHottest = 100;
  const auto flags = std::make_shared<ModelFlags>(ModelFlags{{OutputFile::json("quantcheck-infer-report")}});
  quant::Sampling& sampling = flags->sampling;
  CLI::App& command = add_model_command(app, "infer", "Continue a prompt", *flags);
  CLI::Option* prompt = command.add_option("-p,--prompt", flags->prompt, "The text");
  command.add_option("--prompt-ids", flags->prompt_ids, "Or its tokens, such as 1,2,3; these need no tokenizer")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes(prompt);
  command.add_option("-n,--tokens", sampling.tokens, "The most to generate")
      ->check(CLI::Range(Index{1}, kMostModelTokens))
      ->capture_default_str();
  CLI::Option* temperature = command
                                 .add_option("--temperature", sampling.temperature,
                                             "Sample; without it, or at 0, the likeliest token is taken")
                                 ->check(real_between(0, kHottest) | CLI::IsMember({0.0}));
  command.add_option("--top-k", sampling.top_k, "Sample among so many likeliest tokens")
      ->check(CLI::NonNegativeNumber)
      ->needs(temperature);
  command.add_option("--top-p", sampling.top_p, "And among the fewest that have this share of the probability")
      ->check(real_between(0, 1))
      ->needs(temperature);
  add_seed_flag(command, sampling.seed, "For sampling");
  command.add_flag("--ignore-eos", sampling.ignores_end, "Go on after an end token");
  command.callback([flags, &status] { status = run_infer(*flags); });
}

void add_perplexity_command(CLI::App& app, int& status) {
  const auto flags = std::make_shared<ModelFlags>(ModelFlags{{OutputFile::json("quantcheck-perplexity-report")}});
  CLI::App& command =
      add_model_command(app, "perplexity", "Score a model on a text, alone or against its original", *flags);
  command.add_option("--text", flags->text, ".parquet, .json, .jsonl, plain text, or .safetensors with input_ids")
      ->required();
  command.add_option("--column", flags->column, "The text's column in Parquet or JSON")->capture_default_str();
  command.add_option("--rows", flags->rows, "Rows from the text's beginning [32, or all that it has]")
      ->check(CLI::Range(Index{1}, kMostModelTokens));
  command.add_option("--length", flags->length, "Tokens in each [512, or all that the model and the file have]")
      ->check(CLI::Range(Index{2}, kMostModelTokens));
  command.add_option("--against", flags->against,
                     "The unquantized model: adds KL divergence and the first layer that departs");
  flags->logits.add_to(command, "Write input_ids and their logits to this safetensors file");
  command.callback([flags, &status] { status = run_perplexity(*flags); });
}

}  // namespace quantcheck::cli
