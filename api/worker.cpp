#include "api/worker.hpp"

#include "api/exchange.hpp"
#include "device/wire.hpp"
#include "reference/errors.hpp"

namespace quantcheck::api {
namespace {

constexpr std::chrono::milliseconds kEndlessPatience{-1};

Json request_to_wire(const TrialRequest& request) {
  return Json::array({to_wire(request.job), request.card, request.poses_as_small_card});
}

TrialRequest request_from_wire(const Json& message) {
  return {job_from_wire(message.at(0)), message.at(1), message.at(2)};
}

Json reply_to_wire(const TrialReply& reply) {
  return Json::array({to_wire(reply.outcome), reply.has_launched, reply.copied_outputs});
}

TrialReply reply_from_wire(const Json& message) {
  return {outcome_from_wire(message.at(0)), message.at(1), message.at(2)};
}

Json tell_hook(qc_hook* worker, const char* event, Json details = Json::object()) {
  details["event"] = event;
  return ask_hook(worker, {std::move(details)}).document;
}

TrialReply reply_for_lost_worker(const Json& finding, const Job& job) {
  const std::string message = json_text(finding, "message");
  // A sample's tensors have made-up addresses, so the kernel is not to blame.
  if (job.is_sample) return {{.too_large = message}};
  return {{.findings = {{.kind = parse_finding_kind(json_text(finding, "kind")),
                         .message = message,
                         .source = finding.value("source", "")}}}};
}

Reply serve_trials(const qc_kernel& kernel, int socket, qc_hook* worker) {
  require(worker != nullptr, "qc_serve needs the hook worker");
  while (const std::optional<Json> request = receive_message(socket, kEndlessPatience)) {
    const TrialReply reply = run_callback_trial(kernel, request_from_wire(*request));
    Json message = reply_to_wire(reply);
    const std::vector<Finding>& findings = reply.outcome.findings;
    // The simulator stops a stray write. A guard zone only shows it.
    const bool spoiled_memory = has_kind(findings, FindingKind::kOutOfBounds) && !reply.has_launched;
    tell_hook(worker, "done",
              {{"step_failed", has_kind(findings, FindingKind::kStepFailed)}, {"spoiled_memory", spoiled_memory}});
    send_message(socket, std::move(message));
  }
  return {};
}

}  // namespace

TrialReply run_in_worker(qc_hook* worker, const qc_kernel& kernel, const TrialRequest& request) {
  const Job& job = request.job;
  const Json started = tell_hook(worker, "start", {{"is_large", job.is_repeated && !job.is_sample}});
  if (!started.contains("socket")) return run_callback_trial(kernel, request);
  const int socket = started.at("socket");
  send_message(socket, request_to_wire(request));

  Json ended = tell_hook(worker, "wait");
  const std::optional<Json> answer =
      ended.contains("finding") ? std::nullopt : receive_message(socket, kEndlessPatience);
  if (ended.value("repeat", false)) {
    TrialReply reply = run_callback_trial(kernel, request);
    tell_hook(worker, "repeated");
    return reply;
  }
  if (answer) return reply_from_wire(*answer);
  // A spoiled heap may end the process as late as while it answers.
  if (!ended.contains("finding")) ended = tell_hook(worker, "wait");
  return reply_for_lost_worker(json_field(ended, "finding"), job);
}

extern "C" const qc_answer* qc_serve(const qc_kernel* kernel, const char* options, const qc_hooks* hooks) {
  return answer(options, [&](const Json& given) {
    const int socket = json_field(given, "socket");
    return serve_trials(read_kernel(*kernel).raw, socket, read_hooks(hooks).worker);
  });
}

}  // namespace quantcheck::api
