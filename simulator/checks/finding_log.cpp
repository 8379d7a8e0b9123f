#include "simulator/checks/finding_log.hpp"

namespace quantcheck::sim {
namespace {

Coordinates coordinates_of(std::uint64_t index, const Extent& extent) {
  return std::bit_cast<Coordinates>(unflatten(index, extent));
}

}  // namespace

void FindingLog::start(std::uint64_t block) {
  block_ = block;
  seen_.clear();
  findings_.clear();
}

Finding FindingLog::make(std::string kind, const Place& place, std::string detail, std::uint64_t address) const {
  return {.kind = std::move(kind),
          .detail = std::move(detail),
          .kernel = launch_->program->name,
          .source = launch_->program->source_of(place.statement),
          .block = coordinates_of(block_, launch_->shape.grid),
          .thread = coordinates_of(place.thread, launch_->shape.block),
          .address = address};
}

std::string FindingLog::describe_block(std::uint64_t block) const {
  return sim::describe(coordinates_of(block, launch_->shape.grid));
}

std::string FindingLog::describe(const Place& place) const {
  return fmt::format("thread {} at {}", sim::describe(coordinates_of(place.thread, launch_->shape.block)),
                     launch_->program->source_of(place.statement));
}

}  // namespace quantcheck::sim
