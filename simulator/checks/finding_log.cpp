#include "simulator/checks/finding_log.hpp"

namespace quantcheck::sim {

void FindingLog::start(std::uint64_t cluster) {
  cluster_ = cluster;
  seen_.clear();
  findings_.clear();
}

Coordinates FindingLog::block_of(int rank) const {
  return std::bit_cast<Coordinates>(launch_->shape.block_at(cluster_, rank));
}

Coordinates FindingLog::thread_of(const Place& place) const {
  const int thread = place.thread % (launch_->warps_per_block() * kLanes);
  return std::bit_cast<Coordinates>(unflatten(thread, launch_->shape.block));
}

Finding FindingLog::make(std::string kind, const Place& place, std::string detail, std::uint64_t address) const {
  return {.kind = std::move(kind),
          .detail = std::move(detail),
          .kernel = launch_->program->name,
          .source = launch_->program->source_of(place.statement),
          .block = block_of(rank_of(place)),
          .thread = thread_of(place),
          .address = address};
}

std::string FindingLog::describe_block(int rank) const { return "block " + sim::describe(block_of(rank)); }

std::string FindingLog::describe(const Place& place) const {
  const std::string block = launch_->blocks_per_cluster() == 1 ? "" : describe_block(rank_of(place)) + ", ";
  return fmt::format("{}thread {} at {}", block, sim::describe(thread_of(place)),
                     launch_->program->source_of(place.statement));
}

}  // namespace quantcheck::sim
