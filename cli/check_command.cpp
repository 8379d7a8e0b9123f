// `check` and `replay`.
#include <atomic>
#include <regex>

#include "cli/baseline.hpp"
#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "device/ordered_work.hpp"
#include "device/process.hpp"
#include "properties/format_text.hpp"
#include "properties/regressions.hpp"

namespace quantcheck::cli {
namespace {

using std::chrono::steady_clock;

struct CheckFlags {
  SubjectFlags subjects;
  std::string level = "quick";
  std::uint64_t seed = 1;
  std::string model;
  int layers = 3;
  ReportFiles reports;
  std::string failures = "quantcheck-failures";
  std::string baseline;
  std::string corpus;
  std::string shard;
  std::optional<double> time_budget;
};

struct Verdict {
  KernelReport report;
  std::vector<std::string> functions;  // Of its plug-in.
};

// A kernel with senseless declarations does not keep the others from being judged.
KernelReport check_or_explain(Subject& subject, const CheckOptions& options) {
  try {
    return check_kernel(subject, options);
  } catch (const InputError& error) {
    return report_without_cases(subject.info(), {FindingKind::kBadInput, error.what(), Status::kBadInput});
  }
}

CheckOptions check_options(const CheckFlags& flags) {
  CheckOptions options{
      .level = flags.level == "deep" ? Level::kDeep : Level::kQuick, .seed = flags.seed, .pass_over_hazards = true};
  if (!flags.shard.empty()) {
    std::smatch match;
    require(std::regex_match(flags.shard, match, std::regex("([1-9][0-9]{0,5})/([0-9]{1,6})")) &&
                std::stoi(match[1]) <= std::stoi(match[2]),
            "--shard must be I/N, with I from 1 to N, not '{}'", flags.shard);
    options.shard = std::stoul(match[1]) - 1;
    options.shards = std::stoul(match[2]);
  }
  if (!flags.model.empty()) options.model_layers = load_model_layers(flags.model, flags.layers, flags.seed);
  if (!flags.corpus.empty()) options.corpus = load_corpus(flags.corpus);
  return options;
}

// Without subjects of its own, the run takes the baseline's built-in kernels, with any that are new among them.
SubjectFlags subjects_like(const Baseline& baseline, const std::string& file, SubjectFlags flags) {
  flags.default_to_card_of(baseline.provenance);
  if (!flags.subjects.empty()) return flags;

  const bool takes_only = flags.only == "*" && baseline.only != "*";
  if (!baseline.provenance.files.empty() || std::ranges::any_of(baseline.globs, names_a_file)) {
    std::vector<std::string> arguments = baseline.globs;
    if (takes_only) arguments.push_back("--only=" + baseline.only);
    std::ranges::copy(arguments_for(baseline.provenance), std::back_inserter(arguments));
    refuse_code_named_by(file, arguments);
  }
  flags.subjects = baseline.globs;
  if (takes_only) flags.only = baseline.only;
  flags.may_select_nothing = true;
  return flags;
}

// A built-in kernel is not lost by being left out of the run.
void add_lost_kernels(const Baseline& baseline, const Selection& selection, const std::string& only,
                      Reporter& reporter) {
  const auto& loaded = selection.runner->subjects();
  const bool has_builtin =
      std::ranges::any_of(loaded, [&](const auto& subject) { return file_of(selection, subject->info()) == kBuiltIn; });
  for (const KernelReport& old : baseline.kernels) {
    const bool is_loaded =
        std::ranges::any_of(loaded, [&](const auto& subject) { return subject->info().name == old.kernel.name; });
    if (!is_loaded && matches_kernel(only, old.kernel) && (has_builtin || old.kernel.plugin != kBuiltIn))
      reporter.add(lost_kernel(old));
  }
}

// A corpus that none of the kernels can take has checked nothing.
Status judge_use_of_corpus(const std::vector<Case>& corpus, const Selection& selection) {
  for (const Case& stored : corpus) {
    const auto takes_it = [&](const Subject* subject) { return is_for(stored, subject->info()); };
    if (std::ranges::any_of(selection.subjects, takes_it)) return Status::kPassed;
  }
  if (corpus.empty()) return Status::kPassed;
  say("No case in the corpus is for the contract and format of any of these kernels.");
  return Status::kUnchecked;
}

// A baseline is an input. It gives way only to a report that has passed, and has judged all of its cases again.
void keep_baseline_unless_renewed(const Baseline& baseline, const std::vector<KernelReport>& reports, Status status,
                                  OutputFile& json) {
  if (status == Status::kPassed && baseline.is_covered_by(reports)) return;
  say(fmt::format("The baseline {} stays as it was, since this run {}.", json.path(),
                  status == Status::kPassed ? "left out some of its cases" : "did not pass"));
  json = OutputFile::json(kReportFormat);
}

void require_safe_files(const CheckFlags& flags) {
  CommandFiles files{flags.reports.all(), flags.subjects.inputs(), {flags.model}};
  require_folder_for_failures(flags.failures);
  files.inputs.push_back(flags.failures);
  require_safe(files);
  require_safe({{&flags.reports.junit, &flags.reports.html}, {flags.baseline}});
}

int run_check(CheckFlags flags, const CLI::App& command) {
  const steady_clock::time_point start = steady_clock::now();
  require_safe_files(flags);
  keep_freed_memory();
  std::optional<Baseline> baseline;
  if (!flags.baseline.empty()) {
    baseline = load_baseline(flags.baseline);
    if (command.count("--seed") == 0) flags.seed = baseline->seed;
    if (command.count("--level") == 0) flags.level = baseline->level;
  }
  CheckOptions options = check_options(flags);
  if (!flags.subjects.timeout_seconds && options.level == Level::kQuick && flags.model.empty())
    flags.subjects.timeout_seconds = kQuickTimeoutSeconds;
  if (baseline) flags.subjects = subjects_like(*baseline, flags.baseline, flags.subjects);
  const Selection selection = select_what_loads(flags.subjects);
  const std::optional<Selection> simulated = select_for_simulator(selection, flags.subjects);
  options.suppressions = selection.suppressions;
  options.jobs = flags.subjects.jobs;

  Reporter reporter(selection, flags.failures);
  for (const ModelLayer& layer : options.model_layers)
    say(fmt::format("Layer: {}, K = {}, N = {}", layer.name, layer.weights.rows(), layer.weights.cols()));
  if (baseline) add_lost_kernels(*baseline, selection, flags.subjects.only, reporter);
  const std::vector<Subject*>& subjects = selection.subjects;
  std::atomic<std::size_t> reported = 0;
  const auto check_one = [&](std::size_t i) -> Verdict {
    Subject& subject = *subjects[i];
    CheckOptions own = options;
    if (flags.time_budget) {
      // Each kernel gets an equal share of what is left.
      const auto left = start + std::chrono::duration<double>(*flags.time_budget) - steady_clock::now();
      const auto share = left / static_cast<double>(subjects.size() - i);
      own.deadline = steady_clock::now() + std::chrono::duration_cast<steady_clock::duration>(share);
      if (left.count() <= 0)
        return {report_without_cases(
            subject.info(), {FindingKind::kNoCase, "the time budget ran out before its turn", Status::kUnchecked})};
    }
    own.on_progress = [&](std::size_t done, std::size_t total) {
      if (i == reported) Reporter::show_progress(subject.info().name, done, total);
    };
    if (baseline) own.baseline = baseline->find(subject.info(), file_of(selection, subject.info()));
    KernelReport report = check_or_explain(subject, own);
    Subject* twin = simulated_twin(report, selection, simulated);
    own.baseline = nullptr;
    if (twin != nullptr) report.add_simulated(check_or_explain(*twin, own));
    return {std::move(report), (twin == nullptr ? &subject : twin)->functions()};
  };
  // Parts of a check use one core, so the next kernel takes the others. Shares of time need one kernel at a time.
  const int kernels_at_once = options.jobs > 1 && !flags.time_budget ? 2 : 1;
  std::vector<KernelReport> judged;
  run_in_order(subjects.size(), kernels_at_once, check_one, [&](std::size_t /*i*/, const Verdict& verdict) {
    reporter.add(verdict.report, verdict.functions);
    judged.emplace_back(KernelReport{verdict.report.kernel}).judged = verdict.report.judged;
    ++reported;
    return true;
  });
  nlohmann::ordered_json document{{"seed", flags.seed},
                                  {"level", flags.level},
                                  {"provenance", provenance_to_json(selection.provenance)},
                                  {"globs", flags.subjects.globs()},
                                  {"only", flags.subjects.only}};
  if (!flags.shard.empty()) document["shard"] = flags.shard;
  const Status corpus_status = judge_use_of_corpus(options.corpus, selection);
  if (baseline && is_same_file(flags.baseline, flags.reports.json.path()))
    keep_baseline_unless_renewed(*baseline, judged, worse(reporter.status(), corpus_status), flags.reports.json);
  return reporter.finish(flags.reports, document, corpus_status);
}

struct ReplayFlags {
  std::string file;
  SubjectFlags subjects;
  ReportFiles reports;
  bool bare = false;
};

int run_replay(ReplayFlags flags) {
  std::vector<std::string> inputs = flags.subjects.inputs();
  inputs.push_back(flags.file);
  require_safe({flags.reports.all(), inputs});
  const Case stored = load_case(flags.file);
  const bool as_saved = flags.subjects.subjects.empty() && !stored.kernel.empty();
  if (as_saved && !stored.is_builtin) {
    // Only cases of 0.1.0 name their files. Otherwise the user fills them in.
    const bool has_files = !stored.provenance.files.empty();
    refuse_code_named_by(fmt::format("{}, which {} failed,", flags.file, stored.kernel),
                         has_files ? arguments_for(stored.provenance) : std::vector<std::string>{"SOURCE_OR_PLUGIN"});
  }
  flags.subjects.default_to_card_of(stored.provenance);
  Selection selection = select_subjects(flags.subjects);
  std::erase_if(selection.subjects, [&](const Subject* subject) {
    return subject->info().contract != stored.contract->name || (as_saved && subject->info().name != stored.kernel);
  });
  require(!selection.subjects.empty(), "{} is a case for {}, and no such kernel was found", flags.file,
          as_saved ? stored.kernel : stored.contract->name);
  const KernelInfo& first = selection.subjects.front()->info();
  std::erase_if(selection.subjects, [&](const Subject* subject) { return !is_for(stored, subject->info()); });
  require(!selection.subjects.empty(), "{} cannot run on {}: {}", flags.file, first.name,
          describe_other_format(stored.contract->format, first.format));

  drop_unneeded_builtins(selection, {&stored});

  Reporter reporter(selection, {});
  // A sanitizer is there for the GPU's run.
  const std::optional<Selection> simulated =
      flags.bare ? std::nullopt : select_for_simulator(selection, flags.subjects);
  const auto replay = [&](Subject& subject) {
    return replay_case(subject, stored, {.bare = flags.bare, .suppressions = selection.suppressions});
  };
  for (Subject* subject : selection.subjects) {
    KernelReport report = replay(*subject);
    Subject* twin = simulated_twin(report, selection, simulated);
    if (twin != nullptr && stored.is_sample) report = replay(*twin);
    if (twin != nullptr && !stored.is_sample) report.add_simulated(replay(*twin));
    reporter.add(report);
  }
  return reporter.finish(flags.reports, {{"seed", stored.seed}});
}

}  // namespace

void add_check_command(CLI::App& app, int& status) {
  constexpr int kMostLayers = 1000;
  constexpr double kLongestBudget = 1e6;
  const auto flags = std::make_shared<CheckFlags>();
  CLI::App& command = *app.add_subcommand("check", "Judge kernels against their contracts");
  flags->subjects.add_to(command, [flags, &command, &status] { status = run_check(*flags, command); });
  command.add_option("--level", flags->level, "deep has more and larger cases")
      ->check(CLI::IsMember({"quick", "deep"}))
      ->capture_default_str();
  add_seed_flag(command, flags->seed, "Decides the cases, their data and the simulator's schedule");
  CLI::Option* model =
      command.add_option("--model", flags->model, "Also judge on layers of this safetensors or GGUF file, or folder")
          ->check(CLI::ExistingPath);
  command.add_option("--layers", flags->layers, "How many of the model's layers")
      ->check(CLI::Range(1, kMostLayers))
      ->needs(model)
      ->capture_default_str();
  command.add_option("--baseline", flags->baseline,
                     "Rerun this earlier --json report's cases, and fail on what was lost since");
  command.add_option("--corpus", flags->corpus, "Replay the saved cases in this folder first")
      ->check(CLI::ExistingDirectory);
  command.add_option("--shard", flags->shard, "Run only share I of N of each kernel's cases")->type_name("I/N");
  command
      .add_option("--time-budget", flags->time_budget,
                  "Seconds for the whole run; cases that do not fit are left out and counted")
      ->check([](const std::string& text) {
        const double seconds = std::strtod(text.c_str(), nullptr);
        return seconds > 0 && seconds <= kLongestBudget
                   ? ""
                   : "it must be a number of seconds above 0, and at most a million";
      });
  command.add_option("--failures", flags->failures, "The folder for failing cases")->capture_default_str();
  flags->reports.add_to(command);
}

void add_replay_command(CLI::App& app, int& status) {
  const auto flags = std::make_shared<ReplayFlags>();
  CLI::App& command =
      *app.add_subcommand("replay", "Rerun a saved case, on the built-in kernel that failed it or on those given");
  command.add_option("case", flags->file, "A case file (.safetensors)")->required();
  flags->subjects.add_to(command, [flags, &status] { status = run_replay(*flags); });
  command.add_flag("--bare", flags->bare,
                   "Leave out guard zones and poison, which would hide faults from compute-sanitizer");
  flags->reports.add_to(command);
}

}  // namespace quantcheck::cli
