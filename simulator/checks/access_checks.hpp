// Checks of single accesses. Their findings end the launch, as such an access has no meaning.
#pragma once

#include "simulator/checks/finding_log.hpp"

namespace quantcheck::sim {

struct LifetimeCheck {
  static void on_access(const Access& access, const FindingLog& log) {
    if (access.region != nullptr && access.region->is_freed()) raise(access, log);
  }
  [[noreturn]] static void raise(const Access& access, const FindingLog& log);
};

struct BoundsCheck {
  static void on_access(const Access& access, const FindingLog& log) {
    if (!access.is_in_bounds()) raise(access, log);
  }
  [[noreturn]] static void raise(const Access& access, const FindingLog& log);
};

struct AlignmentCheck {
  static void on_access(const Access& access, const FindingLog& log) {
    if ((access.offset_bits & (access.size - 1)) != 0) raise(access, log);
  }
  [[noreturn]] static void raise(const Access& access, const FindingLog& log);
};

struct ReadOnlyCheck {
  static void on_access(const Access& access, const FindingLog& log) {
    if (access.kind == AccessKind::kRead) return;
    if (access.region->space == Space::kConstant || access.region->space == Space::kParameter) raise(access, log);
  }
  [[noreturn]] static void raise(const Access& access, const FindingLog& log);
};

}  // namespace quantcheck::sim
