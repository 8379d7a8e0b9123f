// What a kernel has lost since an earlier report, though it may be right on all that it still promises.
#pragma once

#include "properties/case_check.hpp"

namespace quantcheck {

// `newly_refused` describes the baseline's cases that it no longer takes.
void add_regressions(const KernelReport& baseline, const std::vector<std::string>& newly_refused, KernelReport& report);
KernelReport lost_kernel(const KernelReport& baseline);

}  // namespace quantcheck
