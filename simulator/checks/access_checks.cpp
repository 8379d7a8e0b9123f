#include "simulator/checks/access_checks.hpp"

namespace quantcheck::sim {
namespace {

[[noreturn]] void raise_access(const Access& access, const FindingLog& log, LaneMask culprits, const char* kind,
                               std::string_view fault) {
  const int lane = first_lane(access.lanes & culprits);
  throw Abort(
      log.make(kind, access.place(lane), fmt::format("{} {}", access.describe(lane), fault), access.address(lane)));
}

}  // namespace

void LifetimeCheck::raise(const Access& access, const FindingLog& log) {
  raise_access(access, log, kAllLanes, "use_after_free", "comes after it was freed");
}

void BoundsCheck::raise(const Access& access, const FindingLog& log) {
  const Region* region = access.region;
  if (region == nullptr) raise_access(access, log, kAllLanes, "out_of_bounds", "is outside all device memory");
  const LaneMask outside = lanes_where([&](int lane) {
    return access.offsets[lane] < region->open_begin || access.offsets[lane] > region->open_end - access.size;
  });
  raise_access(access, log, outside, "out_of_bounds", "is out of bounds");
}

void AlignmentCheck::raise(const Access& access, const FindingLog& log) {
  raise_access(access, log, lanes_where([&](int lane) { return access.offsets[lane] % access.size != 0; }),
               "misaligned", "is misaligned");
}

void ReadOnlyCheck::raise(const Access& access, const FindingLog& log) {
  raise_access(access, log, kAllLanes, "read_only", "is to memory that kernels may only read");
}

}  // namespace quantcheck::sim
