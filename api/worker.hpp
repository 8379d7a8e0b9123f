// Trials in another process, which the caller makes and watches. So a crash or a hang is only a finding.
#pragma once

#include "api/callback_subject.hpp"

namespace quantcheck::api {

// `worker` is the hook of that name in library.h.
TrialReply run_in_worker(qc_hook* worker, const qc_kernel& kernel, const TrialRequest& request);

}  // namespace quantcheck::api
