#include "simulator/checks/uninitialised.hpp"

namespace quantcheck::sim {

void UninitialisedCheck::on_undefined_read(const Access& access, int lane) {
  latest_reads_[access.warp] = {access.place(lane), access.region, access.offsets[lane]};
}

std::string UninitialisedCheck::describe(int warp, std::string_view use) const {
  const Read& read = latest_reads_[warp];
  if (read.region == nullptr) {
    return fmt::format(
        "an undefined value {}; the shuffle by {} took it from lane {}, which has exited or is not in the mask", use,
        log_->describe(read.place), read.offset);
  }
  return fmt::format("a value from uninitialised memory {}; the warp's latest such read was of {}, by {}", use,
                     read.region->describe(read.offset), log_->describe(read.place));
}

void UninitialisedCheck::on_undefined_use(const Place& place, std::string_view use) {
  const Read& read = latest_reads_[place.thread / kLanes];
  log_->add(read.kind(), place, read.region == nullptr ? 0 : read.region->base + read.offset,
            [&] { return describe(place.thread / kLanes, use); });
}

Origin UninitialisedCheck::on_undefined_global_write(const Access& access, int lane) {
  Origin& origin = origins_[{access.statement, access.region}];
  if (origin != nullptr) return origin;
  const std::string use =
      fmt::format("is stored to {} and reaches the host", access.region->describe(access.offsets[lane]));
  // No copy will show when the host reads this.
  if (access.region->host_visible) on_undefined_use(access.place(lane), use);
  origin = std::make_shared<const Finding>(log_->make(latest_reads_[access.warp].kind(), access.place(lane),
                                                      describe(access.warp, use), access.address(lane)));
  return origin;
}

}  // namespace quantcheck::sim
