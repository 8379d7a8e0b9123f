#include "device/runner_service.hpp"

#include "device/cuda_libraries.hpp"
#include "device/remote_rig.hpp"
#include "device/trial.hpp"
#include "device/wire.hpp"

namespace quantcheck {
namespace {

class RunnerService {
 public:
  Json open(const Installation& installation, const Json& request) {
    const auto [device, name] = load_cuda_libraries(installation, request.at("device"));
    if (device == "sim") cuda_ = make_cuda_backend();
    Json listed = Json::array();
    for (const std::string plugin : request.at("plugins")) {
      for (const LoadedKernel& kernel : load_plugin(plugin, device)) {
        kernels_.push_back(kernel);
        listed.push_back(to_wire(kernel.info));
      }
    }
    return {{"device", device}, {"gpu", name}, {"kernels", listed}};
  }

  Json run(const Json& request) {
    const LoadedKernel& kernel = kernels_.at(request.at("kernel"));
    std::unique_ptr<Backend>& backend = kernel.info.on_host ? host_ : cuda_;
    if (backend == nullptr) backend = kernel.info.on_host ? make_host_backend() : make_cuda_backend();
    if (request.contains("rig")) return rigs_.answer(*backend, kernel.raw, request);
    const TrialResult result = run_trial(*backend, kernel.raw, job_from_wire(request.at("job")));
    return {{"outcome", to_wire(result.outcome)}, {"spoiled", result.spoiled_process}};
  }

  Json take_coverage() {
    Json functions = Json::array();
    if (cuda_ == nullptr) return functions;
    for (const FunctionCoverage& entry : cuda_->take_coverage())
      functions.push_back(Json::array({entry.function, entry.blocks, entry.missed}));
    return functions;
  }

 private:
  std::vector<LoadedKernel> kernels_;
  std::unique_ptr<Backend> host_;
  std::unique_ptr<Backend> cuda_;
  RigService rigs_;
};

}  // namespace

void serve_as_runner(const Installation& installation) {
  constexpr std::chrono::milliseconds kForever{-1};
  RunnerService service;
  while (const std::optional<Json> request = receive_message(kRunnerSocket, kForever)) {
    Json answer;
    try {
      if (request->contains("plugins")) {
        answer = service.open(installation, *request);
      } else {
        answer = request->contains("kernel") ? service.run(*request) : service.take_coverage();
      }
    } catch (const std::runtime_error& error) {
      answer = {{"error", error.what()}};
    }
    send_message(kRunnerSocket, answer);
  }
}

}  // namespace quantcheck
