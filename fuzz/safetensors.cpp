// The input is a checkpoint of one file. It is inspected, and the layers that pass must then decode.
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/fit.hpp"
#include "fuzz/input_file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace quantcheck;
  try {
    const Checkpoint checkpoint(input_file(data, size));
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
