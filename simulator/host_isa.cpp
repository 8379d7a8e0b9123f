#include "simulator/host_isa.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace quantcheck::sim {
namespace {

HostIsa best_isa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    return HostIsa::kPortable;
  const bool avx512 =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? HostIsa::kAvx512 : HostIsa::kAvx2;
#else
  return HostIsa::kPortable;
#endif
}

HostIsa allowed_isa() {
  const char* setting = std::getenv("QUANTCHECK_SIM_ISA");
  const std::string_view name = setting == nullptr ? "" : setting;
  if (name == "portable") return HostIsa::kPortable;
  return name == "avx2" ? HostIsa::kAvx2 : HostIsa::kAvx512;
}

}  // namespace

HostIsa host_isa() {
  static const HostIsa isa = std::min(best_isa(), allowed_isa());
  return isa;
}

}  // namespace quantcheck::sim
