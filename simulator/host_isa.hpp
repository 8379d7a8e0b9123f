// Compiles a piece of lane code for several instruction sets, and picks one at run time.
#pragma once

#include <cstdint>

namespace quantcheck::sim {

enum class HostIsa : std::uint8_t { kPortable, kAvx2, kAvx512 };

// The best that the CPU has, or a lesser one named by QUANTCHECK_SIM_ISA ("portable" or "avx2"). Results are the same.
HostIsa host_isa();

template <class Body, class Signature>
struct Variants;

template <class Body, class Result, class... Arguments>
struct Variants<Body, Result (*)(Arguments...)> {
  [[gnu::flatten]] static Result portable(Arguments... arguments) { return Body::run(arguments...); }
#ifdef __x86_64__
  [[gnu::flatten, gnu::target("avx2,fma,f16c,bmi2,popcnt")]] static Result avx2(Arguments... arguments) {
    return Body::run(arguments...);
  }
  [[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi2,popcnt")]] static Result avx512(
      Arguments... arguments) {
    return Body::run(arguments...);
  }
#endif
};

// Body::run, with all that it calls inlined and vectorised for this CPU.
template <class Body>
decltype(&Body::run) compiled() {
  using Choices = Variants<Body, decltype(&Body::run)>;
#ifdef __x86_64__
  if (host_isa() == HostIsa::kAvx512) return Choices::avx512;
  if (host_isa() == HostIsa::kAvx2) return Choices::avx2;
#endif
  return Choices::portable;
}

}  // namespace quantcheck::sim
