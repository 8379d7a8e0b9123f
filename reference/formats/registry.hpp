// Every weight format.
#pragma once

#include "reference/formats/weight_format.hpp"

// The line FORMAT(name) registers the function name_format(), which the format's folder defines. Lists and messages
// have this order, and where two formats read a layer equally well, the earlier is taken.
// clang-format off
#define QUANTCHECK_WEIGHT_FORMATS(FORMAT) \
  FORMAT(gptq)                            \
  FORMAT(gptq_v2)                         \
  FORMAT(awq)                             \
  FORMAT(awq_gemv)                        \
  FORMAT(awq_gemv_fast)                   \
  FORMAT(marlin)                          \
  FORMAT(exl2)                            \
  FORMAT(int8)                            \
  FORMAT(exl3)                            \
  FORMAT(nf4)                             \
  FORMAT(compressed_tensors)              \
  FORMAT(fp8)                             \
  FORMAT(w8a8)                            \
  FORMAT(mxfp4)                           \
  FORMAT(nvfp4)                           \
  /* A new format goes above this line. */
// clang-format on

namespace quantcheck {

#define QUANTCHECK_DECLARE_FORMAT(name) const WeightFormat& name##_format();
QUANTCHECK_WEIGHT_FORMATS(QUANTCHECK_DECLARE_FORMAT)
#undef QUANTCHECK_DECLARE_FORMAT

const std::vector<const WeightFormat*>& weight_formats();
// Throws an InputError that lists the known ones.
const WeightFormat& format_named(std::string_view name);

}  // namespace quantcheck
