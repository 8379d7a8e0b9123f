#include "simulator/checks/uninitialised.hpp"

namespace quantcheck::sim {

void UninitialisedCheck::on_undefined_read(const Access& access, int lane) {
  latest_reads_[access.warp] = {Read::kMemory, access.place(lane), access.region, access.offsets[lane]};
}

std::string UninitialisedCheck::describe(int warp, std::string_view use) const {
  const Read& read = latest_reads_[warp];
  if (read.from == Read::kRegister) {
    return fmt::format("a value from a register that was never written {}; the warp's latest such read was by {}", use,
                       log_->describe(read.place));
  }
  if (read.from == Read::kShuffle) {
    return fmt::format(
        "an undefined value {}; the shuffle by {} took it from lane {}, which has exited or is not in the mask", use,
        log_->describe(read.place), read.offset);
  }
  return fmt::format("a value from uninitialised memory {}; the warp's latest such read was of {}, by {}", use,
                     read.region->describe(read.offset), log_->describe(read.place));
}

void UninitialisedCheck::on_undefined_use(const Place& place, std::string_view use) {
  if (launch_->is_replay() || launch_->sampled_blocks != 0) throw UnknownValueUsed();
  const Read& read = latest_reads_[place.thread / kLanes];
  log_->add(
      read.kind(), place, read.region == nullptr ? 0 : read.region->base + read.offset,
      [&] { return describe(place.thread / kLanes, use); }, read.place.statement);
}

Origin UninitialisedCheck::on_undefined_global_write(const Access& access, int lane) {
  if (launch_->is_replay()) throw UnknownValueUsed();
  Origin& origin = origins_[{access.statement, access.region}];
  if (origin != nullptr) return origin;
  const std::string use =
      fmt::format("is stored to {} and reaches the host", access.region->describe(access.offsets[lane]));
  // No copy will show when the host reads this.
  if (access.region->host_visible) on_undefined_use(access.place(lane), use);
  const Read& read = latest_reads_[access.warp];
  Finding finding = log_->make(read.kind(), access.place(lane), describe(access.warp, use), access.address(lane));
  finding.other_source = launch_->program->source_of(read.place.statement);
  origin = std::make_shared<const Finding>(std::move(finding));
  return origin;
}

}  // namespace quantcheck::sim
