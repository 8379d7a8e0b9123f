#include "device/simulation/simulated_program.hpp"

#include <quantcheck/sim.h>

#include <fstream>

#include "device/wire.hpp"
#include "io/files.hpp"
#include "io/scratch_folder.hpp"

namespace quantcheck {

SimulatedRun run_simulated(const Installation& installation, Command command) {
  const ScratchFolder scratch;
  // LD_PRELOAD cannot name a path with a space in it, which an installation may have.
  std::filesystem::create_directory_symlink(installation.simulator().parent_path(), scratch / "sim");
  std::string preloaded;
  for (const std::filesystem::path& stand_in : installation.stand_ins())
    preloaded += " " + (scratch / "sim" / stand_in.filename()).string();
  const char* inherited = std::getenv("LD_PRELOAD");
  command.environment["LD_PRELOAD"] = (inherited == nullptr ? "" : inherited) + preloaded;
  command.environment[QC_SIM_REPORT_VARIABLE] = scratch / "report";

  SimulatedRun run{wait_for(start_process(command))};
  bool started = false;
  std::ifstream report(scratch / "report");
  for (std::string line; std::getline(report, line);) {
    const Json event = parse_json(line);
    started = true;
    if (event.at("event") == "finding") run.findings.push_back(finding_from_wire(event));
    if (event.at("event") != "counts") continue;
    run.launches += event.at("launches").get<std::uint64_t>();
    run.warp_instructions += event.at("warp_instructions").get<std::uint64_t>();
    run.library_calls += event.at("library_calls").get<std::uint64_t>();
  }
  if (!started) {
    run.findings.push_back({FindingKind::kNotSimulated,
                            "the program " + run.ending.describe() +
                                " and never called libcudart.so, so nothing was checked; build it with -cudart shared",
                            Status::kUnchecked});
  }
  return run;
}

}  // namespace quantcheck
