// `bench` and `compare`.
#include <fmt/ranges.h>

#include "bench/comparison.hpp"
#include "bench/page.hpp"
#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"
#include "device/compiler/toolkit.hpp"
#include "io/files.hpp"
#include "properties/report/text.hpp"
#include "properties/source_places.hpp"

namespace quantcheck::cli {
namespace {

constexpr double kUsualThresholdPercent = 5;
constexpr double kPercent = 100;

struct BenchFlags {
  SubjectFlags subjects;
  bench::SuiteOptions options;
  std::string suite = "kernels";
  std::vector<std::string> shapes;
  std::string skew;
  std::string family;
  std::string model;
  std::vector<std::string> settings;
  std::vector<std::string> modes{"cold", "lone"};
  OutputFile json = OutputFile::json(bench::kResultsFormat);
  OutputFile html{"--html", {OutputKind::kMarkup, "<title>QuantCheck benchmark</title>"}};
};

bench::SuiteOptions suite_options(const BenchFlags& flags) {
  bench::SuiteOptions options = flags.options;
  if (flags.suite != "kernels")
    options.suite = flags.suite == "references" ? bench::Suite::kReferences : bench::Suite::kSimulator;
  std::ranges::transform(flags.shapes, std::back_inserter(options.sizes.exact), bench::parse_size);
  if (const auto family = bench::expert_families().find(flags.family); family != bench::expert_families().end()) {
    options.sizes.experts = family->second;
    options.settings = {{"experts", std::to_string(family->second.experts)},
                        {"top_k", std::to_string(family->second.top_k)}};
  } else if (!flags.family.empty()) {
    options.sizes.layers = bench::family_layers(flags.family);
  }
  if (!flags.skew.empty()) options.settings["skew"] = flags.skew;
  if (!flags.model.empty()) {
    for (const Shape& layer : model_layer_shapes(flags.model)) options.sizes.layers.push_back({0, layer[0], layer[1]});
  }
  for (const std::string& setting : flags.settings) {
    const std::size_t equals = setting.find('=');
    require(equals != std::string::npos, "--set must look like bits=3, not '{}'", setting);
    options.settings[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  options.group.modes = {Mode::kCold, Mode::kLone, Mode::kWarm, Mode::kGraph};
  std::erase_if(options.group.modes,
                [&](Mode mode) { return std::ranges::count(flags.modes, bench::mode_name(mode)) == 0; });
  options.on_progress = replace_progress;
  options.on_row = [hardware = std::string()](const bench::Row& row) mutable {
    if (std::exchange(hardware, row.hardware) != row.hardware)
      show("On {}{}\n", row.hardware, row.is_counted() ? ". These are counts, not times." : "");
    say(fmt::format("  {:<44} {}", row.name, fmt::join(bench::describe_figures(row), "; ")));
  };
  return options;
}

// A plug-in's rows under names that another's can match: by contract, unless it has several kernels for one.
std::vector<bench::Row> rows_of_plugin(const bench::SuiteResults& results, const std::string& plugin) {
  std::vector<bench::Row> rows;
  const auto is_own = [&](const bench::SuiteKernel& kernel) { return kernel.subject->info().plugin == plugin; };
  for (bench::Row row : results.rows()) {
    const auto kernel = std::ranges::find(results.kernels, row.kernel, &bench::SuiteKernel::label);
    if (kernel == results.kernels.end() || !is_own(*kernel)) continue;
    const auto rivals = std::ranges::count_if(results.kernels, [&](const bench::SuiteKernel& other) {
      return !other.is_peer && other.subject->info().contract == row.contract;
    });
    row.name.replace(0, row.kernel.size(), rivals == 2 ? row.contract : kernel->subject->info().name);
    rows.push_back(row);
  }
  return rows;
}

Status compare_old_with_new(const bench::SuiteResults& results, const std::vector<std::string>& subjects) {
  const auto is_file = [](const std::string& subject) { return std::filesystem::is_regular_file(subject); };
  if (subjects.size() != 2 || !std::ranges::all_of(subjects, is_file)) return Status::kPassed;
  const auto rows = [&](int i) { return rows_of_plugin(results, std::filesystem::canonical(subjects[i])); };
  const auto differences = bench::compare_rows(rows(0), rows(1), kUsualThresholdPercent / kPercent);
  // Two files for different contracts are no old and new version.
  const auto is_measured_in_both = [](const bench::Difference& one) { return one.before && one.after; };
  if (std::ranges::none_of(differences, is_measured_in_both)) return Status::kPassed;
  show("\nFrom {} to {}:\n\n{}", subjects[0], subjects[1], bench::markdown_table(differences));
  return bench::status_of(differences);
}

// Prints what there is to say of a kernel besides its rows, and returns the same as JSON.
nlohmann::ordered_json report_suite_kernel(const bench::SuiteKernel& kernel) {
  KernelReport report;
  report.findings = merge_by_cause(kernel.findings);
  report.warnings = kernel.warnings;
  report.suppressed = kernel.suppressed;
  nlohmann::ordered_json entry{{"name", kernel.label}, {"refusals", kernel.refusals}};
  entry.update(findings_to_json(report));
  for (const auto& [size, reason] : kernel.refusals) show("{} refused {}: {}\n", kernel.label, size, reason);
  for (const Detail& detail : describe_findings(entry)) show("{}: {}: {}\n", kernel.label, detail.label, detail.text);
  return entry;
}

int run_bench(const BenchFlags& flags) {
  CommandFiles files{{&flags.json, &flags.html}, flags.subjects.inputs(), {flags.model}};
  files.inputs.push_back(flags.options.ptxas);
  require_safe(files);
  bench::SuiteOptions options = suite_options(flags);
  const Selection selection = select_subjects(flags.subjects, Installation::of_this_process().baselines());
  options.suppressions = selection.suppressions;
  options.jobs = flags.subjects.jobs;
  show("Device: {}\n", name_of(selection.runner->device()));
  const auto is_simulated = [](const Subject* subject) { return subject->info().device == DeviceKind::kSim; };
  if (options.ptxas.empty() && options.suite == bench::Suite::kKernels &&
      std::ranges::any_of(selection.subjects, is_simulated))
    options.ptxas =
        reading("ptxas, which counts registers", [] { return find_toolkit(Installation::of_this_process()); }).ptxas();
  bench::SuiteResults results = bench::run_suite(*selection.runner, selection.subjects, options);
  replace_progress("");

  auto kernels = nlohmann::ordered_json::array();
  std::vector<SuppressedFinding> suppressed;
  for (const bench::SuiteKernel& kernel : results.kernels) {
    kernels.push_back(report_suite_kernel(kernel));
    suppressed.insert(suppressed.end(), kernel.suppressed.begin(), kernel.suppressed.end());
  }
  for (const std::string& entry : unmatched_entries(selection.suppressions, suppressed))
    show("{}\n", describe_unmatched(entry));
  const Status change = compare_old_with_new(results, flags.subjects.subjects);
  results.context.update({{"device", selection.runner->device()}, {"seed", options.seed}, {"kernels", kernels}});
  if (!selection.runner->gpu().name.empty()) results.context["gpu"] = selection.runner->gpu().name;
  flags.json.write_json(bench::results_document(results.context, results.measurements));
  if (!flags.html.path().empty()) flags.html.write(bench::results_page(results.rows(), results.kernels));
  return static_cast<int>(worse(results.status(), change));
}

struct CompareFlags {
  std::string before;
  std::string after;
  double threshold = kUsualThresholdPercent;
  OutputFile json = OutputFile::json("quantcheck-comparison");
};

int run_compare(const CompareFlags& flags) {
  require(flags.threshold >= 0 && std::isfinite(flags.threshold), "--threshold must be a percentage from 0, not {}",
          flags.threshold);
  require_safe({{&flags.json}, {flags.before, flags.after}});
  const bench::Run before = bench::read_run(flags.before);
  const std::vector<bench::Difference> differences =
      bench::compare_runs(before, bench::read_run(flags.after), flags.threshold / kPercent);
  print_text(bench::markdown_table(differences));
  auto rows = nlohmann::ordered_json::array();
  for (const bench::Difference& difference : differences) {
    auto& entry = rows.emplace_back(
        nlohmann::ordered_json{{"row", difference.row}, {"verdict", bench::change_name(difference.change)}});
    if (difference.before && difference.after)
      entry.update({{"figure", difference.figure}, {"before", *difference.before}, {"after", *difference.after}});
  }
  flags.json.write_json({{"format", flags.json.mark()}, {"version", 1}, {"rows", rows}});
  return static_cast<int>(bench::status_of(differences));
}

}  // namespace

void add_bench_command(CLI::App& app, int& status) {
  constexpr Index kMostRows = 16384;
  constexpr int kFewestSamples = 3;
  constexpr int kMostSamples = 1000;
  const auto flags = std::make_shared<BenchFlags>();
  CLI::App& command =
      *app.add_subcommand("bench", "Measure kernels that pass: times on a GPU or the CPU, counts on the simulator");
  command.add_option("--shape", flags->shapes, "MxKxN; may be repeated")->allow_extra_args(false);
  std::vector<std::string> families{"8b", "70b", "square", "all"};
  for (const auto& [name, shape] : bench::expert_families()) families.push_back(name);
  command.add_option("--family", flags->family, "The layers of Llama 3, 8192 x 8192, or a model's experts")
      ->check(CLI::IsMember(families));
  command.add_option("--skew", flags->skew, "The expert of rank r is chosen in proportion to r^-SKEW; 0 is uniform");
  command.add_option("--model", flags->model, "The layers' shapes in this safetensors or GGUF file, or folder")
      ->check(CLI::ExistingPath);
  command.add_option("--rows", flags->options.sizes.rows, "The values of M for those layers, such as 1,16")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(Index{1}, kMostRows));
  command.add_option("--set", flags->settings, "A choice other than the usual, such as bits=3; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--modes", flags->modes, "Any of cold, lone, warm and graph")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"cold", "lone", "warm", "graph"}))
      ->capture_default_str();
  command.add_option("--samples", flags->options.group.samples, "For each row")
      ->check(CLI::Range(kFewestSamples, kMostSamples))
      ->capture_default_str();
  command
      .add_option("--suite", flags->suite, "Time the kernels, their contracts' references, or the simulator on them")
      ->check(CLI::IsMember({"kernels", "references", "simulator"}))
      ->capture_default_str();
  add_seed_flag(command, flags->options.seed, "Decides the data");
  command.add_option("--ptxas", flags->options.ptxas, "NVIDIA's assembler, for registers and spills");
  flags->json.add_to(command, "Also write Google Benchmark's JSON to this file");
  flags->html.add_to(command, "Also write a page with charts to this file");
  flags->subjects.add_to(command, [flags, &status] { status = run_bench(*flags); });
}

void add_compare_command(CLI::App& app, int& status) {
  const auto flags = std::make_shared<CompareFlags>();
  CLI::App& command = *app.add_subcommand("compare", "Compare two runs of bench, as a Markdown table");
  command.add_option("before", flags->before, "From bench --json")->required();
  command.add_option("after", flags->after, "Likewise")->required();
  command.add_option("--threshold", flags->threshold, "The change, in percent, that still counts as the same")
      ->capture_default_str();
  flags->json.add_to(command, "Also write the verdicts to this file");
  command.callback([flags, &status] { status = run_compare(*flags); });
}

}  // namespace quantcheck::cli
