#include "bench/suite.hpp"

#include <algorithm>
#include <regex>
#include <thread>

#include "bench/limits.hpp"
#include "bench/timed_reference.hpp"
#include "io/files.hpp"
#include "properties/checker.hpp"

namespace quantcheck::bench {
namespace {

constexpr Size kLargeGpuProduct{4096, 8192, 8192};
constexpr Size kLargeHostProduct{2048, 2048, 2048};

std::string setting_or(const char* variable, const std::string& otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : value;
}

std::string describe_host() {
  std::smatch model;
  std::string line;
  for (std::ifstream info("/proc/cpuinfo");
       std::getline(info, line) && !std::regex_match(line, model, std::regex("model name\\s*: (.*)"));) {
  }
  return fmt::format("{}, {} threads", model.str(1),
                     setting_or("OMP_NUM_THREADS", std::to_string(std::thread::hardware_concurrency())));
}

class SuiteRun {
 public:
  SuiteRun(Runner& runner, const SuiteOptions& options)
      : runner_(&runner), options_(&options), ptxas_(options.ptxas), maker_(options.settings, options.seed) {}

  SuiteResults run(const std::vector<Subject*>& subjects) {
    enter(subjects);
    require_settings_apply();
    if (std::ranges::any_of(kernels(), [&](const SuiteKernel& kernel) { return meter_of(kernel) == Meter::kCounts; }))
      results_.context["ptxas"] = ptxas_.version();
    for (SuiteKernel& kernel : kernels()) qualify(kernel);
    // The kernels of one contract and format on one device meet in each benchmark group.
    std::map<std::tuple<std::string, Meter, std::string>, std::vector<SuiteKernel*>> rivals;
    for (SuiteKernel& kernel : kernels()) {
      const KernelInfo& info = kernel.subject->info();
      if (kernel.findings.empty())
        rivals[{info.contract, meter_of(kernel), contract_of(info).format}].push_back(&kernel);
    }
    for (const auto& [key, members] : rivals) {
      const auto& [contract, meter, format] = key;
      measure_contract(find_contract(contract, format), meter, members);
    }
    for (SuiteKernel& kernel : kernels()) conclude(kernel);
    return std::move(results_);
  }

 private:
  std::vector<SuiteKernel>& kernels() { return results_.kernels; }

  void enter(const std::vector<Subject*>& subjects) {
    const auto named = [&](auto property, const Subject* subject) {
      return std::ranges::count(subjects, subject->info().*property,
                                [&](const Subject* other) { return other->info().*property; });
    };
    for (Subject* subject : subjects) {
      const KernelInfo& info = subject->info();
      std::string label = named(&KernelInfo::name, subject) == 1 ? info.name : info.plugin + ":" + info.name;
      if (options_->suite == Suite::kSimulator) label.insert(0, "simulator:");
      if (options_->suite == Suite::kReferences) label = "reference:" + info.contract;
      const bool wanted = options_->suite != Suite::kSimulator || info.device == DeviceKind::kSim;
      if (wanted && std::ranges::count(kernels(), label, &SuiteKernel::label) == 0)
        kernels().push_back({subject, label});
    }
    require(!kernels().empty(), "--suite simulator needs CUDA kernels, and --device sim");
    for (const auto& peer : runner_->subjects()) {
      const auto shares_contract = [&](const Subject* subject) {
        return subject->info().contract == peer->info().contract && subject->info().device == peer->info().device;
      };
      if (options_->suite == Suite::kKernels && runner_->installation().is_baseline(peer->info().plugin) &&
          peer->info().unavailable.empty() && std::ranges::count(subjects, peer.get()) == 0 &&
          std::ranges::any_of(subjects, shares_contract))
        kernels().push_back({peer.get(), peer->info().name, true});
    }
  }

  void require_settings_apply() {
    for (const auto& [name, text] : options_->settings) {
      bool applies = false;
      for (const SuiteKernel& kernel : kernels()) {
        const KernelInfo& info = kernel.subject->info();
        if (std::ranges::count(all_contracts(), info.contract, &Contract::name) == 0) continue;
        const Contract& contract = reading(kernel.label, [&] { return std::cref(contract_of(info)); });
        for (const Axis& axis : settable_axes(contract)) {
          if (axis.name != name) continue;
          reading(contract.name, [&, &value = text] { parse_setting(axis, value); });
          applies = true;
        }
      }
      require(applies || !options_->sizes.experts || name != "experts",
              "--family: that is a model's experts, and none of these kernels has any");
      require(applies, "--set {}: none of these kernels' contracts has such a choice", name);
    }
  }

  [[nodiscard]] Meter meter_of(const SuiteKernel& kernel) const {
    const DeviceKind device = kernel.subject->info().device;
    if (options_->suite == Suite::kReferences || device == DeviceKind::kCpu) return Meter::kHostClock;
    if (options_->suite == Suite::kSimulator) return Meter::kSimulatorTime;
    return device == DeviceKind::kGpu ? Meter::kGpuEvents : Meter::kCounts;
  }

  void qualify(SuiteKernel& kernel) const {
    options_->on_progress("checking " + kernel.label);
    try {
      contract_of(kernel.subject->info());
      if (options_->suite == Suite::kReferences || !options_->checks_first) return;
      // The sizes that are measured are judged too, and take the place of the large cases.
      KernelReport report = check_kernel(*kernel.subject, {.seed = options_->seed,
                                                           .shrink = false,
                                                           .large_cases = false,
                                                           .jobs = options_->jobs,
                                                           .suppressions = options_->suppressions});
      kernel.findings = std::move(report.findings);
      kernel.warnings = std::move(report.warnings);
      kernel.suppressed = std::move(report.suppressed);
    } catch (const InputError& error) {
      kernel.findings = {{FindingKind::kBadInput, error.what(), Status::kBadInput}};
    }
  }

  [[nodiscard]] Row start_row(const std::string& label, const std::string& contract, Meter meter,
                              const Size& size) const {
    Row row{label + "/" + size.describe(), label, contract, DeviceKind::kCpu, describe_host(), "", size};
    if (meter == Meter::kGpuEvents) {
      row.device = DeviceKind::kGpu;
      row.hardware = runner_->gpu().name;
    }
    if (meter == Meter::kCounts) {
      const std::string small_card = "sm_" + setting_or("QUANTCHECK_SIM_ARCH", "80");
      row.device = DeviceKind::kSim;
      row.hardware = "simulator, " + (runner_->card().empty() ? small_card : runner_->card());
    }
    return row;
  }

  [[nodiscard]] auto opener(const Subject& subject) const {
    return [this, &subject](const Job& job, const Rotation& rotation) {
      const auto is_suppressed = [this](const Finding& hazard) {
        return find_suppression(options_->suppressions, hazard) != nullptr;
      };
      return runner_->open_timed_kernel(subject, job, rotation, is_suppressed);
    };
  }

  // `operation` is "product" or "copy". The row's name says which benchmark group it was in.
  [[nodiscard]] Contender baseline(const std::string& operation, Meter meter, const Size& size,
                                   const std::string& group) const {
    const bool on_gpu = meter == Meter::kGpuEvents;
    const std::string name = fmt::format("baseline.{}.{}", operation, on_gpu ? "cuda" : "cpu");
    const auto found =
        std::ranges::find(runner_->subjects(), name, [](const auto& subject) { return subject->info().name; });
    require(found != runner_->subjects().end(), "{} is not installed", name);
    Row row = start_row(name, "", on_gpu ? meter : Meter::kHostClock, size);
    row.name = operation == "copy" ? name : fmt::format("{}/{}/{}", name, group, size.describe());
    return {row, on_gpu ? meter : Meter::kHostClock,
            operation == "copy" ? copy_workload() : dense_workload(size, on_gpu ? DType::kF16 : DType::kF32),
            opener(**found)};
  }

  const Limits& limits_of(Meter meter) {
    const auto [known, is_new] = limits_.try_emplace(meter);
    if (!is_new || meter == Meter::kCounts || options_->suite != Suite::kKernels) return known->second;
    options_->on_progress("measuring the limits");
    std::vector<Contender> contenders{
        baseline("copy", meter, {}, ""),
        baseline("product", meter, meter == Meter::kGpuEvents ? kLargeGpuProduct : kLargeHostProduct, "limit")};
    std::vector<SuiteKernel*> nobody(contenders.size());
    const std::vector<Measurement> measured =
        run_until_clean(contenders, nobody, {{Mode::kWarm}, options_->group.samples});
    keep(measured);
    return known->second = {measured[0].row["bytes_per_second"], measured[1].row["operations_per_second"]};
  }

  [[nodiscard]] Contender contender_for(const SuiteKernel& kernel, const Contract& contract, Meter meter,
                                        const Size& size) {
    const bool is_reference = options_->suite == Suite::kReferences;
    Contender contender{start_row(kernel.label, contract.name, meter, size), meter,
                        maker_.make(is_reference ? KernelInfo{.contract = contract.name, .format = contract.format}
                                                 : kernel.subject->info(),
                                    size),
                        opener(*kernel.subject)};
    for (const Axis& axis : settable_axes(contract)) {
      if (options_->settings.contains(axis.name))
        contender.row.name += fmt::format("/{}={}", axis.name, options_->settings.at(axis.name));
    }
    if (is_reference)
      contender.open = [&contract](const Job& job, const Rotation&) {
        return std::make_unique<TimedReference>(contract, job);
      };
    return contender;
  }

  void measure_contract(const Contract& contract, Meter meter, const std::vector<SuiteKernel*>& rivals) {
    std::optional<DeviceKind> device;
    if (options_->suite == Suite::kKernels) device = rivals[0]->subject->info().device;
    const SizeRequest& request = options_->sizes;
    for (const Size& size : contract.experts ? request.expert_sizes(device, contract.chain.has_value())
                                             : request.sizes(device, contract.has_rows())) {
      options_->on_progress(fmt::format("{}, {}", contract.name, size.describe()));
      std::vector<Contender> contenders;
      std::vector<SuiteKernel*> owners;
      for (SuiteKernel* kernel : rivals) {
        if (status_of(kernel->findings) == Status::kFault) continue;
        try {
          contenders.push_back(contender_for(*kernel, contract, meter, size));
          owners.push_back(kernel);
        } catch (const Unsupported& refusal) {
          kernel->refusals[size.describe()] = refusal.what();
        }
      }
      if (contenders.empty()) continue;
      const Limits limits = limits_of(meter);
      if (meter != Meter::kCounts) {
        contenders.push_back(baseline("product", meter, contenders.front().workload.dense_size, contract.name));
        owners.push_back(nullptr);
      }
      GroupOptions group = options_->group;
      if (contract.has_fresh_inputs) {
        std::erase(group.modes, Mode::kWarm);
        std::ranges::replace(group.modes, Mode::kCold, Mode::kWarm);
        if (group.modes.empty()) group.modes = {Mode::kWarm};
      }
      if (options_->suite != Suite::kKernels) group.modes = {Mode::kWarm};
      std::vector<Measurement> measured = run_until_clean(contenders, owners, group);
      for (Measurement& measurement : measured) relate(measurement.row, measured, limits);
      keep(measured);
    }
  }

  // A baseline has no owner.
  std::vector<Measurement> run_until_clean(std::vector<Contender>& contenders, std::vector<SuiteKernel*>& owners,
                                           const GroupOptions& group) {
    while (true) {
      try {
        return run_group(contenders, group, ptxas_, results_.context);
      } catch (const Disqualified& out) {
        const Row& row = contenders[out.contender].row;
        SuiteKernel* owner = owners[out.contender];
        if (owner == nullptr)
          throw Unsupported(fmt::format(
              "{}: {}", row.name, out.outcome.refusal ? *out.outcome.refusal : out.outcome.findings.at(0).message));
        if (out.outcome.refusal) owner->refusals[row.size.describe()] = *out.outcome.refusal;
        for (const Finding& finding : out.outcome.findings) {
          owner->findings.push_back(finding);
          owner->findings.back().message.insert(0, fmt::format("at {}, ", row.size.describe()));
        }
        contenders.erase(contenders.begin() + static_cast<Index>(out.contender));
        owners.erase(owners.begin() + static_cast<Index>(out.contender));
        if (std::ranges::count(owners, nullptr) == std::ssize(owners)) return {};
      }
    }
  }

  SuiteKernel& kernel_of(const Row& row) { return *std::ranges::find(kernels(), row.kernel, &SuiteKernel::label); }

  void relate(Row& row, const std::vector<Measurement>& group, const Limits& limits) {
    if (row.is_baseline()) return;
    const Row* dense = nullptr;
    const Row* peer = nullptr;
    for (const Measurement& measurement : group) {
      const Row& other = measurement.row;
      if (other.mode != row.mode || &other == &row) continue;
      if (other.is_baseline()) dense = &other;
      if (!other.is_baseline() && kernel_of(other).is_peer) peer = &other;
    }
    add_ratios(row, dense, peer, limits);
    if (const std::optional<Finding> finding = beyond_limits(row)) kernel_of(row).findings.push_back(*finding);
  }

  void keep(const std::vector<Measurement>& measured) {
    for (const Measurement& measurement : measured) {
      if (!measurement.row.is_baseline() && status_of(kernel_of(measurement.row).findings) == Status::kFault) continue;
      options_->on_row(measurement.row);
      results_.measurements.push_back(measurement);
    }
  }

  void conclude(SuiteKernel& kernel) {
    const auto is_own = [&](const Measurement& measurement) { return measurement.row.kernel == kernel.label; };
    if (status_of(kernel.findings) == Status::kFault) std::erase_if(results_.measurements, is_own);
    if (kernel.findings.empty() && std::ranges::none_of(results_.measurements, is_own))
      kernel.findings.push_back({FindingKind::kNoCase, "it accepted none of the sizes", Status::kUnchecked});
  }

  Runner* runner_;
  const SuiteOptions* options_;
  Ptxas ptxas_;
  WorkloadMaker maker_;
  std::map<Meter, Limits> limits_;
  SuiteResults results_;
};

}  // namespace

std::vector<Row> SuiteResults::rows() const {
  std::vector<Row> all(measurements.size());
  std::ranges::transform(measurements, all.begin(), &Measurement::row);
  return all;
}

Status SuiteResults::status() const {
  Status result = Status::kPassed;
  for (const SuiteKernel& kernel : kernels) result = worse(result, status_of(kernel.findings));
  return result;
}

SuiteResults run_suite(Runner& runner, const std::vector<Subject*>& subjects, const SuiteOptions& options) {
  return SuiteRun(runner, options).run(subjects);
}

}  // namespace quantcheck::bench
