#include "device/wire.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "io/scalars_json.hpp"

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

using Bytes = std::vector<std::uint8_t>;

bool send_part(int socket, const Bytes& part) {
  const std::uint64_t size = part.size();
  const auto write = [&](std::span<const std::byte> bytes) {
    return send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  };
  return move_all<const std::byte>(std::as_bytes(std::span(&size, 1)), write) &&
         move_all<const std::byte>(std::as_bytes(std::span(part)), write);
}

bool receive_part(int socket, Bytes& part) {
  const auto read = [&](std::span<std::byte> bytes) { return recv(socket, bytes.data(), bytes.size(), 0); };
  std::uint64_t size = 0;
  if (!move_all<std::byte>(std::as_writable_bytes(std::span(&size, 1)), read)) return false;
  part.resize(size);
  return move_all<std::byte>(std::as_writable_bytes(std::span(part)), read);
}

void for_each_binary(Json& message, const std::function<void(Bytes&)>& visit) {
  if (message.is_binary()) visit(message.get_binary());
  if (!message.is_structured()) return;
  for (Json& item : message) for_each_binary(item, visit);
}

Json spec_to_wire(const TensorSpec& spec) { return {spec.dtype, spec.shape}; }
TensorSpec spec_from_wire(const Json& message) { return {message.at(0), message.at(1)}; }

Json tensor_to_wire(const Tensor& tensor) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(tensor.bytes().data());
  return Json::array({spec_to_wire(tensor.spec()), Json::binary({bytes, bytes + tensor.bytes().size()})});
}

Tensor tensor_from_wire(const Json& message) {
  Tensor tensor(spec_from_wire(message.at(0)));
  std::copy_n(std::as_bytes(std::span(message.at(1).get_binary())).data(), tensor.bytes().size(),
              tensor.bytes().data());
  return tensor;
}

Json indices_to_wire(const std::vector<Index>& indices) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(indices.data());
  return Json::binary({bytes, bytes + indices.size() * sizeof(Index)});
}

std::vector<Index> indices_from_wire(const Json& message) {
  const std::vector<std::uint8_t>& bytes = message.get_binary();
  std::vector<Index> indices(bytes.size() / sizeof(Index));
  std::copy_n(bytes.data(), bytes.size(), reinterpret_cast<std::uint8_t*>(indices.data()));
  return indices;
}

}  // namespace

// A message is its CBOR without the bytes of its tensors, and then those, since CBOR is read a byte at a time.
bool send_message(int socket, Json message) {
  std::vector<Bytes> parts(1);
  for_each_binary(message, [&](Bytes& bytes) { parts.push_back(std::exchange(bytes, {})); });
  parts[0] = Json::to_cbor(message);
  return std::ranges::all_of(parts, [&](const Bytes& part) { return send_part(socket, part); });
}

std::optional<Json> receive_message(int socket, std::chrono::milliseconds patience) {
  pollfd readable{.fd = socket, .events = POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&readable, 1, static_cast<int>(patience.count()))) <= 0) return std::nullopt;
  Bytes body;
  if (!receive_part(socket, body)) return std::nullopt;
  Json message = Json::from_cbor(body);
  bool is_whole = true;
  for_each_binary(message, [&](Bytes& bytes) { is_whole = is_whole && receive_part(socket, bytes); });
  if (!is_whole) return std::nullopt;
  return message;
}

Json to_wire(const Finding& finding) {
  return {{"kind", finding.kind},
          {"message", finding.message},
          {"severity", finding.severity},
          {"kernel", finding.kernel},
          {"source", finding.source},
          {"block", finding.block},
          {"thread", finding.thread},
          {"address", finding.address},
          {"other_source", finding.other_source},
          {"ended_launch", finding.ended_launch}};
}

// The simulator's report file has findings in the same form.
Finding finding_from_wire(const Json& message) {
  Finding finding{.message = message.at("message"),
                  .severity = message.at("severity"),
                  .kernel = message.at("kernel"),
                  .source = message.at("source"),
                  .block = message.at("block"),
                  .thread = message.at("thread"),
                  .address = message.at("address"),
                  .other_source = message.at("other_source"),
                  .ended_launch = message.at("ended_launch")};
  set_kind_by_name(finding, message.at("kind").get<std::string>());
  return finding;
}

Json to_wire(const KernelInfo& info) {
  return Json::array({info.name, info.contract, info.accepts, info.arithmetic, info.deterministic, info.on_host,
                      info.device, info.unavailable, info.plugin, info.code, info.format, info.architectures,
                      info.card});
}

KernelInfo kernel_from_wire(const Json& message) {
  auto field = message.begin();
  return {*field++, *field++, *field++, *field++, *field++, *field++, *field++,
          *field++, *field++, *field++, *field++, *field++, *field};
}

Json to_wire(const Job& job) {
  Json arguments = Json::array();
  for (const Argument& argument : job.arguments) {
    arguments.push_back(
        Json::array({argument.name, argument.role, spec_to_wire(argument.spec), tensor_to_wire(argument.value),
                     argument.strides, argument.period, argument.halved_axis}));
  }
  Json others = Json::array();
  for (const Job& other : job.others) others.push_back(to_wire(other));
  return Json::array({scalars_to_json(job.scalars), std::move(arguments), job.seed, job.may_synchronise, job.bare,
                      job.on_full_card, job.sequence, std::move(others), job.shares_layer, job.is_repeated,
                      job.is_sample, job.most_instructions});
}

Job job_from_wire(const Json& message) {
  auto field = message.begin();
  Job job{scalars_from_json(*field++)};
  for (const Json& argument : *field++) {
    job.arguments.push_back({argument.at(0), argument.at(1), spec_from_wire(argument.at(2)),
                             tensor_from_wire(argument.at(3)), argument.at(4), argument.at(5), argument.at(6)});
  }
  job.seed = *field++;
  job.may_synchronise = *field++;
  job.bare = *field++;
  job.on_full_card = *field++;
  job.sequence = *field++;
  for (const Json& other : *field++) job.others.push_back(job_from_wire(other));
  job.shares_layer = *field++;
  job.is_repeated = *field++;
  job.is_sample = *field++;
  job.most_instructions = *field;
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
  Json message{{"whole_instructions", outcome.whole_instructions}, {"falls_short", outcome.falls_short}};
  message["has_own_memory"] = outcome.has_own_memory;
  for (const char* list : {"findings", "runs", "others", "folded", "coverage"}) message[list] = Json::array();
  if (outcome.refusal) message["refusal"] = *outcome.refusal;
  if (outcome.too_large) message["too_large"] = *outcome.too_large;
  for (const Finding& finding : outcome.findings) message["findings"].push_back(to_wire(finding));
  for (const TensorMap& outputs : outcome.runs) message["runs"].push_back(to_wire(outputs));
  for (const TensorMap& outputs : outcome.others) message["others"].push_back(to_wire(outputs));
  for (const auto& [name, output] : outcome.folded) {
    message["folded"].push_back(
        Json::array({name, tensor_to_wire(output.lowest), tensor_to_wire(output.highest),
                     indices_to_wire(output.lowest_at), indices_to_wire(output.highest_at), output.seen}));
  }
  for (const FunctionCoverage& function : outcome.coverage)
    message["coverage"].push_back(Json::array({function.function, function.blocks, function.missed}));
  return message;
}

Outcome outcome_from_wire(const Json& message) {
  Outcome outcome{.whole_instructions = message.at("whole_instructions"), .falls_short = message.at("falls_short")};
  outcome.has_own_memory = message.at("has_own_memory");
  if (message.contains("refusal")) outcome.refusal = message.at("refusal");
  if (message.contains("too_large")) outcome.too_large = message.at("too_large");
  for (const Json& finding : message.at("findings")) outcome.findings.push_back(finding_from_wire(finding));
  for (const Json& run : message.at("runs")) outcome.runs.push_back(tensors_from_wire(run));
  for (const Json& other : message.at("others")) outcome.others.push_back(tensors_from_wire(other));
  for (const Json& output : message.at("folded")) {
    outcome.folded[output.at(0)] = {tensor_from_wire(output.at(1)), tensor_from_wire(output.at(2)),
                                    indices_from_wire(output.at(3)), indices_from_wire(output.at(4)), output.at(5)};
  }
  for (const Json& function : message.at("coverage"))
    outcome.coverage.push_back({function.at(0), function.at(1), function.at(2)});
  return outcome;
}

Json to_wire(const DryRun& run) {
  Json launches = Json::array();
  for (const LaunchRecord& launch : run.launches)
    launches.push_back(Json::array({launch.function, launch.grid, launch.block, launch.shared_bytes}));
  return Json::array(
      {run.result, run.failure, std::move(launches), run.launch_count, run.prepared_bytes, run.workspace_bytes});
}

DryRun dry_run_from_wire(const Json& message) {
  DryRun run{.result = message.at(0),
             .failure = message.at(1),
             .launch_count = message.at(3),
             .prepared_bytes = message.at(4),
             .workspace_bytes = message.at(5)};
  for (const Json& launch : message.at(2))
    run.launches.push_back({launch.at(0), launch.at(1), launch.at(2), launch.at(3)});
  return run;
}

}  // namespace quantcheck
