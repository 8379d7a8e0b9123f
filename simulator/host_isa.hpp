// Compiles a piece of lane code for several instruction sets. Highway says which of them this build has, what the
// compiler may use in each, and which the CPU can run. Its own dispatch tables cannot hold templates.
#pragma once

#include <hwy/ops/set_macros-inl.h>
#include <hwy/targets.h>

#include <cstdint>

namespace quantcheck::sim {

// Whether the CPU has HWY_AVX2, or HWY_AVX3 (AVX-512), and QUANTCHECK_SIM_ISA allows it. Results are the same with all.
bool may_use(std::int64_t target);

template <class Body, class Signature>
struct Variants;

template <class Body, class Result, class... Arguments>
struct Variants<Body, Result (*)(Arguments...)> {
  [[gnu::flatten]] static Result portable(Arguments... arguments) { return Body::run(arguments...); }
#if HWY_TARGETS & HWY_AVX2
  [[gnu::flatten, gnu::target(HWY_TARGET_STR_AVX2)]] static Result avx2(Arguments... arguments) {
    return Body::run(arguments...);
  }
#endif
#if HWY_TARGETS & HWY_AVX3
  [[gnu::flatten, gnu::target(HWY_TARGET_STR_AVX3)]] static Result avx512(Arguments... arguments) {
    return Body::run(arguments...);
  }
#endif
};

// Body::run, with all that it calls inlined and vectorised for this CPU.
template <class Body>
decltype(&Body::run) compiled() {
  using Choices = Variants<Body, decltype(&Body::run)>;
#if HWY_TARGETS & HWY_AVX3
  if (may_use(HWY_AVX3)) return Choices::avx512;
#endif
#if HWY_TARGETS & HWY_AVX2
  if (may_use(HWY_AVX2)) return Choices::avx2;
#endif
  return Choices::portable;
}

}  // namespace quantcheck::sim
