#include "simulator/checks/access_log.hpp"

namespace quantcheck::sim {

AccessLog AccessLog::take() {
  AccessLog full = std::exchange(*this, {});
  block = full.block;
  touches.reserve(full.touches.size());
  scattered_.reserve(full.scattered_.size());
  return full;
}

void AccessLog::add(const Access& access, const HappensBefore& order) {
  LatestView& latest = latest_[access.warp];
  if (latest.version != order.version(access.warp)) {
    latest = {order.version(access.warp), static_cast<std::uint32_t>(views.size())};
    views.push_back(order.view(access.warp));
    bytes_ += sizeof(WarpView) + views.back().lane_seen.size() * sizeof(Lanes<Time>);
  }
  Touch& touch = touches.emplace_back(Touch{access.region, access.lowest, access.lanes, access.statement, latest.index,
                                            static_cast<std::uint8_t>(access.size), access.kind, access.strength,
                                            access.contiguous ? Touch::kContiguous : Touch::kUniform});
  bytes_ += sizeof(Touch);
  if (!access.contiguous && !access.is_uniform()) {
    touch.spread = Touch::kScattered;
    touch.first = std::ssize(scattered_);
    scattered_.push_back(access.offsets);
    bytes_ += sizeof(access.offsets);
  }
  include_use(uses, {access.region, access.lowest, access.highest + access.size, access.kind != AccessKind::kRead});
}

}  // namespace quantcheck::sim
