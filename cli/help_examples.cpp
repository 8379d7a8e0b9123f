// The example at the end of each command's --help. A test runs them.
#include <fmt/format.h>

#include "cli/commands.hpp"

namespace quantcheck::cli {

void add_help_examples(CLI::App& command) {
  static const std::map<std::string, const char*> examples{
      {"quantcheck", "check gptq.pack"},
      {"check", "check examples/shuffle_plugin.cu --json report.json"},
      {"declare", "declare mxfp4.quantize.even --json declared.json"},
      {"replay", "replay cases/gptq.pack.0.safetensors"},
      {"list", "list gptq.matmul"},
      {"new", "new gptq.matmul -o adapter.cu"},
      {"sim", "sim --seed 2 -- ./program"},
      {"golden", "golden make -o all-cases --cases 1"},
      {"make", "golden make gptq.pack -o cases"},
      {"verify", "golden verify cases"},
      {"judge", "golden judge cases outputs"},
      {"inspect", "inspect QUANTIZED --against MODEL"},
      {"dequantize", "dequantize QUANTIZED -o weights.safetensors"},
      {"repack", "repack QUANTIZED --to marlin -o for-marlin"},
      {"bench", "bench gptq.dequantize.cuda --shape 1x256x256 --json after.json"},
      {"compare", "compare before.json after.json"},
      {"convert", "convert -i MODEL -c text.txt -o job --format gptq -r 8 -l 64"},
      {"infer", "infer QUANTIZED --prompt 'The capital of France is' --tokens 20"},
      {"perplexity", "perplexity QUANTIZED --text text.txt --rows 4 --length 64 --against MODEL"},
      {"worker", "worker --listen 127.0.0.1:50051"},
      {"doctor", "doctor"}};
  const std::string rest = command.get_footer();
  command.footer(
      fmt::format("{}{}Example: quantcheck {}", rest, rest.empty() ? "" : "\n", examples.at(command.get_name())));
  for (CLI::App* inner : command.get_subcommands({})) add_help_examples(*inner);
}

}  // namespace quantcheck::cli
