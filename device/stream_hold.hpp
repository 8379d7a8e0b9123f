// A kernel of one thread that keeps its stream waiting until the host has queued a whole sample behind it. Without it,
// a kernel that is shorter than its launch would be timed at the host's rate of launching.
//
// The host cannot always finish queuing: a launcher may wait for the device, a function's first launch loads it, and
// the driver's queue takes only about a thousand launches. So the kernel gives up after a while, and says that it did.
//
// It is PTX text, which the driver compiles, because the program has no CUDA sources.
#pragma once

#include <cstdint>

namespace quantcheck {

// In memory that both sides see.
struct HoldFlags {
  std::uint32_t is_released = 0;  // The host sets it.
  std::uint32_t has_run_out = 0;  // The kernel sets it.
};

// Its parameters are the address of the flags, and the most nanoseconds to wait.
inline constexpr const char* kHoldEntry = "quantcheck_hold_stream";
inline constexpr const char* kHoldPtx = R"(.version 7.0
.target sm_75
.address_size 64

.visible .entry quantcheck_hold_stream(.param .u64 flags_parameter, .param .u64 patience_parameter)
{
  .reg .pred %done, %waits;
  .reg .b32 %flag;
  .reg .b64 %flags, %patience, %began, %now, %waited;

  ld.param.u64 %flags, [flags_parameter];
  ld.param.u64 %patience, [patience_parameter];
  cvta.to.global.u64 %flags, %flags;
  mov.u64 %began, %globaltimer;
POLL:
  ld.volatile.global.u32 %flag, [%flags];
  setp.ne.u32 %done, %flag, 0;
  @%done bra END;
  mov.u64 %now, %globaltimer;
  sub.u64 %waited, %now, %began;
  setp.lt.u64 %waits, %waited, %patience;
  @%waits bra POLL;
  mov.u32 %flag, 1;
  st.volatile.global.u32 [%flags+4], %flag;
END:
  ret;
}
)";

}  // namespace quantcheck
