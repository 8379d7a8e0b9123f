#include <quantcheck/sim.h>

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"
#include "device/simulated_program.hpp"
#include "reference/files.hpp"

namespace quantcheck::cli {
namespace {

struct SimFlags {
  std::vector<std::string> program;
  std::string architecture;
  std::uint64_t seed = 1;
  int threads = 0;
  std::string json;
};

int run_sim(const SimFlags& flags, bool seeded) {
  constexpr int kSignalStatus = 128;  // As shells report a signal.
  require_writable(flags.json);
  Command command{flags.program};
  if (!flags.architecture.empty())
    command.environment[QC_SIM_ARCH_VARIABLE] = flags.architecture.substr(std::string_view("sm_").size());
  if (seeded) command.environment[QC_SIM_SEED_VARIABLE] = std::to_string(flags.seed);
  if (flags.threads != 0) command.environment[QC_SIM_THREADS_VARIABLE] = std::to_string(flags.threads);
  const SimulatedRun run = run_simulated(Installation::of_this_process(), command);

  // The program owns the standard output.
  Status status = Status::kPassed;
  auto findings = nlohmann::ordered_json::array();
  for (const Finding& finding : run.findings) {
    fmt::print(stderr, "quantcheck sim: {}: {}\n", finding.kind, finding.message);
    findings.push_back(finding_to_json(finding));
    status = worse(status, finding.severity);
  }
  fmt::print(stderr,
             "quantcheck sim: findings {}, launches {}, warp instructions {}, library calls {}; the program {}\n",
             run.findings.size(), run.launches, run.warp_instructions, run.library_calls, run.ending.describe());
  const int own_status = run.ending.signal != 0 ? kSignalStatus + run.ending.signal : run.ending.code;
  if (!flags.json.empty()) {
    write_json(flags.json, {{"format", "quantcheck-sim"},
                            {"version", 1},
                            {"device", "sim"},
                            {"program_status", own_status},
                            {"launches", run.launches},
                            {"warp_instructions", run.warp_instructions},
                            {"library_calls", run.library_calls},
                            {"findings", findings}});
  }
  return status == Status::kPassed ? own_status : static_cast<int>(status);
}

}  // namespace

void add_sim_command(CLI::App& app, int& status) {
  constexpr int kMostThreads = 256;
  const auto flags = std::make_shared<SimFlags>();
  flags->program = trailing_arguments();
  CLI::App& command =
      *app.add_subcommand("sim", "Run a program built with -cudart shared on the simulator, with all checks on");
  command.add_option("--arch", flags->architecture, "The simulated GPU; by default sm_80")
      ->check(CLI::IsMember({"sm_80", "sm_89", "sm_90"}));
  const CLI::Option* seed = add_seed_flag(command, flags->seed, "Decides the order of blocks, warps and atomics");
  command
      .add_option("--threads", flags->threads,
                  "Host threads; by default one for each core. Results do not depend on it")
      ->check(CLI::Range(1, kMostThreads));
  command.add_option("--json", flags->json, "Also write the findings and counts to this file");
  command.footer("Then: -- PROGRAM [ARGUMENTS...]");
  command.callback([flags, seed, &status] {
    require(!flags->program.empty(), "the program is missing: quantcheck sim [OPTIONS] -- PROGRAM [ARGUMENTS...]");
    status = run_sim(*flags, seed->count() != 0);
  });
}

}  // namespace quantcheck::cli
