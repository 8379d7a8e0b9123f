#include "device/wire.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace quantcheck {
namespace {

// Repeats `move` until all bytes have gone through.
template <class Byte, class Move>
bool move_all(std::span<Byte> bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t moved = move(bytes);
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    bytes = bytes.subspan(std::max<ssize_t>(moved, 0));
  }
  return true;
}

Json spec_to_wire(const TensorSpec& spec) { return {spec.dtype, spec.shape}; }
TensorSpec spec_from_wire(const Json& message) { return {message.at(0), message.at(1)}; }

Json tensor_to_wire(const Tensor& tensor) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(tensor.bytes().data());
  return Json::array({spec_to_wire(tensor.spec()), Json::binary({bytes, bytes + tensor.bytes().size()})});
}

Tensor tensor_from_wire(const Json& message) {
  Tensor tensor(spec_from_wire(message.at(0)));
  std::ranges::copy(std::as_bytes(std::span(message.at(1).get_binary())).first(tensor.bytes().size()),
                    tensor.bytes().begin());
  return tensor;
}

}  // namespace

bool send_message(int socket, const Json& message) {
  const std::vector<std::uint8_t> body = Json::to_cbor(message);
  const std::uint64_t size = body.size();
  const auto write = [&](std::span<const std::byte> bytes) {
    return send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  };
  return move_all<const std::byte>(std::as_bytes(std::span(&size, 1)), write) &&
         move_all<const std::byte>(std::as_bytes(std::span(body)), write);
}

std::optional<Json> receive_message(int socket, std::chrono::milliseconds patience) {
  pollfd readable{.fd = socket, .events = POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&readable, 1, static_cast<int>(patience.count()))) <= 0) return std::nullopt;
  const auto read = [&](std::span<std::byte> bytes) { return recv(socket, bytes.data(), bytes.size(), 0); };
  std::uint64_t size = 0;
  if (!move_all<std::byte>(std::as_writable_bytes(std::span(&size, 1)), read)) return std::nullopt;
  std::vector<std::uint8_t> body(size);
  if (!move_all<std::byte>(std::as_writable_bytes(std::span(body)), read)) return std::nullopt;
  return Json::from_cbor(body);
}

Json to_wire(const Finding& finding) {
  return {{"kind", finding.kind},     {"message", finding.message}, {"severity", finding.severity},
          {"kernel", finding.kernel}, {"source", finding.source},   {"block", finding.block},
          {"thread", finding.thread}, {"address", finding.address}, {"other_source", finding.other_source}};
}

Finding finding_from_wire(const Json& message) {
  return {message.at("kind"),   message.at("message"), message.at("severity"),
          message.at("kernel"), message.at("source"),  message.at("block"),
          message.at("thread"), message.at("address"), message.at("other_source")};
}

Json to_wire(const KernelInfo& info) {
  return Json::array({info.name, info.contract, info.accepts, info.arithmetic, info.deterministic, info.on_host,
                      info.device, info.unavailable, info.plugin});
}

KernelInfo kernel_from_wire(const Json& message) {
  auto field = message.begin();
  return {*field++, *field++, *field++, *field++, *field++, *field++, *field++, *field++, *field};
}

Json to_wire(const Job& job) {
  Json arguments = Json::array();
  for (const Argument& argument : job.arguments)
    arguments.push_back(Json::array(
        {argument.name, argument.role, spec_to_wire(argument.spec), tensor_to_wire(argument.value), argument.strides}));
  return {{"scalars", scalars_to_json(job.scalars)},
          {"arguments", std::move(arguments)},
          {"seed", job.seed},
          {"may_synchronise", job.may_synchronise},
          {"sampled", job.sampled},
          {"bare", job.bare}};
}

Job job_from_wire(const Json& message) {
  Job job{scalars_from_json(message.at("scalars")),
          {},
          message.at("seed"),
          message.at("may_synchronise"),
          message.at("sampled"),
          message.at("bare")};
  for (const Json& argument : message.at("arguments"))
    job.arguments.push_back({argument.at(0), argument.at(1), spec_from_wire(argument.at(2)),
                             tensor_from_wire(argument.at(3)), argument.at(4)});
  return job;
}

Json to_wire(const TensorMap& tensors) {
  Json message = Json::object();
  for (const auto& [name, tensor] : tensors) message[name] = tensor_to_wire(tensor);
  return message;
}

TensorMap tensors_from_wire(const Json& message) {
  TensorMap tensors;
  for (const auto& [name, tensor] : message.items()) tensors[name] = tensor_from_wire(tensor);
  return tensors;
}

Json to_wire(const Outcome& outcome) {
  Json message{{"findings", Json::array()}, {"runs", Json::array()}};
  if (outcome.refusal) message["refusal"] = *outcome.refusal;
  for (const Finding& finding : outcome.findings) message["findings"].push_back(to_wire(finding));
  for (const TensorMap& outputs : outcome.runs) message["runs"].push_back(to_wire(outputs));
  return message;
}

Outcome outcome_from_wire(const Json& message) {
  Outcome outcome;
  if (message.contains("refusal")) outcome.refusal = message.at("refusal");
  for (const Json& finding : message.at("findings")) outcome.findings.push_back(finding_from_wire(finding));
  for (const Json& run : message.at("runs")) outcome.runs.push_back(tensors_from_wire(run));
  return outcome;
}

}  // namespace quantcheck
