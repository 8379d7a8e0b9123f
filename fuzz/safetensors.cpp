// The input is a checkpoint of one file. It is inspected, and the layers that pass must then decode.
#include <sys/mman.h>
#include <unistd.h>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/fit.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace quantcheck;
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    const Checkpoint checkpoint(fmt::format("/proc/self/fd/{}", file));
    for (const auto& [name, layer] : checkpoint.layers) {
      parallel_sizes_that_fit(layer, checkpoint.config);
      kernels_that_fit(layer);
      if (checkpoint.is_sound(layer)) dequantize(layer, read_layer(checkpoint.files, layer));
    }
  } catch (const InputError&) {   // NOLINT(bugprone-empty-catch): these two are the ways to refuse.
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
