#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"
#include "io/files.hpp"
#include "properties/format_text.hpp"

namespace quantcheck::cli {
namespace {

struct ListFlags {
  std::string contract;
  std::string format;
  OutputFile json = OutputFile::json("quantcheck-list");
};

void print_arithmetic_keys(const Contract& contract) {
  if (contract.arithmetic_keys.empty()) return;
  show("\nKeys of a kernel's arithmetic, which `quantcheck declare` finds{}\n",
       contract.rounding ? ". A is a block's largest magnitude, L the largest code, s the scale, v a value" : "");
  for (const DeclaredKey& key : contract.arithmetic_keys) {
    const std::string values =
        key.numbers.empty() ? fmt::format("{}", fmt::join(key.value_names(), ", ")) : key.numbers;
    show("  {:<16} {}: {}{}\n", key.name, values, key.meaning, key.usual.empty() ? "" : "; by default " + key.usual);
  }
}

void print_details(const Contract& contract) {
  if (contract.in_format)
    show("Each kernel declares its format. This is for \"{}\"; --format shows another.\n",
         brief_format(contract.format));
  show("It is judged by {}.{}\n\nScalars\n", contract.judged_by,
       contract.may_synchronise ? " Its run step may wait for the stream." : "");
  for (const ScalarRole& scalar : contract.scalars) show("  {:<16} {}\n", scalar.name, scalar.meaning);
  show("\nTensors\n");
  for (const TensorRole& tensor : contract.tensors) {
    show("  {:<16} {:<8} {:<28} {}{}\n", tensor.name, tensor.role_name(),
         fmt::format("{} [{}]", tensor.type_name(), fmt::join(tensor.shape, ", ")), tensor.meaning,
         tensor.only_if.empty() ? "" : "; only if " + tensor.only_if);
  }
  print_arithmetic_keys(contract);
  show("\nBuilt-in kernels\n");
}

std::string hardware_record(const KernelInfo& kernel) {
  if (kernel.on_host) return "runs on the CPU";
  const std::string gpu = recorded_gpu_pass(kernel);
  return gpu.empty() ? "no pass on a real GPU is recorded" : "passed on " + gpu;
}

void run_list(const ListFlags& flags) {
  require_safe({{&flags.json}});
  const Contract* only = flags.contract.empty() ? nullptr : &find_contract(flags.contract, flags.format);
  const Selection builtin = select_subjects({});
  auto contracts = nlohmann::ordered_json::array();
  for (const Contract& known : all_contracts()) {
    if (only != nullptr && only->name != known.name) continue;
    const Contract& contract = only != nullptr ? *only : known;
    show("{}: {}\n", contract.name, contract.summary);
    if (only != nullptr) print_details(contract);
    nlohmann::ordered_json& entry = contracts.emplace_back(contract_to_json(contract));
    if (contract.in_format) entry["format"] = contract.format;
    entry["kernels"] = nlohmann::ordered_json::array();
    for (const Subject* subject : builtin.subjects) {
      const KernelInfo& kernel = subject->info();
      if (kernel.contract != contract.name) continue;
      const bool shows_rules = only != nullptr && contract.rounding && !kernel.arithmetic.empty();
      show("  {:<32} {}{}{}{}{}\n", kernel.name, hardware_record(kernel),
           kernel.architectures.empty() ? "" : "; for " + kernel.architectures,
           kernel.format.empty() ? "" : "; format " + brief_format(kernel.format),
           kernel.accepts.empty() ? "" : "; accepts " + kernel.accepts,
           shows_rules ? "; declares " + kernel.arithmetic : "");
      entry["kernels"].push_back({{"name", kernel.name},
                                  {"accepts", kernel.accepts},
                                  {"arithmetic", kernel.arithmetic},
                                  {"deterministic", kernel.deterministic},
                                  {"passed_on_gpu", !recorded_gpu_pass(kernel).empty()}});
      if (!kernel.format.empty()) entry["kernels"].back()["format"] = kernel.format;
      if (!kernel.architectures.empty()) entry["kernels"].back()["architectures"] = kernel.architectures;
    }
  }
  flags.json.write_json({{"format", flags.json.mark()}, {"version", 1}, {"contracts", contracts}});
}

}  // namespace

void add_list_command(CLI::App& app, int& /*status*/) {
  const auto flags = std::make_shared<ListFlags>();
  CLI::App& command = *app.add_subcommand("list", "List the contracts and built-in kernels, or one contract's tensors");
  CLI::Option* contract = command.add_option("contract", flags->contract, "Such as gptq.dequantize");
  command.add_option("--format", flags->format, "Of the weights, where the kernel declares it")->needs(contract);
  flags->json.add_to(command, "Also write the list to this file");
  command.callback([flags] { run_list(*flags); });
}

}  // namespace quantcheck::cli
