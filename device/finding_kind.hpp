// The kinds of finding. Their names appear in reports, in suppression files and in faults/faults.json, so they stay.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quantcheck {

enum class FindingKind : std::uint8_t {
  // What the simulator finds in a kernel. Guard zones find the first on any device.
  kOutOfBounds,
  kMisaligned,
  kUseAfterFree,
  kReadOnly,
  kBadAddressSpace,
  kUninitialised,
  kSharedRace,
  kGlobalRace,
  kStreamRace,
  kMissingWait,
  kEarlyRefill,
  kWrongPhase,
  kBadByteCount,
  kWgmmaInFlight,
  kSourceReused,
  kAbsentBlock,
  kTensorMapInUse,
  kMissingProxyFence,
  kRegisterBudget,
  kBadCopy,
  kBadDescriptor,
  kDivergentBarrier,
  kBadBarrier,
  kBadSyncMask,
  kPartialWarp,
  kDeadlock,
  kHang,
  kTrap,
  kAssertion,
  kBadCall,
  kBadLaunch,
  kBadLibraryCall,
  kGridTooLarge,

  // Why a kernel could not be built, loaded or run.
  kBadInput,
  kBadSetting,
  kDoesNotCompile,
  kDoesNotLoad,
  kMalformedPtx,
  kUnsupported,
  kNotSimulated,
  kTooLarge,
  kOutOfMemory,
  kRunnerFailed,

  // What the runner and the judges find.
  kCrash,
  kCudaError,
  kStepFailed,
  kEscapedStream,
  kInputChanged,
  kWrongResult,
  kNotRepeatable,
  kReadBack,

  // Why a pass was not earned.
  kNoCase,
  kNoVerdict,
  kBlindJudge,
  kBranchNotJudged,
  kProbeNotJudged,
  kMissingOutput,

  // What got worse since a baseline report.
  kLostKernel,
  kNewlyRefused,
  kLostDeterminism,
  kWeakerArithmetic,

  // What a benchmark finds.
  kEscapedWork,
  kWrongWhenTimed,
  kBeyondLimit,

  // The simulator named a kind that is not listed here. It must stay the last.
  kUnknown,
};

// The findings that a kernel can have and still give right results.
inline constexpr std::array kHazards{
    FindingKind::kSharedRace,    FindingKind::kGlobalRace,       FindingKind::kStreamRace,
    FindingKind::kMissingWait,   FindingKind::kDivergentBarrier, FindingKind::kBadSyncMask,
    FindingKind::kEscapedStream, FindingKind::kUninitialised,    FindingKind::kEarlyRefill,
    FindingKind::kWrongPhase,    FindingKind::kWgmmaInFlight,    FindingKind::kSourceReused,
    FindingKind::kAbsentBlock,   FindingKind::kTensorMapInUse,   FindingKind::kMissingProxyFence};

std::string name_of(FindingKind kind);
std::optional<FindingKind> find_finding_kind(std::string_view name);
// Throws an InputError if the name is unknown.
FindingKind parse_finding_kind(std::string_view name);

// JSON holds the name. Without these two, nlohmann/json would silently use the number.
template <class AnyJson>
void to_json(AnyJson& json, FindingKind kind) {
  json = name_of(kind);
}

template <class AnyJson>
void from_json(const AnyJson& json, FindingKind& kind) {
  kind = parse_finding_kind(json.template get<std::string>());
}

}  // namespace quantcheck
