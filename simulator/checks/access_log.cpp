#include "simulator/checks/access_log.hpp"

namespace quantcheck::sim {

AccessLog AccessLog::take() {
  AccessLog full = std::exchange(*this, {});
  cluster = full.cluster;
  touches.reserve(full.touches.size());
  scattered_.reserve(full.scattered_.size());
  return full;
}

std::uint32_t AccessLog::find_view(const Access& access, const HappensBefore& order) {
  if (access.warp >= std::ssize(latest_)) latest_.resize(access.warp + 1);
  LatestView& latest = latest_[access.warp];
  const WarpView& view = access.issued == nullptr ? order.view(access.warp) : *access.issued;
  if (latest.version == order.version(access.warp) && views[latest.index].work == view.work) return latest.index;
  latest = {order.version(access.warp), static_cast<std::uint32_t>(views.size())};
  views.push_back(view);
  bytes_ += sizeof(WarpView) + view.lane_seen.size() * sizeof(Lanes<Time>);
  return latest.index;
}

void AccessLog::add(const Access& access, const HappensBefore& order) {
  const std::uint32_t view = find_view(access, order);
  Touch& touch = touches.emplace_back(Touch{access.region, access.lowest, access.lanes, access.statement, view,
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
