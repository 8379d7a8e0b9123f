// The ways in which the product of pipeline.cuh can run: correct ones, and ones with a single fault.
#pragma once

#include <array>
#include <cstdint>

namespace hopper {

enum class Variant : uint8_t {
  kCorrect,
  kOneThreadReleases,
  kOneWarpWaitsAndTells,
  kDrainsStages,
  kCountsAfterCopies,
  kNoWaitForFull,
  kOneWarpWaits,
  kNoWaitForEmpty,
  kReleasesInFlight,
  kReleasesOwnBlock,
  kOneWarpgroupReleases,
  kConsumerParityStuck,
  kProducerParityStuck,
  kProducerParityInverted,
  kTooFewBytes,
  kTooManyBytes,
  kPromotesInFlight,
  kNoWaitForStore,
  kNoBarrierBeforeStore,
  kNoFenceBeforeStore,
  kExitsEarly,
  kStartsEarly,
  kTooManyRegisters,
};

struct NamedVariant {
  Variant variant;
  const char* name;
  // The findings that may name the fault, as a regular expression. Which end of a race comes first depends on the seed.
  const char* caught_as = "";
};

inline constexpr auto kVariants = std::to_array<NamedVariant>({
    {Variant::kCorrect, "correct"},
    {Variant::kOneThreadReleases, "one_thread_releases"},
    {Variant::kOneWarpWaitsAndTells, "one_warp_waits_and_tells"},
    {Variant::kDrainsStages, "drains_stages"},
    {Variant::kCountsAfterCopies, "counts_after_copies"},
    {Variant::kNoWaitForFull, "no_wait_for_full", "missing_wait|early_refill"},
    {Variant::kOneWarpWaits, "one_warp_waits", "missing_wait"},
    {Variant::kNoWaitForEmpty, "no_wait_for_empty", "early_refill"},
    {Variant::kReleasesInFlight, "releases_in_flight", "early_refill"},
    {Variant::kReleasesOwnBlock, "releases_own_block", "early_refill"},
    {Variant::kOneWarpgroupReleases, "one_warpgroup_releases", "early_refill"},
    {Variant::kConsumerParityStuck, "consumer_parity_stuck", "wrong_phase"},
    {Variant::kProducerParityStuck, "producer_parity_stuck", "wrong_phase"},
    {Variant::kProducerParityInverted, "producer_parity_inverted", "wrong_phase"},
    {Variant::kTooFewBytes, "too_few_bytes", "bad_byte_count"},
    {Variant::kTooManyBytes, "too_many_bytes", "bad_byte_count"},
    {Variant::kPromotesInFlight, "promotes_in_flight", "wgmma_in_flight"},
    {Variant::kNoWaitForStore, "no_wait_for_store", "source_reused"},
    {Variant::kNoBarrierBeforeStore, "no_barrier_before_store", "shared_race|source_reused"},
    {Variant::kNoFenceBeforeStore, "no_fence_before_store", "missing_proxy_fence"},
    {Variant::kExitsEarly, "exits_early", "absent_block"},
    {Variant::kStartsEarly, "starts_early", "absent_block|bad_barrier"},
    {Variant::kTooManyRegisters, "too_many_registers", "register_budget"},
});

}  // namespace hopper
