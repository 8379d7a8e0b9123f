#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"
#include "golden/golden_set.hpp"
#include "reference/files.hpp"

namespace quantcheck::cli {
namespace {

struct MakeFlags {
  std::vector<std::string> contracts{"*"};
  std::string folder;
  std::vector<Index> shape;
  std::string json;
  GoldenOptions options;
};

void run_make(MakeFlags flags) {
  require_writable(flags.json);
  for (const std::string& glob : flags.contracts) {
    require(std::ranges::any_of(all_contracts(),
                                [&](const Contract& contract) { return matches_glob(glob, contract.name); }),
            "no contract matches '{}'; `quantcheck list` shows them", glob);
  }
  for (const Contract& contract : all_contracts()) {
    if (std::ranges::any_of(flags.contracts,
                            [&](const std::string& glob) { return matches_glob(glob, contract.name); }))
      flags.options.contracts.push_back(&contract);
  }
  if (!flags.shape.empty()) flags.options.fixed = {{"k", flags.shape[0]}, {"n", flags.shape[1]}, {"keep_shape", 1}};
  const nlohmann::ordered_json manifest = make_golden_set(flags.folder, flags.options);
  if (!flags.json.empty()) write_json(flags.json, manifest);
  fmt::print("Wrote {} cases and their manifest to {}\n", manifest.at("cases").size(), flags.folder);
}

struct VerifyFlags {
  std::string folder;
  SubjectFlags subjects;
  std::string json;
};

int run_verify(const VerifyFlags& flags) {
  require_writable(flags.json);
  const std::vector<GoldenCase> cases = load_golden_set(flags.folder);
  const Selection selection = select_subjects(flags.subjects);
  Reporter reporter(selection, {});

  auto mismatches = nlohmann::ordered_json::array();
  for (const GoldenCase& golden : cases) {
    const std::optional<std::string> mismatch = verify_against_reference(golden.stored);
    if (!mismatch) continue;
    fmt::print("{:<10} {}: {}\n", "fail", golden.file, *mismatch);
    mismatches.push_back({{"file", golden.file}, {"message", *mismatch}});
  }
  fmt::print("The references agree with {} of {} cases.\n", cases.size() - mismatches.size(), cases.size());

  for (Subject* subject : selection.subjects) {
    // A kernel that was asked for by name, and has no case here, is reported as unchecked.
    const bool has_case = std::ranges::any_of(
        cases, [&](const GoldenCase& golden) { return golden.stored.contract->name == subject->info().contract; });
    if (has_case || !flags.subjects.subjects.empty()) reporter.add(verify_kernel(*subject, cases));
  }
  return reporter.finish({flags.json}, {{"golden_cases", cases.size()}, {"reference_mismatches", mismatches}},
                         mismatches.empty() ? Status::kPassed : Status::kFault);
}

void add_make_command(CLI::App& golden) {
  constexpr int kMostCases = 48;  // What the smallest contract draws at the quick level.
  constexpr Index kLargestSide = 32768;
  const auto flags = std::make_shared<MakeFlags>();
  flags->options.cases = 4;
  CLI::App& command = *golden.add_subcommand("make", "Write seeded cases with the references' outputs");
  command.add_option("contracts", flags->contracts, "Globs; by default all contracts");
  command.add_option("-o,--output", flags->folder, "The folder to write")->required();
  command.add_option("--cases", flags->options.cases, "For each contract")
      ->check(CLI::Range(1, kMostCases))
      ->capture_default_str();
  command.add_option("--shape", flags->shape, "KxN, rounded up to what each format allows; by default shapes vary")
      ->delimiter('x')
      ->expected(2)
      ->allow_extra_args(false)
      ->check(CLI::Range(Index{1}, kLargestSide));
  add_seed_flag(command, flags->options.seed, "The same seed gives the same cases");
  command.add_flag("--force", flags->options.replace, "Replace a set that is already there");
  command.add_option("--json", flags->json, "Also write the manifest to this file");
  command.callback([flags] { run_make(*flags); });
}

}  // namespace

void add_golden_command(CLI::App& app, int& status) {
  CLI::App& golden = *app.add_subcommand("golden", "Write or verify golden tensors");
  golden.require_subcommand(1);
  add_make_command(golden);

  const auto flags = std::make_shared<VerifyFlags>();
  CLI::App& verify = *golden.add_subcommand("verify", "Check a set against the references and the kernels");
  verify.add_option("folder", flags->folder, "The folder with manifest.json")->required();
  verify.add_option("--json", flags->json, "Also write the report to this file");
  flags->subjects.add_to(verify, [flags, &status] { status = run_verify(*flags); });
}

}  // namespace quantcheck::cli
