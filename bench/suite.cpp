#include "bench/suite.hpp"

#include <algorithm>
#include <regex>
#include <thread>

#include "bench/limits.hpp"
#include "bench/lineup.hpp"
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

void blame(SuiteKernel& kernel, const Size& size, const Outcome& outcome) {
  if (outcome.refusal) kernel.refusals[size.describe()] = *outcome.refusal;
  for (const Finding& finding : outcome.findings) {
    kernel.findings.push_back(finding);
    kernel.findings.back().message.insert(0, fmt::format("at {}, ", size.describe()));
  }
}

// cuBLASLt takes one scale for each tensor on more cards and for more M than finer ones. Returns whether that is
// another problem than the one with these scalars.
bool simplify_scales(const Contract& contract, const Scalars& scalars, Scalars& imposed) {
  if (contract.name != kFp8Contract) return false;
  bool differs = false;
  for (const char* scaling : {"weight_scaling", "x_scaling"}) {
    differs = differs || scalars.text(scaling) != "tensor";
    imposed[scaling] = "tensor";
  }
  return differs;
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
      // A peer serves only at the sizes that are measured, and is judged there.
      if (options_->suite == Suite::kReferences || !options_->checks_first || kernel.is_peer) return;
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

  // `operation` is "product", "read" or "copy". `place` ends the row's name, and says which benchmark group it is in.
  [[nodiscard]] Contender baseline(const std::string& operation, Meter meter, const Size& size, Workload workload,
                                   const std::string& place) const {
    const Meter own_meter = meter == Meter::kGpuEvents ? meter : Meter::kHostClock;
    const std::string name = fmt::format("baseline.{}.{}", operation, meter == Meter::kGpuEvents ? "cuda" : "cpu");
    const auto found =
        std::ranges::find(runner_->subjects(), name, [](const auto& subject) { return subject->info().name; });
    require(found != runner_->subjects().end(), "{} is not installed", name);
    Row row = start_row(name, "", own_meter, size);
    row.name = name + place;
    return {row, own_meter, std::move(workload), opener(**found)};
  }

  [[nodiscard]] Contender dense_baseline(Meter meter, const Size& size, const std::string& group) const {
    return baseline("product", meter, size,
                    dense_workload(size, meter == Meter::kGpuEvents ? DType::kF16 : DType::kF32),
                    fmt::format("/{}/{}", group, size.describe()));
  }

  [[nodiscard]] Contender floor_under(const Contender& product, const std::string& group) const {
    const auto bytes = static_cast<Index>(std::ceil(product.workload.weight_bytes));
    const Size& size = product.row.size;
    return baseline("read", product.meter, {0, size.k, size.n}, read_workload(bytes),
                    fmt::format("/{}/{}/bytes={}", group, size.describe(), bytes));
  }

  const Limits& limits_of(Meter meter) {
    const auto [known, is_new] = limits_.try_emplace(meter);
    if (!is_new || meter == Meter::kCounts || options_->suite != Suite::kKernels) return known->second;
    options_->on_progress("measuring the limits");
    Lineup lineup;
    lineup.add(baseline("copy", meter, {}, copy_workload(), ""));
    lineup.add(dense_baseline(meter, meter == Meter::kGpuEvents ? kLargeGpuProduct : kLargeHostProduct, "limit"));
    const std::vector<Measurement> measured = run_until_clean(lineup, {{Mode::kWarm}, options_->group.samples});
    keep(measured);
    return known->second = {measured[0].row["bytes_per_second"], measured[1].row["operations_per_second"]};
  }

  [[nodiscard]] Contender contender_for(const SuiteKernel& kernel, const Contract& contract, Meter meter,
                                        const Size& size, const Scalars& imposed = {}) {
    const bool is_reference = options_->suite == Suite::kReferences;
    Contender contender{start_row(kernel.label, contract.name, meter, size), meter,
                        maker_.make(is_reference ? KernelInfo{.contract = contract.name, .format = contract.format}
                                                 : kernel.subject->info(),
                                    size, imposed),
                        opener(*kernel.subject)};
    if (const std::string& card = kernel.subject->info().card; meter == Meter::kCounts && !card.empty())
      contender.row.hardware = "simulator, " + card;
    for (const Axis& axis : settable_axes(contract)) {
      if (imposed.contains(axis.name)) {
        contender.row.name += fmt::format("/{}={}", axis.name, quantcheck::describe(imposed.at(axis.name)));
      } else if (options_->settings.contains(axis.name)) {
        contender.row.name += fmt::format("/{}={}", axis.name, options_->settings.at(axis.name));
      }
    }
    if (is_reference)
      contender.open = [&contract](const Job& job, const Rotation&) {
        return std::make_unique<TimedReference>(contract, job);
      };
    return contender;
  }

  // Nothing if the peer refuses. A library says so only when it is asked, so this opens it once.
  std::optional<Contender> try_peer(SuiteKernel& peer, const Contract& contract, const Contender& rival,
                                    const Scalars& imposed) {
    Contender contender = contender_for(peer, contract, rival.meter, rival.row.size, imposed);
    Workload& workload = contender.workload;
    // With these among its weights, it may bring x's scales into its library's layout in `prepare`.
    workload.weights.insert(workload.weights.end(), contract.with_activations.begin(), contract.with_activations.end());
    try {
      contender.open(workload.job, {});
    } catch (const TimingFailure& failure) {
      blame(peer, rival.row.size, failure.outcome);
      return std::nullopt;
    }
    return contender;
  }

  // Gives a kernel's contender the peer on the same kind of problem, or else on a simpler one.
  void add_peer(SuiteKernel& peer, const Contract& contract, std::size_t rival, Lineup& lineup) {
    const Contender& product = lineup.contenders[rival];
    const Size size = product.row.size;
    try {
      Scalars imposed = maker_.choices_to_follow(peer.subject->info(), lineup.owners[rival]->subject->info(), size);
      std::optional<Contender> contender = try_peer(peer, contract, product, imposed);
      const bool tries_simpler = !contender && simplify_scales(contract, product.workload.job.scalars, imposed);
      if (tries_simpler) contender = try_peer(peer, contract, product, imposed);
      if (!contender) return;
      const std::string name = lineup.add(std::move(*contender), &peer);
      Row& row = lineup.contenders[rival].row;
      row.peer = name;
      if (tries_simpler && meter_of(peer) != Meter::kCounts) row.figures["peer_is_simpler"] = 1;
    } catch (const Unsupported& refusal) {
      peer.refusals[size.describe()] = refusal.what();
    }
  }

  // The kernels that take the size, and their peers.
  Lineup line_up(const Contract& contract, Meter meter, const Size& size, const std::vector<SuiteKernel*>& rivals) {
    Lineup lineup;
    for (SuiteKernel* kernel : rivals) {
      if (kernel->is_peer || status_of(kernel->findings) == Status::kFault) continue;
      try {
        lineup.add(contender_for(*kernel, contract, meter, size), kernel);
      } catch (const Unsupported& refusal) {
        kernel->refusals[size.describe()] = refusal.what();
      }
    }
    const std::size_t entered = lineup.contenders.size();
    for (SuiteKernel* peer : rivals) {
      for (std::size_t i = 0; i < entered && peer->is_peer && status_of(peer->findings) != Status::kFault; ++i)
        add_peer(*peer, contract, i, lineup);
    }
    return lineup;
  }

  void add_baselines(const Contract& contract, Meter meter, Lineup& lineup) const {
    const std::string group = contract.format.empty() ? contract.name : contract.name + "." + contract.format;
    const std::size_t entered = lineup.contenders.size();
    const std::string dense = lineup.add(dense_baseline(meter, lineup.contenders[0].workload.dense_size, group));
    const bool has_floor = options_->suite == Suite::kKernels && (contract.product || contract.chain);
    for (std::size_t i = 0; i < entered; ++i) {
      lineup.contenders[i].row.dense = dense;
      if (!has_floor || lineup.owners[i]->is_peer) continue;
      const std::string floor = lineup.add(floor_under(lineup.contenders[i], group));
      lineup.contenders[i].row.floor = floor;
    }
  }

  [[nodiscard]] GroupOptions group_options(const Contract& contract) const {
    GroupOptions group = options_->group;
    if (contract.has_fresh_inputs) {
      std::erase(group.modes, Mode::kWarm);
      std::erase(group.modes, Mode::kLone);
      std::ranges::replace(group.modes, Mode::kCold, Mode::kWarm);
      if (group.modes.empty()) group.modes = {Mode::kWarm};
    }
    if (options_->suite != Suite::kKernels) group.modes = {Mode::kWarm};
    return group;
  }

  void measure_contract(const Contract& contract, Meter meter, const std::vector<SuiteKernel*>& rivals) {
    std::optional<DeviceKind> device;
    if (options_->suite == Suite::kKernels) device = rivals[0]->subject->info().device;
    const SizeRequest& request = options_->sizes;
    for (const Size& size : contract.experts ? request.expert_sizes(device, contract.chain.has_value())
                                             : request.sizes(device, contract.has_rows())) {
      options_->on_progress(fmt::format("{}, {}", contract.name, size.describe()));
      Lineup lineup = line_up(contract, meter, size, rivals);
      if (lineup.contenders.empty()) continue;
      const Limits limits = limits_of(meter);
      if (meter != Meter::kCounts) add_baselines(contract, meter, lineup);
      std::vector<Measurement> measured = run_until_clean(lineup, group_options(contract));
      for (Measurement& measurement : measured) relate(measurement.row, measured, limits);
      keep(measured);
    }
  }

  std::vector<Measurement> run_until_clean(Lineup& lineup, const GroupOptions& group) {
    while (true) {
      try {
        return run_group(lineup.contenders, group, ptxas_, results_.context);
      } catch (const Disqualified& out) {
        const Row& row = lineup.contenders[out.contender].row;
        SuiteKernel* owner = lineup.owners[out.contender];
        if (owner == nullptr)
          throw Unsupported(fmt::format(
              "{}: {}", row.name, out.outcome.refusal ? *out.outcome.refusal : out.outcome.findings.at(0).message));
        blame(*owner, row.size, out.outcome);
        lineup.remove(out.contender);
        if (lineup.contenders.empty()) return {};
      }
    }
  }

  SuiteKernel& kernel_of(const Row& row) { return *std::ranges::find(kernels(), row.kernel, &SuiteKernel::label); }

  void relate(Row& row, const std::vector<Measurement>& group, const Limits& limits) {
    if (row.is_baseline()) return;
    const auto named = [&](const std::string& name) -> const Row* {
      const auto found =
          std::ranges::find(group, name + "/" + row.mode, [](const Measurement& other) { return other.row.name; });
      return found == group.end() ? nullptr : &found->row;
    };
    add_ratios(row, {named(row.dense), named(row.floor), named(row.peer)}, limits);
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
    if (!kernel.is_peer && kernel.findings.empty() && std::ranges::none_of(results_.measurements, is_own))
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
