// `declare`.
#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "device/process.hpp"
#include "io/files.hpp"
#include "properties/declare/redeclared.hpp"
#include "properties/report/declaration.hpp"

namespace quantcheck::cli {
namespace {

struct DeclareFlags {
  SubjectFlags subjects;
  std::string level = "quick";
  std::uint64_t seed = 1;
  std::string failures = "quantcheck-failures";
  OutputFile json = OutputFile::json("quantcheck-declarations");
};

// Empty if there is nothing to declare. A kernel with senseless rules does not keep the others from their turn.
std::optional<FoundDeclaration> declare_or_explain(Subject& subject, const CheckOptions& options) {
  const KernelInfo& kernel = subject.info();
  try {
    if (reading(kernel_place(kernel), [&] { return contract_of(kernel).arithmetic_keys.empty(); })) return std::nullopt;
    return find_declaration(subject, options);
  } catch (const InputError& error) {
    return FoundDeclaration{report_without_cases(kernel, {FindingKind::kBadInput, error.what(), Status::kBadInput})};
  }
}

// A line from a GPU must hold on the simulator too, since `check` asks both.
void confirm_on_simulator(KernelReport& report, const Selection& on_gpu, const std::optional<Selection>& simulated,
                          const CheckOptions& options) {
  Subject* twin = simulated_twin(report, on_gpu, simulated);
  if (twin == nullptr) return;
  RememberedRuns runs(*twin);
  Redeclared kernel(runs, report.kernel.arithmetic);
  report.add_simulated(check_kernel(kernel, options));
}

int run_declare(DeclareFlags flags) {
  require_folder_for_failures(flags.failures);
  std::vector<std::string> inputs = flags.subjects.inputs();
  inputs.push_back(flags.failures);
  require_safe({{&flags.json}, inputs});
  keep_freed_memory();
  const Level level = flags.level == "deep" ? Level::kDeep : Level::kQuick;
  if (!flags.subjects.timeout_seconds && level == Level::kQuick) flags.subjects.timeout_seconds = kQuickTimeoutSeconds;
  const Selection selection = select_subjects(flags.subjects);
  const std::optional<Selection> simulated = select_for_simulator(selection, flags.subjects);
  CheckOptions options{.level = level,
                       .seed = flags.seed,
                       .pass_over_hazards = true,
                       .jobs = flags.subjects.jobs,
                       .suppressions = selection.suppressions};

  const Reporter reporter(selection, flags.failures);
  const DeviceKind device = selection.runner->device();
  auto entries = nlohmann::ordered_json::array();
  Status status = Status::kPassed;
  for (Subject* subject : selection.subjects) {
    const KernelInfo& kernel = subject->info();
    options.on_progress = [&](std::size_t done, std::size_t total) {
      Reporter::show_progress(kernel.name, done, total);
    };
    if (std::optional<FoundDeclaration> found = declare_or_explain(*subject, options)) {
      confirm_on_simulator(found->report, selection, simulated, options);
      status = worse(status, found->report.status());
      entries.push_back(declaration_to_json(kernel, *found, reporter.save_and_describe(found->report)));
    } else {
      entries.push_back(nothing_to_declare(kernel));
    }
    print_text(declaration_to_text(entries.back(), R"(.arithmetic = "{}",)", device));
  }
  flags.json.write_json(
      {{"format", flags.json.mark()}, {"version", 1}, {"device", device}, {"seed", flags.seed}, {"kernels", entries}});
  return static_cast<int>(status);
}

}  // namespace

void add_declare_command(CLI::App& app, int& status) {
  const auto flags = std::make_shared<DeclareFlags>();
  CLI::App& command = *app.add_subcommand("declare", "Find the tightest arithmetic that a kernel meets");
  flags->subjects.add_to(command, [flags, &status] { status = run_declare(*flags); });
  command.add_option("--level", flags->level, "That of the check which the line must pass")
      ->check(CLI::IsMember({"quick", "deep"}))
      ->capture_default_str();
  add_seed_flag(command, flags->seed, "Decides the cases, their data and the simulator's schedule");
  command.add_option("--failures", flags->failures, "The folder for failing cases")->capture_default_str();
  flags->json.add_to(command, "Also write what was found to this file");
}

}  // namespace quantcheck::cli
