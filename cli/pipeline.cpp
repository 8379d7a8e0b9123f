#include "cli/pipeline.hpp"

#include <fmt/ranges.h>

#include "cli/reporter.hpp"

namespace quantcheck::cli {

CLI::Validator real_between(double low, double high) {
  const auto complaint = [=](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value > low && value <= high ? "" : fmt::format("{} is not above {} and at most {}", text, low, high);
  };
  return {complaint, ""};
}

void PipelineFlags::add_devices_to(CLI::App& command) {
  constexpr int kLastOrdinal = 1023;
  command
      .add_option("--device", device_flag, "auto, gpu, sim or cpu; auto is the GPU if there is one, and otherwise cpu")
      ->envname("QUANTCHECK_DEVICE");
  command.add_option("--devices", runtime.ordinals, "CUDA devices, such as 0,1. The model runs on the first")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, kLastOrdinal));
  command
      .add_option("--kernel", kernels,
                  "A built-in kernel's name, a source or a plug-in, to use wherever it can be; may be repeated")
      ->allow_extra_args(false);
}

void PipelineFlags::add_to(CLI::App& command) {
  add_devices_to(command);
  command
      .add_option("--exllama-version", runtime.exllama_version,
                  "The order that an exllama.matmul kernel gets: 1 sorted, 2 also shuffled")
      ->check(CLI::Range(1, 2));
  command
      .add_flag("--small-m{8}", runtime.most_product_rows,
                "Give packed products at most 8 rows at a time, or with --small-m=N so many")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->check(CLI::PositiveNumber);
  command.add_flag("--verify", verify, "Judge a sample of the kernel calls against the references");
  json.add_to(command, "Also write the report to this file");
}

std::vector<std::string> PipelineFlags::resolved_kernels() const {
  std::vector<std::string> resolved = kernels;
  for (std::string& kernel : resolved) {
    if (!names_a_file(kernel)) continue;
    require(std::filesystem::is_regular_file(kernel), "--kernel {}: there is no such file", kernel);
    kernel = std::filesystem::canonical(kernel);
  }
  return resolved;
}

quant::RuntimeOptions Pipeline::options_from(const PipelineFlags& flags) {
  quant::RuntimeOptions options = flags.runtime;
  Provenance provenance;
  for (const std::string& kernel : flags.resolved_kernels()) {
    if (names_a_file(kernel)) {
      provenance.files.push_back(kernel);
    } else {
      options.kernel_globs.push_back(kernel);
    }
  }
  options.device = parse_device_choice(flags.device_flag);
  const UserFiles files = build_plugins(provenance, {options.installation, options.device});
  for (const BrokenFile& file : files.broken) reject("{}: {}", file.path, file.finding.message);
  options.plugins = files.plugins;
  options.broken_rule = [known = std::map<std::string, Acceptance>()](const KernelInfo& kernel,
                                                                      const Scalars& scalars) mutable {
    const std::string place = kernel.plugin + kernel.name;
    if (!known.contains(place)) known[place] = rules_of(kernel, contract_of(kernel));
    return known[place].broken_rule(scalars);
  };
  if (flags.verify) options.observer = &judge_;
  options.say = say;
  return options;
}

Pipeline::Pipeline(const PipelineFlags& flags) : json_(flags.json), runtime(options_from(flags)) {
  const auto& [kind, gpu] = runtime.device;
  say(fmt::format("Device: {}{}", name_of(kind), gpu.name.empty() ? "" : fmt::format(" ({})", gpu.name)));
}

nlohmann::ordered_json Pipeline::report_layer_kernels() const {
  nlohmann::ordered_json layers = nlohmann::ordered_json::array();
  std::map<std::set<std::string>, std::pair<int, double>> totals;
  for (const auto& [name, use] : runtime.layers) {
    if (name.empty()) continue;
    layers.push_back({{"name", name}, {"kernels", use.kernels}, {"repack_seconds", use.repack_seconds}});
    ++totals[use.kernels].first;
    totals[use.kernels].second += use.repack_seconds;
  }
  for (const auto& [kernels, total] : totals) {
    const std::string time =
        runtime.device.kind == DeviceKind::kSim ? "" : fmt::format("; {:.3f} s of repacking", total.second);
    if (!kernels.empty())
      say(fmt::format("Kernel {}: {} {}{}", fmt::join(kernels, " and "), total.first,
                      total.first == 1 ? "layer" : "layers", time));
  }
  return layers;
}

int Pipeline::finish(const nlohmann::ordered_json& report, Status status) {
  nlohmann::ordered_json whole{{"format", json_.mark()}, {"version", 1}, {"device", runtime.device.kind}};
  whole.update(report);
  whole["layer_kernels"] = report_layer_kernels();
  whole["kernels"] = nlohmann::ordered_json::array();
  const auto leave_unchecked = [&](const std::string& text) {
    say("unchecked: " + text);
    status = worse(status, Status::kUnchecked);
  };
  const bool has_run = std::ranges::any_of(runtime.kernels.entries, &KernelEntry::calls);
  Index judged = 0;
  for (const KernelEntry& entry : runtime.kernels.entries) {
    const std::string& name = entry.kernel.info.name;
    // A plug-in may well hold kernels for other purposes.
    const auto stands_for_it = [&](const KernelEntry& other) {
      return other.chosen && other.calls != 0 && other.kernel.info.plugin == entry.kernel.info.plugin;
    };
    if (entry.chosen && has_run && std::ranges::none_of(runtime.kernels.entries, stands_for_it))
      leave_unchecked(
          fmt::format("the kernel {} never ran: {}", name,
                      entry.refusal.empty() ? "nothing here calls " + entry.kernel.info.contract : entry.refusal));
    if (entry.calls == 0) continue;
    if (entry.chosen && !entry.refusal.empty())
      say(fmt::format("The kernel {} left some calls to others: {}", name, entry.refusal));
    nlohmann::ordered_json& own = whole["kernels"].emplace_back(
        nlohmann::ordered_json{{"name", name}, {"contract", entry.kernel.info.contract}, {"calls", entry.calls}});
    if (runtime.kernels.observer == nullptr) continue;
    const LiveJudge::Tally& tally = judge_.tallies[name];
    own["verified_calls"] = tally.judged;
    judged += tally.judged;
    if (tally.judged == 0) leave_unchecked(fmt::format("no call of {} could be judged: {}", name, tally.no_verdict));
  }
  if (runtime.kernels.observer != nullptr)
    say(fmt::format("Verified {} calls of {} kernels against the references.", judged, whole["kernels"].size()));
  if (runtime.kernels.observer != nullptr && !has_run)
    leave_unchecked("no kernel ran, so --verify had nothing to judge");
  json_.write_json(whole);
  return static_cast<int>(status);
}

}  // namespace quantcheck::cli
