#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/subjects.hpp"
#include "reference/files.hpp"

namespace quantcheck::cli {
namespace {

struct ListFlags {
  std::string contract;
  std::string json;
};

void print_details(const Contract& contract) {
  fmt::print("It is judged by {}.{}\n\nScalars\n", contract.judged_by,
             contract.may_synchronise ? " Its run step may wait for the stream." : "");
  for (const ScalarRole& scalar : contract.scalars) fmt::print("  {:<16} {}\n", scalar.name, scalar.meaning);
  fmt::print("\nTensors\n");
  for (const TensorRole& tensor : contract.tensors) {
    fmt::print("  {:<16} {:<8} {:<28} {}{}\n", tensor.name, tensor.role_name(),
               fmt::format("{} [{}]", tensor.type_name(), fmt::join(tensor.shape, ", ")), tensor.meaning,
               tensor.only_if.empty() ? "" : "; only if " + tensor.only_if);
  }
  fmt::print("\nBuilt-in kernels\n");
}

std::string hardware_record(const KernelInfo& kernel) {
  if (kernel.on_host) return "runs on the CPU";
  const std::string gpu = recorded_gpu_pass(kernel);
  return gpu.empty() ? "no pass on a real GPU is recorded" : "passed on " + gpu;
}

void run_list(const ListFlags& flags) {
  const Contract* only = flags.contract.empty() ? nullptr : &find_contract(flags.contract);
  const Selection builtin = select_subjects({});
  auto contracts = nlohmann::ordered_json::array();
  for (const Contract& contract : all_contracts()) {
    if (only != nullptr && only != &contract) continue;
    fmt::print("{}: {}\n", contract.name, contract.summary);
    if (only != nullptr) print_details(contract);
    nlohmann::ordered_json& entry = contracts.emplace_back(contract_to_json(contract));
    entry["kernels"] = nlohmann::ordered_json::array();
    for (const Subject* subject : builtin.subjects) {
      const KernelInfo& kernel = subject->info();
      if (kernel.contract != contract.name) continue;
      fmt::print("  {:<32} {}{}\n", kernel.name, hardware_record(kernel),
                 kernel.accepts.empty() ? "" : "; accepts " + kernel.accepts);
      entry["kernels"].push_back({{"name", kernel.name},
                                  {"accepts", kernel.accepts},
                                  {"arithmetic", kernel.arithmetic},
                                  {"deterministic", kernel.deterministic},
                                  {"passed_on_gpu", !recorded_gpu_pass(kernel).empty()}});
    }
  }
  if (!flags.json.empty())
    write_json(flags.json, {{"format", "quantcheck-list"}, {"version", 1}, {"contracts", contracts}});
}

}  // namespace

void add_list_command(CLI::App& app, int& /*status*/) {
  const auto flags = std::make_shared<ListFlags>();
  CLI::App& command = *app.add_subcommand("list", "List the contracts and built-in kernels, or one contract's tensors");
  command.add_option("contract", flags->contract, "Such as gptq.dequantize");
  command.add_option("--json", flags->json, "Also write the list to this file");
  command.callback([flags] { run_list(*flags); });
}

}  // namespace quantcheck::cli
