// qc_check and qc_launch.
#include "api/callback_subject.hpp"
#include "api/exchange.hpp"
#include "properties/report/text.hpp"

namespace quantcheck::api {
namespace {

using nlohmann::ordered_json;

CheckOptions read_check_options(const ordered_json& given) {
  constexpr int kUsualLayers = 3;
  constexpr double kLongestBudget = 1e6;
  const auto level = option_or<std::string>(given, "level", "quick");
  require(level == "quick" || level == "deep", "level must be quick or deep, not '{}'", level);
  CheckOptions options{
      .level = level == "deep" ? Level::kDeep : Level::kQuick, .seed = seed_option(given), .pass_over_hazards = true};
  if (given.contains("model")) {
    const int layers = option_or(given, "layers", kUsualLayers);
    require(layers > 0, "layers must be positive, not {}", layers);
    options.model_layers = load_model_layers(json_text(given, "model"), layers, options.seed);
  }
  if (given.contains("corpus")) options.corpus = load_corpus(json_text(given, "corpus"));
  if (given.contains("time_budget")) {
    const std::chrono::duration<double> budget(option_or(given, "time_budget", 0.0));
    require(budget.count() > 0 && budget.count() <= kLongestBudget,
            "time_budget must be above 0 seconds, and at most a million");
    options.deadline =
        std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::steady_clock::duration>(budget);
  }
  return options;
}

KernelReport judge(Subject& subject, const ordered_json& options) {
  if (!options.contains("case")) return check_kernel(subject, read_check_options(options));
  Case stored = load_case(json_text(options, "case"));
  require(stored.contract->name == subject.info().contract, "{} is a case of {}, not of {}", json_text(options, "case"),
          stored.contract->name, subject.info().contract);
  Contract unrelated = *stored.contract;
  unrelated.relate = nullptr;
  if (option_or(options, "alone", false)) stored.contract = &unrelated;
  KernelReport report = replay_case(subject, stored, false);
  if (report.failure) report.failure->contract = &find_contract(unrelated.name);
  return report;
}

Reply check_callback(const qc_kernel& given, const ordered_json& options) {
  LoadedKernel kernel = read_kernel(given);
  kernel.info.plugin = "in this process";
  const std::string device = kernel.info.device = option_or<std::string>(options, "device", "cpu");
  require(device == "cpu" || device == "gpu" || device == "sim", "device must be cpu, gpu or sim, not '{}'", device);
  CallbackSubject subject(kernel);
  KernelReport report = judge(subject, options);
  if (device == "sim" && report.findings.empty() && !subject.has_launched())
    report.findings.push_back({"not_simulated",
                               "it launched no kernel on the simulator; for code that has none, the device is cpu",
                               Status::kUnchecked});

  SavedFailure saved = save_failure(report, {}, option_or<std::string>(options, "failures", ""));
  if (!saved.file.empty()) {
    saved.replay = fmt::format(fmt::runtime(option_or<std::string>(options, "replay", "saved as {}")),
                               ordered_json(saved.file).dump(-1, ' ', false, ordered_json::error_handler_t::replace));
  }
  Reply reply{verdict_to_json(report, saved)};
  reply.document["text"] = verdict_to_text(report, saved, "");
  return reply;
}

Reply launch_ptx(const ordered_json& options, std::span<const qc_tensor* const> tensors) {
  // Triton's kernels end with pointers to scratch memory that they may not use. Its versions differ in how many.
  constexpr std::size_t kNullParameters = 8;
  PtxLaunch launch{
      json_text(options, "ptx"),        json_text(options, "entry"),           json_field(options, "grid"),
      json_field(options, "block"),     option_or(options, "shared_bytes", 0), option_or(options, "cooperative", false),
      json_field(options, "parameters")};
  launch.parameters.resize(launch.parameters.size() + kNullParameters);
  std::vector<StagedBuffer> buffers;
  for (const qc_tensor* tensor : tensors) {
    const ordered_json& use = json_field(options, "buffers").at(buffers.size());
    buffers.push_back({tensor->name, std::span(static_cast<std::byte*>(tensor->data), spec_of(*tensor).bytes()),
                       option_or(use, "uninitialised", false), json_field(use, "pointers")});
  }
  const StagedResult result = launch_on_simulator(std::move(launch), buffers, seed_option(options));
  Reply reply{{{"completed", result.completed}, {"findings", ordered_json::array()}}};
  for (const Finding& finding : result.findings) reply.document["findings"].push_back(finding_to_json(finding));
  return reply;
}

}  // namespace

extern "C" const qc_answer* qc_check(const qc_kernel* kernel, const char* options) {
  return answer(options, [&](const ordered_json& given) { return check_callback(*kernel, given); });
}

extern "C" const qc_answer* qc_launch(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) { return launch_ptx(given, {tensors, count}); });
}

}  // namespace quantcheck::api
