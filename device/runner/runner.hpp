// The kernels of some plug-ins, and the processes in which they run.
#pragma once

#include <memory>
#include <mutex>

#include "device/backend.hpp"
#include "device/runner/job_limit.hpp"
#include "device/runner/runner_process.hpp"
#include "device/runner/timed_kernel.hpp"

namespace quantcheck {

struct RunnerOptions {
  Installation installation;
  DeviceChoice device = kAutoDevice;
  std::vector<std::string> plugins;
  std::chrono::seconds timeout{600};               // For each case.
  std::map<std::string, std::string> environment;  // Such as the settings that sim.h names.
  std::string card;                                // To simulate; by default a small one and a full-sized one.
  int jobs = 1;                                    // How many cases may run side by side.
};

class Runner {
 public:
  // Throws an InputError if the device or a plug-in is not there.
  explicit Runner(RunnerOptions options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  [[nodiscard]] DeviceKind device() const { return device_; }
  [[nodiscard]] const Installation& installation() const { return options_.installation; }
  [[nodiscard]] const std::string& card() const { return options_.card; }
  [[nodiscard]] const std::string& card_of(const KernelInfo& kernel) const {
    return kernel.card.empty() ? card() : kernel.card;
  }
  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Subject>>& subjects() const { return subjects_; }
  [[nodiscard]] std::vector<std::string> functions_of(const KernelInfo& kernel) const;

  // These two may be called from several threads.
  Outcome run(const KernelInfo& kernel, const Job& job);
  std::vector<DryRun> run_dry(const KernelInfo& kernel, const std::vector<Job>& jobs);
  // Throws a TimingFailure. The timed kernel must not outlive the runner.
  std::unique_ptr<TimedKernel> open_timed_kernel(
      const Subject& subject, const Job& job, const Rotation& rotation,
      IsAccepted is_accepted = [](const Finding&) { return false; });

 private:
  // A process serves one purpose for its whole life.
  // - One plug-in: the loader would give several one copy of each inline variable or template's static of the same
  //   name, and a wrong table in one could hide behind the right one in another.
  // - One card: launchers keep the number of multiprocessors that they first saw.
  // - One way to run: a dry run or a sample leaves out launches that may have set something up for good.
  struct Purpose {
    enum Way : std::uint8_t { kWhole, kSample, kDry };

    std::string plugin;
    std::string own_card;
    bool on_full_card;
    Way way;

    auto operator<=>(const Purpose&) const = default;
  };

  Json ask(const KernelInfo& kernel, const Purpose& purpose, Json request);
  std::unique_ptr<RunnerProcess> take_process(const Purpose& purpose);
  [[nodiscard]] RunnerProcess::Setup setup_for(std::vector<std::string> plugins,
                                               const std::string& own_card = "") const;
  // Gives it a simulated card that suits it, or says why it cannot run on the one that there is.
  [[nodiscard]] KernelInfo with_card(KernelInfo kernel) const;

  RunnerOptions options_;
  DeviceKind device_ = DeviceKind::kCpu;
  Gpu gpu_;
  std::vector<std::unique_ptr<Subject>> subjects_;
  std::map<std::string, std::vector<std::string>> functions_;  // By file.
  // By plug-in and card. Two in one process would also share the libraries' handles, the stream and the device's
  // limits.
  std::map<std::pair<std::string, std::string>, RunnerProcess> timing_processes_;
  std::mutex idle_mutex_;
  std::multimap<Purpose, std::unique_ptr<RunnerProcess>> idle_;
  std::array<std::string, 2> recent_plugins_;  // Their idle processes are kept, as two kernels may be under way.
  JobLimit job_limit_;                         // So that a job's timeout is not spent in waiting for a core.
  std::mutex device_mutex_;                    // A GPU, or the CPU under a host kernel, does one job at a time.
};

}  // namespace quantcheck
