#include <fmt/ranges.h>

#include "cli/baseline.hpp"
#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"
#include "golden/declaration.hpp"
#include "golden/returned_outputs.hpp"
#include "io/files.hpp"

namespace quantcheck::cli {
namespace {

struct MakeFlags {
  std::vector<std::string> contracts{"*"};
  std::string format;
  std::string folder;
  std::vector<Index> shape;
  std::vector<std::string> dtypes;
  std::string declaration;
  bool raw = false;
  std::string order = "row";
  OutputFile json = OutputFile::json(kGoldenSetFormat);
  GoldenOptions options;
};

void run_make(MakeFlags flags) {
  require(flags.shape.size() != 1 && flags.shape.size() <= 3, "--shape must be KxN or MxKxN");
  require_safe({{&flags.json}, {flags.declaration, flags.folder}});
  for (const std::string& glob : flags.contracts) {
    require(std::ranges::any_of(all_contracts(),
                                [&](const Contract& contract) { return matches_glob(glob, contract.name); }),
            "no contract matches '{}'; `quantcheck list` shows them", glob);
  }
  GoldenOptions& options = flags.options;
  for (const Contract& contract : all_contracts()) {
    // A glob passes over what cannot be split, or takes no format. A contract that is named is refused with the reason.
    const bool suits = (options.ranks == 1 || contract.can_split()) && (flags.format.empty() || contract.in_format);
    const auto selects = [&](const std::string& glob) {
      return glob == contract.name || (suits && matches_glob(glob, contract.name));
    };
    if (std::ranges::any_of(flags.contracts, selects))
      options.contracts.push_back(&find_contract(contract.name, flags.format));
  }
  require(!options.contracts.empty() || options.ranks > 1,
          "--format needs a contract whose kernels declare one, such as scaled.matmul");
  require(!options.contracts.empty(), "--tp needs gptq.matmul or awq.matmul");
  if (!flags.declaration.empty()) {
    const Declaration declared = read_declaration(flags.declaration);
    options.fixed = declared.fixed;
    // Files hold dense tensors, and an empty product tells a porter nothing.
    options.accepts = declared.accepts + (flags.shape.size() == 3 ? " strided=0" : " strided=0 m>=1");
  }
  if (!flags.dtypes.empty()) options.accepts += fmt::format(" dtype={}", fmt::join(flags.dtypes, ","));
  if (!flags.shape.empty())
    options.fixed.insert({{"k", flags.shape.end()[-2]}, {"n", flags.shape.back()}, {"keep_shape", 1}});
  if (flags.shape.size() == 3) options.fixed.insert({{"m", flags.shape[0]}, {"rows", "given"}});
  if (flags.raw) options.raw = flags.order == "row" ? RawOrder::kRowMajor : RawOrder::kColumnMajor;
  const nlohmann::ordered_json manifest = make_golden_set(flags.folder, flags.options);
  flags.json.write_json(manifest);
  show("Wrote {} cases and their manifest to {}\n", manifest.at("cases").size(), flags.folder);
}

struct VerifyFlags {
  std::string folder;
  SubjectFlags subjects;
  ReportFiles reports;
};

int run_verify(const VerifyFlags& flags) {
  require_safe({flags.reports.all(), flags.subjects.inputs()});
  const std::vector<GoldenCase> cases = load_golden_set(flags.folder);
  Selection selection = select_subjects(flags.subjects);
  std::vector<const Case*> stored_cases;
  stored_cases.reserve(cases.size());
  for (const GoldenCase& golden : cases) stored_cases.push_back(&golden.stored);
  drop_unneeded_builtins(selection, stored_cases);
  Reporter reporter(selection, {});

  auto mismatches = nlohmann::ordered_json::array();
  for (const GoldenCase& golden : cases) {
    const std::optional<std::string> mismatch = verify_against_reference(golden.stored);
    if (!mismatch) continue;
    say(fmt::format("{:<10} {}: {}", "fail", golden.file, *mismatch));
    mismatches.push_back({{"file", golden.file}, {"message", *mismatch}});
  }
  show("The references agree with {} of {} cases.\n", cases.size() - mismatches.size(), cases.size());

  const auto has_case = [&](const Subject* subject) {
    return std::ranges::any_of(cases, [&](const GoldenCase& golden) { return is_for(golden.stored, subject->info()); });
  };
  for (Subject* subject : selection.subjects) {
    // A kernel that was asked for, and has no case here, is reported as unchecked.
    if (has_case(subject) || !flags.subjects.subjects.empty())
      reporter.add(verify_kernel(*subject, cases, selection.suppressions));
  }
  return reporter.finish(flags.reports, {{"golden_cases", cases.size()}, {"reference_mismatches", mismatches}},
                         mismatches.empty() ? Status::kPassed : Status::kFault);
}

struct JudgeFlags {
  std::string folder;
  std::string outputs;
  ReportFiles reports;
};

int run_judge(const JudgeFlags& flags) {
  require_safe({flags.reports.all()});
  const std::vector<GoldenCase> cases = load_golden_set(flags.folder);
  const std::vector<KernelReport> reports = judge_returned_outputs(cases, flags.outputs);
  Reporter reporter(reports.front().kernel.device);
  for (const KernelReport& report : reports) reporter.add(report);
  return reporter.finish(
      flags.reports,
      {{"seed",
        read_json(std::filesystem::path(flags.folder) / "manifest.json").value("seed", nlohmann::ordered_json())},
       {"golden_cases", cases.size()}});
}

void add_judge_command(CLI::App& golden, int& status) {
  const auto flags = std::make_shared<JudgeFlags>();
  CLI::App& command = *golden.add_subcommand("judge", "Judge the outputs that other hardware computed for a set");
  command.add_option("folder", flags->folder, "The folder with manifest.json")->required();
  command.add_option("outputs", flags->outputs, "A folder with a safetensors file for each case, named as the case is")
      ->required()
      ->check(CLI::ExistingDirectory);
  flags->reports.add_to(command);
  command.callback([flags, &status] { status = run_judge(*flags); });
}

void add_make_command(CLI::App& golden) {
  constexpr int kMostCases = 48;  // What the smallest contract draws at the quick level.
  constexpr Index kLargestSide = 32768;
  const auto flags = std::make_shared<MakeFlags>();
  flags->options.cases = 4;
  CLI::App& command = *golden.add_subcommand("make", "Write seeded cases with the references' outputs");
  command.add_option("contracts", flags->contracts, "Globs; by default all contracts");
  command.add_option("-o,--output", flags->folder, "The folder to write")->required();
  command.add_option("--format", flags->format, "Of the weights, for the contracts whose kernels declare it");
  command.add_option("--cases", flags->options.cases, "For each contract")
      ->check(CLI::Range(1, kMostCases))
      ->capture_default_str();
  command
      .add_option("--shape", flags->shape,
                  "KxN or MxKxN, rounded up to what each format allows; by default shapes vary")
      ->delimiter('x')
      ->allow_extra_args(false)
      ->check(CLI::Range(Index{1}, kLargestSide));
  command.add_option("--dtype", flags->dtypes, "Of a product's x and y; by default both")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"f16", "bf16"}));
  command.add_option("--tp", flags->options.ranks, "Also write each case's parts for so many ranks")
      ->check(CLI::IsMember({1, 2, 4, 8}));
  command.add_option("--declare", flags->declaration, "A JSON file that says how the hardware computes");
  CLI::Option* raw = command.add_flag("--raw", flags->raw, "Also write each tensor as a binary without a header");
  command.add_option("--order", flags->order, "Of those binaries")
      ->check(CLI::IsMember({"row", "column"}))
      ->needs(raw)
      ->capture_default_str();
  add_seed_flag(command, flags->options.seed, "The same seed gives the same cases");
  command.add_flag("--force", flags->options.replace, "Replace a set that is already there");
  flags->json.add_to(command, "Also write the manifest to this file");
  command.callback([flags] { run_make(*flags); });
}

}  // namespace

void add_golden_command(CLI::App& app, int& status) {
  CLI::App& golden = *app.add_subcommand("golden", "Write golden cases, verify them, or judge outputs for them");
  golden.require_subcommand(1);
  add_make_command(golden);
  add_judge_command(golden, status);

  const auto flags = std::make_shared<VerifyFlags>();
  CLI::App& verify = *golden.add_subcommand("verify", "Check a set against the references and the kernels");
  verify.add_option("folder", flags->folder, "The folder with manifest.json")->required();
  flags->reports.json.add_to(verify, "Also write the report to this file");
  flags->subjects.add_to(verify, [flags, &status] { status = run_verify(*flags); });
}

}  // namespace quantcheck::cli
