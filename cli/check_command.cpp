// `check` and `replay`.
#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"

namespace quantcheck::cli {
namespace {

struct CheckFlags {
  SubjectFlags subjects;
  std::string level = "quick";
  std::uint64_t seed = 1;
  std::string model;
  int layers = 3;
  std::string json;
  std::string failures = "quantcheck-failures";
};

// A kernel with senseless declarations does not keep the others from being judged.
KernelReport check_or_explain(Subject& subject, const CheckOptions& options) {
  try {
    return check_kernel(subject, options);
  } catch (const InputError& error) {
    return {.kernel = subject.info(), .findings = {{"bad_input", error.what(), Status::kBadInput}}};
  }
}

int run_check(const CheckFlags& flags) {
  require_writable(flags.json);
  CheckOptions options{flags.level == "deep" ? Level::kDeep : Level::kQuick, flags.seed};
  if (!flags.model.empty()) options.model_layers = load_model_layers(flags.model, flags.layers, flags.seed);
  const Selection selection = select_subjects(flags.subjects);
  Reporter reporter(*selection.runner, flags.failures);
  for (const ModelLayer& layer : options.model_layers)
    fmt::print("Layer: {}, K = {}, N = {}\n", layer.name, layer.weights.rows(), layer.weights.cols());
  for (Subject* subject : selection.subjects) {
    options.on_progress = [&](std::size_t done, std::size_t total) {
      Reporter::show_progress(subject->info().name, done, total);
    };
    reporter.add(check_or_explain(*subject, options));
  }
  return reporter.finish(flags.json, {{"seed", flags.seed}, {"level", flags.level}});
}

struct ReplayFlags {
  std::string file;
  SubjectFlags subjects;
  std::string json;
};

int run_replay(ReplayFlags flags) {
  require_writable(flags.json);
  const Case stored = load_case(flags.file);
  const bool as_saved = flags.subjects.subjects.empty() && !stored.kernel.empty();
  if (as_saved && !stored.plugin.empty()) flags.subjects.subjects = {stored.plugin};
  Selection selection = select_subjects(flags.subjects);
  std::erase_if(selection.subjects, [&](const Subject* subject) {
    return subject->info().contract != stored.contract->name || (as_saved && subject->info().name != stored.kernel);
  });
  require(!selection.subjects.empty(), "{} is a case for {}, and no such kernel was found", flags.file,
          as_saved ? stored.kernel : stored.contract->name);

  Reporter reporter(*selection.runner, {});
  for (Subject* subject : selection.subjects) {
    KernelReport report{subject->info()};
    check_case(*subject, stored, report);
    require_some_case(report);
    reporter.add(report);
  }
  return reporter.finish(flags.json, {{"seed", stored.seed}});
}

}  // namespace

void add_check_command(CLI::App& app, int& status) {
  constexpr int kMostLayers = 1000;
  const auto flags = std::make_shared<CheckFlags>();
  CLI::App& command = *app.add_subcommand("check", "Judge kernels against their contracts");
  flags->subjects.add_all(command);
  command.add_option("--level", flags->level, "deep has more and larger cases")
      ->check(CLI::IsMember({"quick", "deep"}))
      ->capture_default_str();
  add_seed_flag(command, flags->seed, "Decides the cases, their data and the simulator's schedule");
  CLI::Option* model =
      command.add_option("--model", flags->model, "Also judge on layers of this safetensors file or folder")
          ->check(CLI::ExistingPath);
  command.add_option("--layers", flags->layers, "How many of the model's layers")
      ->check(CLI::Range(1, kMostLayers))
      ->needs(model)
      ->capture_default_str();
  command.add_option("--failures", flags->failures, "The folder for failing cases")->capture_default_str();
  command.add_option("--json", flags->json, "Also write the report to this file");
  command.callback([flags, &status] { status = run_check(*flags); });
}

void add_replay_command(CLI::App& app, int& status) {
  const auto flags = std::make_shared<ReplayFlags>();
  CLI::App& command = *app.add_subcommand("replay", "Rerun a saved case, on the kernel that failed it or on others");
  command.add_option("case", flags->file, "A case file (.safetensors)")->required();
  flags->subjects.add_all(command);
  command.add_option("--json", flags->json, "Also write the report to this file");
  command.callback([flags, &status] { status = run_replay(*flags); });
}

}  // namespace quantcheck::cli
