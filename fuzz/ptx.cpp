// The input is PTX text.
#include "simulator/finding.hpp"
#include "simulator/ptx/syntax.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    quantcheck::sim::ptx::parse_module({data, size});
  } catch (const quantcheck::sim::Abort&) {  // NOLINT(bugprone-empty-catch): the way to refuse.
  }
  return 0;
}
