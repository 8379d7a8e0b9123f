#include "properties/declare/redeclared.hpp"

#include "device/wire.hpp"

namespace quantcheck {
namespace {

KernelInfo with_arithmetic(KernelInfo kernel, const std::string& arithmetic) {
  kernel.arithmetic = arithmetic;
  return kernel;
}

}  // namespace

Outcome RememberedRuns::run(const Job& job) {
  std::string bytes;
  Json::to_cbor(to_wire(job), bytes);
  const std::size_t hash = std::hash<std::string>()(bytes);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = outcomes_.find(hash); known != outcomes_.end()) return known->second;
  }
  Outcome outcome = subject_->run(job);
  const std::scoped_lock lock(mutex_);
  return outcomes_.try_emplace(hash, std::move(outcome)).first->second;
}

Redeclared::Redeclared(RememberedRuns& runs, const std::string& arithmetic)
    : Subject(with_arithmetic(runs.subject().info(), arithmetic)), runs_(&runs) {}

}  // namespace quantcheck
