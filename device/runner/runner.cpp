#include "device/runner/runner.hpp"

#include <quantcheck/sim.h>
#include <unistd.h>

#include "device/architectures.hpp"
#include "device/runner/remote_timed_kernel.hpp"
#include "device/simulation/cards.hpp"

namespace quantcheck {
namespace {

// Each is a fraction of a second. A GPU's are those of a 70B model's largest layer, with a prompt of 4096 tokens.
constexpr double kMostGpuWork = 0x1p41;
constexpr double kMostGpuBytes = 0x1.4p30;

double host_memory_bytes() {
  return static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
}

class RunnerSubject : public Subject {
 public:
  RunnerSubject(KernelInfo info, Runner& runner) : Subject(std::move(info)), runner_(&runner) {}

  [[nodiscard]] Abilities abilities() const override {
    const bool is_simulated = info().device == DeviceKind::kSim;
    const bool on_gpu = info().device == DeviceKind::kGpu;
    return {.is_thread_safe = true,
            .rehearses = is_simulated,
            .has_two_cards = is_simulated && runner_->card_of(info()).empty(),
            .has_streams = !info().on_host,
            .most_work = on_gpu ? kMostGpuWork : kMostHostWork,
            .most_bytes = on_gpu ? kMostGpuBytes : kMostHostBytes,
            .most_far_bytes = info().on_host ? host_memory_bytes() / 2 : 0};
  }
  Outcome run(const Job& job) override { return runner_->run(info(), job); }
  std::vector<DryRun> run_dry(const std::vector<Job>& jobs) override { return runner_->run_dry(info(), jobs); }
  [[nodiscard]] std::vector<std::string> functions() const override { return runner_->functions_of(info()); }

 private:
  Runner* runner_;
};

}  // namespace

Runner::Runner(RunnerOptions options) : options_(std::move(options)), job_limit_(std::max(1, options_.jobs)) {
  if (options_.device != DeviceKind::kCpu)
    options_.environment.merge(simulator_settings(options_.installation, options_.card));
  // This process has all plug-ins, so it only lists their kernels.
  const Json found = RunnerProcess(setup_for(options_.plugins)).start();
  device_ = found.at("device");
  // Later processes must not choose anew.
  options_.device = device_;
  gpu_ = {found.at("gpu"), found.at("architecture")};
  functions_ = found.at("functions");
  for (const Json& kernel : found.at("kernels"))
    subjects_.push_back(std::make_unique<RunnerSubject>(with_card(kernel_from_wire(kernel)), *this));
}

KernelInfo Runner::with_card(KernelInfo kernel) const {
  if (kernel.on_host || !kernel.unavailable.empty()) return kernel;
  if (kernel.device == DeviceKind::kSim && options_.card.empty()) kernel.card = card_for(kernel.architectures);
  const int architecture = kernel.device == DeviceKind::kGpu ? gpu_.architecture : architecture_of(card_of(kernel));
  kernel.unavailable = why_not_on(kernel.architectures, architecture);
  return kernel;
}

RunnerProcess::Setup Runner::setup_for(std::vector<std::string> plugins, const std::string& own_card) const {
  RunnerProcess::Setup setup{options_.installation, options_.device, std::move(plugins), options_.timeout,
                             options_.environment};
  if (!own_card.empty()) setup.environment[QC_SIM_CARD_VARIABLE] = own_card;
  return setup;
}

std::vector<std::string> Runner::functions_of(const KernelInfo& kernel) const {
  const auto found = functions_.find(kernel.plugin);
  if (found == functions_.end() || kernel.device != DeviceKind::kSim) return {};
  return found->second;
}

std::unique_ptr<RunnerProcess> Runner::take_process(const Purpose& purpose) {
  {
    const std::scoped_lock lock(idle_mutex_);
    if (recent_plugins_[0] != purpose.plugin) recent_plugins_ = {purpose.plugin, recent_plugins_[0]};
    std::erase_if(idle_,
                  [&](const auto& entry) { return std::ranges::count(recent_plugins_, entry.first.plugin) == 0; });
    if (const auto found = idle_.find(purpose); found != idle_.end()) return std::move(idle_.extract(found).mapped());
  }
  RunnerProcess::Setup setup = setup_for({purpose.plugin}, purpose.own_card);
  if (purpose.on_full_card)
    setup.environment[QC_SIM_MULTIPROCESSORS_VARIABLE] = std::to_string(kFullCardMultiprocessors);
  // Between its cases a host kernel's threads must not spin, since the judge needs the cores.
  setup.environment.try_emplace("OMP_WAIT_POLICY", variable_or("OMP_WAIT_POLICY", "passive"));
  // The other cores have cases of their own.
  if (options_.jobs > 1)
    setup.environment.try_emplace(QC_SIM_THREADS_VARIABLE, variable_or(QC_SIM_THREADS_VARIABLE, "1"));
  return std::make_unique<RunnerProcess>(std::move(setup));
}

Json Runner::ask(const KernelInfo& kernel, const Purpose& purpose, Json request) {
  std::unique_lock turn(device_mutex_, std::defer_lock);
  if (kernel.device != DeviceKind::kSim) turn.lock();
  const std::scoped_lock running(job_limit_);
  std::unique_ptr<RunnerProcess> process = take_process(purpose);
  // An object copies its members as it grows, so the one with the tensors comes last.
  Json addressed{{"plugin", kernel.plugin}, {"kernel", kernel.name}};
  for (const auto& [key, value] : request.items()) addressed[key] = std::move(value);
  Json answer = process->ask(std::move(addressed));
  const std::scoped_lock lock(idle_mutex_);
  idle_.emplace(purpose, std::move(process));
  return answer;
}

Outcome Runner::run(const KernelInfo& kernel, const Job& job) {
  const bool on_full_card = job.on_full_card && kernel.device == DeviceKind::kSim && card_of(kernel).empty();
  const Purpose purpose{kernel.plugin, kernel.card, on_full_card, job.is_sample ? Purpose::kSample : Purpose::kWhole};
  return outcome_from_wire(ask(kernel, purpose, {{"job", to_wire(job)}}).at("outcome"));
}

// The runner answers for as many shapes as it can. One that kills it is found by asking for them singly.
std::vector<DryRun> Runner::run_dry(const KernelInfo& kernel, const std::vector<Job>& jobs) {
  constexpr std::size_t kBatch = 128;
  std::vector<DryRun> results;
  std::size_t batch = kBatch;
  while (results.size() < jobs.size()) {
    Json shapes = Json::array();
    for (const Job& job : std::span(jobs).subspan(results.size(), std::min(batch, jobs.size() - results.size())))
      shapes.push_back(to_wire(job));
    const Purpose purpose{kernel.plugin, kernel.card, jobs[0].on_full_card && card_of(kernel).empty(), Purpose::kDry};
    const Json answer = ask(kernel, purpose, {{"shapes", std::move(shapes)}});
    if (answer.contains("dry_runs")) {
      for (const Json& run : answer.at("dry_runs")) results.push_back(dry_run_from_wire(run));
      // Its launcher works on the data, and would take ever longer.
      if (results.back().failure == FindingKind::kTooLarge) break;
      continue;
    }
    const FindingKind failure = outcome_from_wire(answer.at("outcome")).findings.at(0).kind;
    if (failure == FindingKind::kHang) break;
    if (std::exchange(batch, 1) != 1) continue;
    results.push_back({DryRun::kFailed, failure});
    break;
  }
  return results;
}

std::unique_ptr<TimedKernel> Runner::open_timed_kernel(const Subject& subject, const Job& job, const Rotation& rotation,
                                                       IsAccepted is_accepted) {
  const KernelInfo& kernel = subject.info();
  RunnerProcess& process =
      timing_processes_.try_emplace({kernel.plugin, kernel.card}, setup_for({kernel.plugin}, kernel.card))
          .first->second;
  return open_remote_timed_kernel(
      [&process, &kernel](Json request) {
        request["plugin"] = kernel.plugin;
        request["kernel"] = kernel.name;
        return process.ask(std::move(request));
      },
      job, rotation, std::move(is_accepted));
}

}  // namespace quantcheck
