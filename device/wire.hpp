// What the program and its runner say to each other: CBOR documents, each after its length.
#pragma once

#include <nlohmann/json.hpp>

#include <chrono>

#include "device/subject.hpp"

namespace quantcheck {

using Json = nlohmann::ordered_json;

// The runner finds its end of the socket here.
constexpr int kRunnerSocket = 3;

// False if the other side is gone.
bool send_message(int socket, Json message);
// Empty if the other side is gone, or has not begun to answer in time. A negative time is no limit.
std::optional<Json> receive_message(int socket, std::chrono::milliseconds patience);

Json to_wire(const Finding& finding);
Json to_wire(const KernelInfo& info);
Json to_wire(const Job& job);
Json to_wire(const TensorMap& tensors);
Json to_wire(const Outcome& outcome);
Json to_wire(const DryRun& run);
Finding finding_from_wire(const Json& message);
KernelInfo kernel_from_wire(const Json& message);
Job job_from_wire(const Json& message);
TensorMap tensors_from_wire(const Json& message);
Outcome outcome_from_wire(const Json& message);
DryRun dry_run_from_wire(const Json& message);

}  // namespace quantcheck
