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
    for (int i = 0; i < kLanes; ++i) lanes[i] = Format::bits(values[i]) | Format::bits(values[kLanes + i]) << 16;
  }
};

template <class Format>
HalfCodec software_codec() {
  return {compiled<WidenInSoftware<Format>>(), compiled<NarrowInSoftware<Format>>()};
}

#ifdef __x86_64__
constexpr int kToNearest = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

[[gnu::target("avx2,f16c")]] void widen_with_f16c(const std::uint32_t* lanes, WidenedHalves& values) {
  for (int i = 0; i < kHalvesPerRegister; i += 8) {
    _mm256_store_ps(&values[i], _mm256_cvtph_ps(_mm_load_si128(reinterpret_cast<const __m128i*>(lanes + i / 2))));
  }
}

[[gnu::target("avx2,f16c")]] void narrow_with_f16c(const WidenedHalves& values, std::uint32_t* lanes) {
  const __m256 nan = _mm256_set1_ps(std::bit_cast<float>(kCanonicalNan));
  for (int i = 0; i < kHalvesPerRegister; i += 8) {
    const __m256 x = _mm256_load_ps(&values[i]);
    const __m256 canonical = _mm256_blendv_ps(x, nan, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    _mm_store_si128(reinterpret_cast<__m128i*>(lanes + i / 2), _mm256_cvtps_ph(canonical, kToNearest));
  }
}

constexpr __mmask16 kAllSixteen = 0xffff;

[[gnu::target("avx512f")]] void widen_with_avx512(const std::uint32_t* lanes, WidenedHalves& values) {
  for (int i = 0; i < kHalvesPerRegister; i += 16) {
    _mm512_store_ps(&values[i], _mm512_maskz_cvtph_ps(
                                    kAllSixteen, _mm256_load_si256(reinterpret_cast<const __m256i*>(lanes + i / 2))));
  }
}

[[gnu::target("avx512f")]] void narrow_with_avx512(const WidenedHalves& values, std::uint32_t* lanes) {
  const __m512 nan = _mm512_set1_ps(std::bit_cast<float>(kCanonicalNan));
  for (int i = 0; i < kHalvesPerRegister; i += 16) {
    const __m512 x = _mm512_load_ps(&values[i]);
    const __m512 canonical = _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), x, nan);
    _mm256_store_si256(reinterpret_cast<__m256i*>(lanes + i / 2),
                       _mm512_maskz_cvtps_ph(kAllSixteen, canonical, kToNearest));
  }
}
#endif

HalfCodec best_half_codec() {
#ifdef __x86_64__
  if (host_isa() == HostIsa::kAvx512) return {widen_with_avx512, narrow_with_avx512};
  if (host_isa() == HostIsa::kAvx2) return {widen_with_f16c, narrow_with_f16c};
#endif
  return software_codec<Half>();
}

}  // namespace

const HalfCodec& half_codec() {
  static const HalfCodec codec = best_half_codec();
  return codec;
}

const HalfCodec& bfloat_codec() {
  static const HalfCodec codec = software_codec<BFloat>();
  return codec;
}

}  // namespace quantcheck::sim
