#include "device/finding_kind.hpp"

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

struct NamedFindingKind {
  FindingKind kind;
  std::string_view name;
};

constexpr auto kFindingNames = std::to_array<NamedFindingKind>({
    {FindingKind::kOutOfBounds, "out_of_bounds"},
    {FindingKind::kMisaligned, "misaligned"},
    {FindingKind::kUseAfterFree, "use_after_free"},
    {FindingKind::kReadOnly, "read_only"},
    {FindingKind::kBadAddressSpace, "bad_address_space"},
    {FindingKind::kUninitialised, "uninitialised"},
    {FindingKind::kSharedRace, "shared_race"},
    {FindingKind::kGlobalRace, "global_race"},
    {FindingKind::kStreamRace, "stream_race"},
    {FindingKind::kMissingWait, "missing_wait"},
    {FindingKind::kEarlyRefill, "early_refill"},
    {FindingKind::kWrongPhase, "wrong_phase"},
    {FindingKind::kBadByteCount, "bad_byte_count"},
    {FindingKind::kWgmmaInFlight, "wgmma_in_flight"},
    {FindingKind::kSourceReused, "source_reused"},
    {FindingKind::kAbsentBlock, "absent_block"},
    {FindingKind::kTensorMapInUse, "tensor_map_in_use"},
    {FindingKind::kMissingProxyFence, "missing_proxy_fence"},
    {FindingKind::kRegisterBudget, "register_budget"},
    {FindingKind::kBadCopy, "bad_copy"},
    {FindingKind::kBadDescriptor, "bad_descriptor"},

    {FindingKind::kDivergentBarrier, "divergent_barrier"},
    {FindingKind::kBadBarrier, "bad_barrier"},
    {FindingKind::kBadSyncMask, "bad_sync_mask"},
    {FindingKind::kPartialWarp, "partial_warp"},
    {FindingKind::kDeadlock, "deadlock"},
    {FindingKind::kHang, "hang"},
    {FindingKind::kTrap, "trap"},
    {FindingKind::kAssertion, "assertion"},
    {FindingKind::kBadCall, "bad_call"},
    {FindingKind::kBadLaunch, "bad_launch"},
    {FindingKind::kBadLibraryCall, "bad_library_call"},
    {FindingKind::kGridTooLarge, "grid_too_large"},
    {FindingKind::kBadInput, "bad_input"},
    {FindingKind::kBadSetting, "bad_setting"},
    {FindingKind::kDoesNotCompile, "does_not_compile"},
    {FindingKind::kDoesNotLoad, "does_not_load"},
    {FindingKind::kMalformedPtx, "malformed_ptx"},
    {FindingKind::kUnsupported, "unsupported"},
    {FindingKind::kNotSimulated, "not_simulated"},
    {FindingKind::kTooLarge, "too_large"},
    {FindingKind::kOutOfMemory, "out_of_memory"},
    {FindingKind::kRunnerFailed, "runner_failed"},
    {FindingKind::kCrash, "crash"},
    {FindingKind::kCudaError, "cuda_error"},
    {FindingKind::kStepFailed, "step_failed"},
    {FindingKind::kEscapedStream, "escaped_stream"},
    {FindingKind::kInputChanged, "input_changed"},
    {FindingKind::kWrongResult, "wrong_result"},
    {FindingKind::kNotRepeatable, "not_repeatable"},
    {FindingKind::kReadBack, "read_back"},
    {FindingKind::kNoCase, "no_case"},
    {FindingKind::kNoVerdict, "no_verdict"},
    {FindingKind::kBlindJudge, "blind_judge"},
    {FindingKind::kBranchNotJudged, "branch_not_judged"},
    {FindingKind::kProbeNotJudged, "probe_not_judged"},
    {FindingKind::kMissingOutput, "missing_output"},
    {FindingKind::kLostKernel, "lost_kernel"},
    {FindingKind::kNewlyRefused, "newly_refused"},
    {FindingKind::kLostDeterminism, "lost_determinism"},
    {FindingKind::kWeakerArithmetic, "weaker_arithmetic"},
    {FindingKind::kEscapedWork, "escaped_work"},
    {FindingKind::kWrongWhenTimed, "wrong_when_timed"},
    {FindingKind::kBeyondLimit, "beyond_limit"},
    {FindingKind::kUnknown, "unknown"},
});

constexpr bool names_each_finding_kind_in_order() {
  for (std::size_t i = 0; i < kFindingNames.size(); ++i) {
    if (static_cast<std::size_t>(kFindingNames[i].kind) != i) return false;
  }
  return kFindingNames.back().kind == FindingKind::kUnknown;
}

static_assert(names_each_finding_kind_in_order(), "a new kind of finding needs its name in the table");

}  // namespace

std::string name_of(FindingKind kind) { return std::string(kFindingNames.at(static_cast<std::size_t>(kind)).name); }

std::optional<FindingKind> find_finding_kind(std::string_view name) {
  for (const NamedFindingKind& entry : kFindingNames) {
    if (entry.name == name) return entry.kind;
  }
  return std::nullopt;
}

FindingKind parse_finding_kind(std::string_view name) {
  if (const std::optional<FindingKind> kind = find_finding_kind(name)) return *kind;
  reject("'{}' is no kind of finding", name);
}

}  // namespace quantcheck
