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

LaneMask WarpView::synchronised_since(Time time, int lane) const {
  return lanes_where([&](int other) { return lane_seen[lane][other] > time; });
}

}  // namespace quantcheck::sim
