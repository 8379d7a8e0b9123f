// The input is a quantization config.
#include "checkpoint/config.hpp"

#include "io/files.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace quantcheck;
  try {
    const QuantConfig config = reading("the input", [&] { return parse_quant_config(parse_json({data, size})); });
    for (const char* module : {"model.layers.12.self_attn.q_proj", "lm_head"})
      static_cast<void>(config.settings_of(module, RuleOrder::kExclusionsFirst));
  } catch (const InputError&) {   // NOLINT(bugprone-empty-catch): these two are the ways to refuse.
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
