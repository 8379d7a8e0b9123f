#include "device/runner/runner_service.hpp"

#include <quantcheck/sim.h>

#include "device/cuda_libraries.hpp"
#include "device/process.hpp"
#include "device/runner/rehearser.hpp"
#include "device/runner/remote_timed_kernel.hpp"
#include "device/runner/trial.hpp"
#include "device/wire.hpp"

namespace quantcheck {
namespace {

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
    TrialResult result = job.is_sample ? rehearser().run_sample(kernel.raw, job) : run_trial(*backend, kernel.raw, job);
    // The number of an allocation depends on the cases that this process has had before, and a report must not.
    for (Finding& finding : result.outcome.findings) finding.address &= ~QC_SIM_ALLOCATION_BITS;
    result.outcome.coverage = backend->take_coverage();
    return {{"outcome", to_wire(result.outcome)}, {"spoiled", result.spoiled_process}};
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
    return {{"dry_runs", std::move(runs)}, {"spoiled", false}};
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
