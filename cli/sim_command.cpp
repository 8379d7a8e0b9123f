#include <quantcheck/sim.h>

#include <regex>

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"
#include "device/simulation/cards.hpp"
#include "device/simulation/simulated_program.hpp"
#include "io/files.hpp"
#include "properties/report/text.hpp"
#include "properties/source_places.hpp"
#include "reference/errors.hpp"

namespace quantcheck::cli {
namespace {

struct SimFlags {
  std::vector<std::string> program;
  std::string architecture;
  std::string card;
  std::string suppress;
  std::uint64_t seed = 1;
  int threads = 0;
  OutputFile json = OutputFile::json("quantcheck-sim");
};

void require_simulated_architecture(const std::string& architecture) {
  if (std::regex_match(architecture, std::regex("sm_1[0-9]{2}[af]?")))
    throw Unsupported(fmt::format("the simulator lacks Blackwell and later cards, such as {}", architecture));
  require(std::regex_match(architecture, std::regex("(sm_(80|89|90a?))?")),
          "--arch must be sm_80, sm_89, sm_90 or sm_90a, not '{}'", architecture);
}

int run_sim(const SimFlags& flags, bool seeded) {
  constexpr int kSignalStatus = 128;  // As shells report a signal.
  require_simulated_architecture(flags.architecture);
  std::vector<std::string> inputs = flags.program;
  inputs.push_back(flags.suppress);
  require_safe({{&flags.json}, inputs});
  Command command{flags.program};
  const Installation installation = Installation::of_this_process();
  const Suppressions suppressions = flags.suppress.empty() ? Suppressions() : load_suppressions(flags.suppress);
  command.environment = simulator_settings(installation, choose_card(flags.card, flags.architecture).card);
  if (seeded) command.environment[QC_SIM_SEED_VARIABLE] = std::to_string(flags.seed);
  if (flags.threads != 0) command.environment[QC_SIM_THREADS_VARIABLE] = std::to_string(flags.threads);
  const SimulatedRun run = run_simulated(installation, command);

  // The program owns the standard output.
  KernelReport report;
  std::vector<Finding> found = run.findings;
  set_aside_accepted(found, suppressions, report);
  report.findings = merge_by_cause(found);
  report.warnings = merge_by_cause(report.warnings);
  const nlohmann::ordered_json findings = findings_to_json(report);
  const auto tell = [](const std::string& text) { print_error(fmt::format("quantcheck sim: {}\n", text)); };
  for (const Detail& detail : describe_findings(findings)) tell(detail.label + ": " + detail.text);
  for (const std::string& entry : unmatched_entries(suppressions, report.suppressed)) tell(describe_unmatched(entry));
  tell(fmt::format("findings {}, launches {}, warp instructions {}, library calls {}; the program {}",
                   report.findings.size(), run.launches, run.warp_instructions, run.library_calls,
                   run.ending.describe()));

  const int own_status = run.ending.signal != 0 ? kSignalStatus + run.ending.signal : run.ending.code;
  nlohmann::ordered_json document{{"format", flags.json.mark()},       {"version", 1},
                                  {"device", DeviceKind::kSim},        {"program_status", own_status},
                                  {"launches", run.launches},          {"warp_instructions", run.warp_instructions},
                                  {"library_calls", run.library_calls}};
  document.update(findings);
  flags.json.write_json(document);
  return report.findings.empty() ? own_status : static_cast<int>(report.status());
}

}  // namespace

void add_sim_command(CLI::App& app, int& status) {
  constexpr int kMostThreads = 256;
  const auto flags = std::make_shared<SimFlags>();
  flags->program = trailing_arguments();
  CLI::App& command =
      *app.add_subcommand("sim", "Run a program built with -cudart shared on the simulator, with all checks on");
  command.add_option("--card", flags->card, "The card to simulate: a100, l4 or h100; by default a small sm_80");
  command.add_option("--arch", flags->architecture, "The card of this architecture: sm_80, sm_89, sm_90 or sm_90a");
  command.add_option("--suppress", flags->suppress, "A file of hazards to accept, each with a reason");
  const CLI::Option* seed = add_seed_flag(command, flags->seed, "Decides the order of blocks, warps and atomics");
  command
      .add_option("--threads", flags->threads,
                  "Host threads; by default one for each core. Results do not depend on it")
      ->check(CLI::Range(1, kMostThreads));
  flags->json.add_to(command, "Also write the findings and counts to this file");
  command.footer("Then: -- PROGRAM [ARGUMENTS...]");
  command.callback([flags, seed, &status] {
    require(!flags->program.empty(), "the program is missing: quantcheck sim [OPTIONS] -- PROGRAM [ARGUMENTS...]");
    status = run_sim(*flags, seed->count() != 0);
  });
}

}  // namespace quantcheck::cli
