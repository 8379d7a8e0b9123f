#include "device/runner/runner_service.hpp"

#include <quantcheck/sim.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "device/cuda_libraries.hpp"
#include "device/process.hpp"
#include "device/runner/rehearser.hpp"
#include "device/runner/remote_timed_kernel.hpp"
#include "device/runner/trial.hpp"
#include "device/wire.hpp"

namespace quantcheck {
namespace {

// The number of an allocation depends on the cases that this process has had before, and a report must not.
Json answer_with(Outcome outcome, bool is_spoiled) {
  for (Finding& finding : outcome.findings) finding.address &= ~QC_SIM_ALLOCATION_BITS;
  return {{"spoiled", is_spoiled}, {"outcome", to_wire(outcome)}};
}

// Many launchers abort or exit on a CUDA error. The simulator's finding is then the cause, and the crash only its
// effect. While one of these lives, such an end still answers with that finding.
class LastWords {
 public:
  explicit LastWords(Backend& backend) {
    [[maybe_unused]] static const bool is_installed =
        std::atexit(say) == 0 && std::signal(SIGABRT, [](int) { say(); }) != SIG_ERR;
    in_case() = &backend;
  }
  ~LastWords() { in_case() = nullptr; }
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;

 private:
  static Backend*& in_case() {
    static Backend* backend = nullptr;
    return backend;
  }

  static void say() {
    Backend* backend = std::exchange(in_case(), nullptr);
    if (backend == nullptr) return;
    // An abort may come from code that holds a lock which this needs.
    constexpr unsigned kMostSeconds = 3;
    alarm(kMostSeconds);
    const std::vector<Finding> causes = backend->take_findings();
    if (std::ranges::all_of(causes, is_hazard)) return;
    send_message(kRunnerSocket, answer_with({.findings = causes}, true));
    _exit(EXIT_FAILURE);
  }
};

class RunnerService {
 public:
  Json open(const Installation& installation, const Json& request) {
    DeviceChoice wanted = kAutoDevice;
    if (request.contains("device")) wanted = request.at("device").get<DeviceKind>();
    const auto [device, gpu] = load_cuda_libraries(installation, wanted);
    if (device == DeviceKind::kSim) {
      cuda_ = make_cuda_backend();
      rehearser_.emplace(*cuda_, Library(installation.simulator()));
    }
    Json listed = Json::array();
    for (const std::string plugin : request.at("plugins")) {
      for (const LoadedKernel& kernel : load_plugin(plugin, device)) {
        kernels_[{plugin, kernel.info.name}] = kernel;
        listed.push_back(to_wire(kernel.info));
      }
    }
    Json found{{"device", device}, {"gpu", gpu.name}, {"architecture", gpu.architecture}, {"kernels", listed}};
    found["functions"] = cuda_ == nullptr ? Json::object() : Json(cuda_->list_functions());
    return found;
  }

  Json run(const Json& request) {
    const LoadedKernel& kernel = kernels_.at({request.at("plugin"), request.at("kernel")});
    std::unique_ptr<Backend>& backend = kernel.info.on_host ? host_ : cuda_;
    if (backend == nullptr) backend = kernel.info.on_host ? make_host_backend() : make_cuda_backend();
    if (request.contains("timed_kernel")) return timed_kernels_.answer(*backend, kernel.raw, request);
    if (request.contains("shapes")) return run_dry(kernel.raw, request.at("shapes"));

    const Job job = job_from_wire(request.at("job"));
    const LastWords last_words(*backend);
    TrialResult result = job.is_sample ? rehearser().run_sample(kernel.raw, job) : run_trial(*backend, kernel.raw, job);
    result.outcome.coverage = backend->take_coverage();
    return answer_with(std::move(result.outcome), result.spoiled_process);
  }

 private:
  Rehearser& rehearser() {
    if (!rehearser_) throw std::runtime_error("only the simulator can run part of a case");
    return *rehearser_;
  }

  Json run_dry(const qc_kernel& kernel, const Json& shapes) {
    Json runs = Json::array();
    for (const Json& shape : shapes) {
      const DryRun run = rehearser().run_dry(kernel, job_from_wire(shape));
      runs.push_back(to_wire(run));
      if (run.failure == FindingKind::kTooLarge) break;
    }
    return {{"spoiled", false}, {"dry_runs", std::move(runs)}};
  }

  std::map<std::pair<std::string, std::string>, LoadedKernel> kernels_;  // By plug-in and name.
  std::unique_ptr<Backend> host_;
  std::unique_ptr<Backend> cuda_;
  std::optional<Rehearser> rehearser_;
  TimingService timed_kernels_;
};

}  // namespace

void serve_as_runner(const Installation& installation) {
  constexpr std::chrono::milliseconds kForever{-1};
  keep_freed_memory();
  RunnerService service;
  while (const std::optional<Json> request = receive_message(kRunnerSocket, kForever)) {
    Json answer;
    try {
      answer = request->contains("plugins") ? service.open(installation, *request) : service.run(*request);
    } catch (const std::runtime_error& error) {
      answer = {{"error", error.what()}};
    }
    send_message(kRunnerSocket, std::move(answer));
  }
}

}  // namespace quantcheck
