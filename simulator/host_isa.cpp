#include "simulator/host_isa.hpp"

#include <cstdlib>
#include <string_view>

namespace quantcheck::sim {
namespace {

// The limit is a mask of our own. hwy::DisableTargets would also bind the program that the simulator is loaded into.
std::int64_t allowed_targets() {
  const char* setting = std::getenv("QUANTCHECK_SIM_ISA");
  const std::string_view limit = setting == nullptr ? "" : setting;
  if (limit == "portable") return 0;
  if (limit == "avx2") return HWY_AVX2;
  return HWY_AVX2 | HWY_AVX3;
}

}  // namespace

bool may_use(std::int64_t target) {
  static const std::int64_t targets = HWY_SUPPORTED_TARGETS & allowed_targets();
  return (targets & target) != 0;
}

}  // namespace quantcheck::sim
