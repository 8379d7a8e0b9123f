// Prints each planted fault against the check that caught it and the cause that was named. Usage: fault_table [SEED]
#include "properties/planted_faults.hpp"

namespace quantcheck {
namespace {

constexpr double kLeastNamedShare = 0.8;

bool print_fault_table(std::uint64_t seed) {
  const Installation installation{Installation::of_this_process().program.parent_path() / "quantcheck"};
  const std::vector<PlantedFault> faults = read_planted_faults(QUANTCHECK_SOURCE_DIR "/faults/faults.json");
  int caught = 0;
  int wrong_results = 0;
  int named = 0;
  int misnamed = 0;
  fmt::print("{:<32} {:<6} {:<18} {}\n", "Fault", "Level", "Caught as", "Named cause");
  for (const PlantedFault& fault : faults) {
    const KernelReport report = fault.check(installation, seed);
    const bool as_expected = has_kind(report.findings, fault.caught_as);
    const std::string& cause = report.diagnosis.cause;
    const bool is_wrong_result = fault.caught_as == FindingKind::kWrongResult;
    caught += report.status() == Status::kFault ? 1 : 0;
    wrong_results += is_wrong_result ? 1 : 0;
    named += !cause.empty() && cause == fault.cause ? 1 : 0;
    misnamed += !cause.empty() && cause != fault.cause ? 1 : 0;
    std::string kind = as_expected ? name_of(fault.caught_as) : "MISSED";
    if (!as_expected && report.status() == Status::kFault) kind = name_of(report.findings.front().kind);
    fmt::print("{:<32} {:<6} {:<18} {}{}\n", fault.name, fault.deep ? "deep" : "quick", kind,
               cause.empty() && is_wrong_result ? "none" : cause,
               cause.empty() || cause == fault.cause ? "" : " (WRONG)");
    std::fflush(stdout);
  }
  fmt::print("Caught: {} of {}. Of the {} with a wrong result, {} got the right cause, and {} a wrong one.\n", caught,
             faults.size(), wrong_results, named, misnamed);
  return caught == std::ssize(faults) && misnamed == 0 && named >= kLeastNamedShare * wrong_results;
}

}  // namespace
}  // namespace quantcheck

int main(int count, char** arguments) {
  try {
    return quantcheck::print_fault_table(count > 1 ? std::stoull(arguments[1]) : 1) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fault_table: %s\n", error.what());
    return 2;
  }
}
