#include "simulator/checks/knowledge.hpp"

namespace quantcheck::sim {

Received merged(const Received& a, const Received& b) {
  if (a == nullptr || b == nullptr || a == b) return a == nullptr ? b : a;
  FlagCounts both(a->size() + b->size());
  std::ranges::merge(*a, *b, both.begin());
  // Of two counts for one flag the larger is the later, so this goes backwards.
  const auto kept =  // NOLINTNEXTLINE(modernize-use-ranges): clang cannot compile the views of libstdc++ 12.
      std::unique(both.rbegin(), both.rend(), [](const auto& x, const auto& y) { return x.first == y.first; });
  both.erase(both.begin(), kept.base());
  if (both == *a) return a;
  return both == *b ? b : std::make_shared<const FlagCounts>(std::move(both));
}

Proxied merged(const Proxied& a, const Proxied& b) {
  if (a == nullptr || b == nullptr || a == b) return a == nullptr ? b : a;
  BeforeProxyFence both = *a;
  both.shared.join(b->shared);
  both.global.join(b->global);
  both.received = merged(a->received, b->received);
  if (both == *a) return a;
  return both == *b ? b : std::make_shared<const BeforeProxyFence>(std::move(both));
}

void WarpView::meet(const WarpView& other) {
  seen.clock.meet(other.seen.clock);
  whole_sync = std::min(whole_sync, seen.clock[warp]);
  if (other.seen.proxied == nullptr) seen.proxied = nullptr;
  if (seen.proxied == nullptr || seen.proxied == other.seen.proxied) return;
  BeforeProxyFence common{.shared = seen.proxied->shared};
  common.shared.meet(other.seen.proxied->shared);
  seen.proxied = std::make_shared<const BeforeProxyFence>(std::move(common));
}

LaneMask WarpView::synchronised_since(Time time, int lane) const {
  return lanes_where([&](int other) { return lane_seen[lane][other] > time; });
}

}  // namespace quantcheck::sim
