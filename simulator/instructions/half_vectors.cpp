#include "simulator/instructions/half_vectors.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "simulator/host_isa.hpp"
#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/lanewise.hpp"

namespace quantcheck::sim {
namespace {

// A codec may order the values as it likes, since operations treat them all alike.
template <class Format>
struct WidenInSoftware {
  static void run(const std::uint32_t* lanes, WidenedHalves& values) {
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) {
      values[i] = Format::value(lanes[i]);
      values[kLanes + i] = Format::value(lanes[i] >> 16);
    }
  }
};

template <class Format>
struct NarrowInSoftware {
  static void run(const WidenedHalves& values, std::uint32_t* lanes) {
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) lanes[i] = Format::bits(values[i]) | (Format::bits(values[kLanes + i]) << 16);
  }
};

template <class Format>
HalfCodec software_codec() {
  return {compiled<WidenInSoftware<Format>>(), compiled<NarrowInSoftware<Format>>()};
}

#ifdef __x86_64__
constexpr int kToNearest = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

[[gnu::target(HWY_TARGET_STR_AVX2)]] void widen_with_f16c(const std::uint32_t* lanes, WidenedHalves& values) {
  for (int i = 0; i < kHalvesPerRegister; i += 8) {
    _mm256_store_ps(&values[i], _mm256_cvtph_ps(_mm_load_si128(reinterpret_cast<const __m128i*>(lanes + i / 2))));
  }
}

[[gnu::target(HWY_TARGET_STR_AVX2)]] void narrow_with_f16c(const WidenedHalves& values, std::uint32_t* lanes) {
  const __m256 nan = _mm256_set1_ps(std::bit_cast<float>(kCanonicalNan));
  for (int i = 0; i < kHalvesPerRegister; i += 8) {
    const __m256 x = _mm256_load_ps(&values[i]);
    const __m256 canonical = _mm256_blendv_ps(x, nan, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    _mm_store_si128(reinterpret_cast<__m128i*>(lanes + i / 2), _mm256_cvtps_ph(canonical, kToNearest));
  }
}

constexpr int kBitsBelowHalf = 0x1fff;
constexpr int kMidwayBetweenHalves = 0x1000;

// Rounding twice errs only if the first lands midway between two halves. Among subnormals that is not worth finding
// out.
[[gnu::target(HWY_TARGET_STR_AVX2)]] __m256i may_round_twice(__m256 x) {
  const __m256i dropped = _mm256_castps_si256(x) & _mm256_set1_epi32(kBitsBelowHalf);
  const __m256 size = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), x);
  const __m256 subnormal = _mm256_and_ps(_mm256_cmp_ps(size, _mm256_set1_ps(Half::kSmallestNormal), _CMP_LT_OQ),
                                         _mm256_cmp_ps(size, _mm256_setzero_ps(), _CMP_GT_OQ));
  return _mm256_cmpeq_epi32(dropped, _mm256_set1_epi32(kMidwayBetweenHalves)) | _mm256_castps_si256(subnormal);
}

[[gnu::target(HWY_TARGET_STR_AVX2)]] __m256 load_eight(const std::uint32_t* lanes, int vector) {
  return _mm256_cvtph_ps(_mm_load_si128(reinterpret_cast<const __m128i*>(lanes) + vector));
}

template <HalfOperation kOperation>
[[gnu::target(HWY_TARGET_STR_AVX2)]] bool compute_with_f16c(const std::uint32_t* a, const std::uint32_t* b,
                                                            const std::uint32_t* c, std::uint32_t* result) {
  constexpr int kVectors = kHalvesPerRegister / 8;
  __m128i narrowed[kVectors];
  __m256i doubts = _mm256_setzero_si256();
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    __m256 x = load_eight(a, i);
    const __m256 y = load_eight(b, i);
    if constexpr (kOperation == HalfOperation::kAdd) x += y;
    if constexpr (kOperation == HalfOperation::kSubtract) x -= y;
    if constexpr (kOperation == HalfOperation::kMultiply) x *= y;
    if constexpr (kOperation == HalfOperation::kFusedMultiplyAdd) {
      x = _mm256_fmadd_ps(x, y, load_eight(c, i));
      doubts |= may_round_twice(x);
    }
    doubts |= _mm256_castps_si256(_mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    narrowed[i] = _mm256_cvtps_ph(x, kToNearest);
  }
  if (_mm256_testz_si256(doubts, doubts) == 0) return false;
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) _mm_store_si128(reinterpret_cast<__m128i*>(result) + i, narrowed[i]);
  return true;
}

constexpr __mmask16 kAllSixteen = 0xffff;

[[gnu::target(HWY_TARGET_STR_AVX3)]] void widen_with_avx512(const std::uint32_t* lanes, WidenedHalves& values) {
  for (int i = 0; i < kHalvesPerRegister; i += 16) {
    _mm512_store_ps(&values[i], _mm512_maskz_cvtph_ps(
                                    kAllSixteen, _mm256_load_si256(reinterpret_cast<const __m256i*>(lanes + i / 2))));
  }
}

[[gnu::target(HWY_TARGET_STR_AVX3)]] void narrow_with_avx512(const WidenedHalves& values, std::uint32_t* lanes) {
  const __m512 nan = _mm512_set1_ps(std::bit_cast<float>(kCanonicalNan));
  for (int i = 0; i < kHalvesPerRegister; i += 16) {
    const __m512 x = _mm512_load_ps(&values[i]);
    const __m512 canonical = _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), x, nan);
    _mm256_store_si256(reinterpret_cast<__m256i*>(lanes + i / 2),
                       _mm512_maskz_cvtps_ph(kAllSixteen, canonical, kToNearest));
  }
}

[[gnu::target(HWY_TARGET_STR_AVX3)]] __mmask16 may_round_twice(__m512 x) {
  const __m512i dropped = _mm512_castps_si512(x) & _mm512_set1_epi32(kBitsBelowHalf);
  const __mmask16 not_zero = _mm512_cmp_ps_mask(x, _mm512_setzero_ps(), _CMP_NEQ_OQ);
  return _mm512_cmpeq_epi32_mask(dropped, _mm512_set1_epi32(kMidwayBetweenHalves)) |
         _mm512_mask_cmp_ps_mask(not_zero, _mm512_abs_ps(x), _mm512_set1_ps(Half::kSmallestNormal), _CMP_LT_OQ);
}

[[gnu::target(HWY_TARGET_STR_AVX3)]] __m512 load_sixteen(const std::uint32_t* lanes, int vector) {
  return _mm512_maskz_cvtph_ps(kAllSixteen, _mm256_load_si256(reinterpret_cast<const __m256i*>(lanes) + vector));
}

// Each store fills a whole vector, since the next instruction would stall if it loaded one that came in parts.
template <HalfOperation kOperation>
[[gnu::target(HWY_TARGET_STR_AVX3)]] bool compute_with_avx512(const std::uint32_t* a, const std::uint32_t* b,
                                                              const std::uint32_t* c, std::uint32_t* result) {
  constexpr int kVectors = kHalvesPerRegister / 16;
  __m256i parts[kVectors];
  __mmask16 doubts = 0;
#pragma GCC unroll 4
  for (int i = 0; i < kVectors; ++i) {
    __m512 x = load_sixteen(a, i);
    if constexpr (kOperation == HalfOperation::kFusedMultiplyAdd) {
      x = _mm512_fmadd_ps(x, load_sixteen(b, i), load_sixteen(c, i));
      doubts |= may_round_twice(x);
    }
    if constexpr (kOperation == HalfOperation::kMultiply) x *= load_sixteen(b, i);
    if constexpr (kOperation == HalfOperation::kSubtract) x -= load_sixteen(b, i);
    if constexpr (kOperation == HalfOperation::kAdd) x += load_sixteen(b, i);
    doubts |= _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q);
    parts[i] = _mm512_maskz_cvtps_ph(kAllSixteen, x, kToNearest);
  }
  if (doubts != 0) return false;
#pragma GCC unroll 2
  for (int i = 0; i < kVectors; i += 2) {
    const __m512i whole = _mm512_maskz_inserti32x8(kAllSixteen, _mm512_castsi256_si512(parts[i]), parts[i + 1], 1);
    _mm512_storeu_si512(reinterpret_cast<__m256i*>(result) + i, whole);
  }
  return true;
}
#endif

HalfCodec best_half_codec() {
#ifdef __x86_64__
  if (may_use(HWY_AVX3)) return {widen_with_avx512, narrow_with_avx512};
  if (may_use(HWY_AVX2)) return {widen_with_f16c, narrow_with_f16c};
#endif
  return software_codec<Half>();
}

}  // namespace

const HalfCodec& half_codec() {
  static const HalfCodec codec = best_half_codec();
  return codec;
}

HalfShortcut half_shortcut([[maybe_unused]] HalfOperation operation) {
#ifdef __x86_64__
  using enum HalfOperation;
  constexpr std::array<HalfShortcut, 5> kShortcuts{nullptr, compute_with_f16c<kAdd>, compute_with_f16c<kSubtract>,
                                                   compute_with_f16c<kMultiply>, compute_with_f16c<kFusedMultiplyAdd>};
  constexpr std::array<HalfShortcut, 5> kWideShortcuts{nullptr, compute_with_avx512<kAdd>,
                                                       compute_with_avx512<kSubtract>, compute_with_avx512<kMultiply>,
                                                       compute_with_avx512<kFusedMultiplyAdd>};
  if (may_use(HWY_AVX3)) return kWideShortcuts.at(static_cast<std::size_t>(operation));
  if (may_use(HWY_AVX2)) return kShortcuts.at(static_cast<std::size_t>(operation));
#endif
  return nullptr;
}

const HalfCodec& bfloat_codec() {
  static const HalfCodec codec = software_codec<BFloat>();
  return codec;
}

}  // namespace quantcheck::sim
