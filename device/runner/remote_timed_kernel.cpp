#include "device/runner/remote_timed_kernel.hpp"

#include "device/runner/local_timed_kernel.hpp"
#include "device/steps.hpp"

namespace quantcheck {

namespace {

Json timing_to_wire(const Timing& timing) {
  return {timing.seconds,       timing.host_seconds, timing.work_left,
          timing.processor_mhz, timing.memory_mhz,   timing.was_held};
}

Json counts_to_wire(const Counts& counts) {
  Json functions = Json::object();
  for (const LaunchedFunction& function : counts.functions) functions[function.entry] = function.ptx;
  return {counts.launches,   counts.library_calls, counts.warp_instructions, counts.bank_conflicts,
          counts.bytes_read, counts.sectors_read,  std::move(functions)};
}

class RemoteTimedKernel : public TimedKernel {
 public:
  RemoteTimedKernel(std::function<Json(Json)> ask, const Job& job, const Rotation& rotation, IsAccepted is_accepted)
      : ask_(std::move(ask)), is_accepted_(std::move(is_accepted)) {
    static int opened = 0;
    number_ = ++opened;
    perform("open", {to_wire(job), rotation.tensors, rotation.copies});
  }
  ~RemoteTimedKernel() override {
    try {
      perform("close");
    } catch (...) {  // NOLINT(bugprone-empty-catch): a runner that has ended holds no timed kernel.
    }
  }

  void replace(const std::string& input, const Tensor& value) override {
    perform("replace", to_wire(TensorMap{{input, value}}));
  }

  Timing time(Mode mode, Index calls, Queuing queuing) override {
    const Json fields = perform("time", {mode, calls, queuing});
    return {fields.at(0), fields.at(1), fields.at(2), fields.at(3), fields.at(4), fields.at(5)};
  }

  Counts count() override {
    const Json fields = perform("count");
    auto field = fields.begin();
    Counts counts{*field++, *field++, *field++, *field++, *field++, *field++};
    for (const auto& [entry, ptx] : field->items()) counts.functions.push_back({entry, ptx});
    return counts;
  }

  TensorMap outputs() override { return tensors_from_wire(perform("outputs")); }
  Index bytes() override { return perform("bytes"); }

 private:
  Json perform(const char* action, Json arguments = {}) {
    Json answer = ask_({{"timed_kernel", number_}, {"action", action}, {"arguments", std::move(arguments)}});
    if (answer.contains("outcome")) throw TimingFailure(outcome_from_wire(answer.at("outcome")));
    Outcome hazards = outcome_from_wire(answer.at("hazards"));
    std::erase_if(hazards.findings, [&](const Finding& hazard) { return hazard.is_warning() || is_accepted_(hazard); });
    if (!hazards.findings.empty()) throw TimingFailure(hazards);
    return std::move(answer.at("result"));
  }

  std::function<Json(Json)> ask_;
  IsAccepted is_accepted_;
  int number_;
};

}  // namespace

std::unique_ptr<TimedKernel> open_remote_timed_kernel(std::function<Json(Json)> ask, const Job& job,
                                                      const Rotation& rotation, IsAccepted is_accepted) {
  return std::make_unique<RemoteTimedKernel>(std::move(ask), job, rotation, std::move(is_accepted));
}

Json TimingService::answer(Backend& backend, const qc_kernel& kernel, const Json& request) {
  Outcome failure;
  try {
    Json result = perform(backend, kernel, request);
    failure.findings = backend.take_findings();
    if (std::ranges::all_of(failure.findings, is_hazard))
      return {{"result", std::move(result)}, {"hazards", to_wire(failure)}, {"spoiled", false}};
  } catch (const TimingFailure& error) {
    failure = error.outcome;
  } catch (...) {
    failure.findings = explain_failure(backend, "");
  }
  return {{"outcome", to_wire(failure)}, {"spoiled", !failure.findings.empty()}};
}

Json TimingService::perform(Backend& backend, const qc_kernel& kernel, const Json& request) {
  const int number = request.at("timed_kernel");
  const std::string action = request.at("action");
  const Json& arguments = request.at("arguments");
  if (action == "close") return timed_kernels_.erase(number);
  if (action == "open") {
    timed_kernels_[number] =
        make_local_timed_kernel(backend, kernel, job_from_wire(arguments.at(0)), {arguments.at(1), arguments.at(2)});
    return {};
  }
  TimedKernel& timed_kernel = *timed_kernels_.at(number);
  if (action == "time") return timing_to_wire(timed_kernel.time(arguments.at(0), arguments.at(1), arguments.at(2)));
  if (action == "count") return counts_to_wire(timed_kernel.count());
  if (action == "outputs") return to_wire(timed_kernel.outputs());
  if (action == "bytes") return timed_kernel.bytes();
  for (const auto& [input, value] : tensors_from_wire(arguments)) timed_kernel.replace(input, value);
  return {};
}

}  // namespace quantcheck
