// `new`: the skeleton of an adapter.
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "io/files.hpp"
#include "properties/contracts/weights_only.hpp"
#include "properties/format_text.hpp"
#include "properties/recipes.hpp"

namespace quantcheck::cli {
namespace {

struct NewFlags {
  std::string contract;
  std::string format;
  std::string output;
  bool on_host = false;
  bool torch = false;
};

std::string element_type(const TensorRole& tensor, bool on_host) {
  if (!tensor.dtype_scalar.empty()) return "void";
  if (tensor.dtype == DType::kF16) return on_host ? "uint16_t" : "half";
  if (tensor.dtype == DType::kBF16) return on_host ? "uint16_t" : "nv_bfloat16";
  // Each library has its own types for FP8, and all of them take a cast from bytes.
  if (is_floating(tensor.dtype) && dtype_size(tensor.dtype) == 1) return "uint8_t";
  return std::map<DType, std::string>{{DType::kU8, "uint8_t"},
                                      {DType::kI8, "int8_t"},
                                      {DType::kI16, "int16_t"},
                                      {DType::kI32, "int32_t"},
                                      {DType::kF32, "float"}}
      .at(tensor.dtype);
}

std::string tensor_line(const TensorRole& tensor, const NewFlags& flags) {
  const std::string type = (tensor.role == Role::kInput ? "const " : "") + element_type(tensor, flags.on_host);
  const bool optional = !tensor.only_if.empty() || tensor.may_be_none;
  std::string value = flags.torch ? fmt::format(R"(tensors["{}"])", tensor.name)
                                  : fmt::format(R"(call.data<{}>("{}"))", type, tensor.name);
  if (optional)
    value = fmt::format(R"(call.has_tensor("{}") ? {} : {})", tensor.name, value,
                        flags.torch ? "torch::Tensor()" : "nullptr");
  const std::string named_by = tensor.dtype_scalar.empty() ? "" : tensor.dtype_scalar + " ";
  return fmt::format("  {} {} = {};  // {}[{}]: {}\n", flags.torch ? "torch::Tensor" : type + "*", tensor.name, value,
                     named_by, fmt::join(tensor.shape, ", "), tensor.meaning);
}

// One line for each kind, with the scalars that have it in any case of the contract.
std::string scalar_lines(const Contract& contract) {
  constexpr std::array kAccessors{"integer", "real", "text", "list"};
  const Scalars sample = contract.completed(draw_recipes(contract, {}, Level::kQuick, 1).at(0).choices);
  std::map<std::size_t, std::vector<std::string>> by_kind;
  for (const ScalarRole& scalar : contract.scalars) by_kind[sample.at(scalar.name).index()].push_back(scalar.name);
  std::string lines;
  for (const auto& [kind, names] : by_kind)
    lines += fmt::format("  // call.{}(NAME): {}\n", kAccessors.at(kind), fmt::join(names, ", "));
  return lines;
}

std::string adapter_skeleton(const Contract& contract, const NewFlags& flags) {
  std::string text =
      fmt::format("// {0}: {1}\n// `quantcheck list {0}` explains each argument.\n", contract.name, contract.summary);
  const bool has_bfloat = std::ranges::count(contract.tensors, DType::kBF16, &TensorRole::dtype) != 0;
  if (!flags.on_host && has_bfloat) text += "#include <cuda_bf16.h>\n";
  if (!flags.on_host) text += "#include <cuda_fp16.h>\n";
  text += fmt::format("#include <quantcheck/{}.hpp>\n", flags.torch ? "torch" : "kernel");
  text +=
      "// Include your kernel's file here, or declare its launcher and name that file to `quantcheck check` too.\n\n";
  text += "static void run(const qc::Call& call) {\n" + scalar_lines(contract);
  if (flags.torch)
    text += "  const qc::TorchCall tensors(call);  // tensors.give(NAME, result) copies a result to an output.\n";
  for (const TensorRole& tensor : contract.tensors) text += tensor_line(tensor, flags);
  if (!flags.on_host && !flags.torch) text += "  cudaStream_t cuda_stream = call.stream<cudaStream_t>();\n";
  text += "  throw std::runtime_error(\"call your kernel here\");\n}\n\n";
  text += fmt::format("static const qc::Registration kernel({{\n    .name = \"{0}.mine\",\n    .contract = \"{0}\",\n",
                      contract.name);
  const auto declare = [&](const auto& abilities) {
    text += fmt::format("    .accepts = \"{}\",  // More rules look like k%128 m<=16 group_size=64,128.\n",
                        abilities.first_accepts);
  };
  if (contract.product) {
    declare(*contract.product);
  } else if (contract.chain) {
    declare(*contract.chain);
  } else {
    const bool repacks = !outputs_beside_weights(contract).empty();
    text += fmt::format("    .accepts = \"\",  // Rules look like k%128 k<=4096.{}\n",
                        repacks ? " With weights_only=1, only the weights are judged." : "");
  }
  if (contract.has_arithmetic()) text += "    .arithmetic = \"\",  // `quantcheck declare` prints this line.\n";
  if (flags.on_host) text += "    .target = QC_HOST,\n";
  text += "    .deterministic = true,\n";
  text += fmt::format("    .plan = [](const qc::Call&) {{ return qc::Plan{{{}.workspace_bytes = 0}}; }},\n",
                      contract.in_format ? ".prepared_bytes = 0, " : "");
  if (contract.in_format)
    text += "    .prepare = [](const qc::Call&) {},  // Pack the weights into call.prepared<T>().\n";
  text += "    .run = run,\n";
  if (contract.in_format) text += fmt::format("    .format = \"{}\",\n", fmt::join(words_of(contract.format), " "));
  return text + "});\n";
}

void run_new(const NewFlags& flags) {
  const Contract& contract = find_contract(flags.contract, flags.format);
  const std::string text = adapter_skeleton(contract, flags);
  if (flags.output.empty()) return print_text(text);
  require(!std::filesystem::exists(std::filesystem::weakly_canonical(std::filesystem::absolute(flags.output))),
          "{} exists already", flags.output);
  write_file_atomically(flags.output, text);
  show("Wrote {}. Call your kernel in it, and give it to `quantcheck {}`.\n", flags.output,
       contract.has_arithmetic() ? "declare" : "check");
}

}  // namespace

void add_new_command(CLI::App& app, int& /*status*/) {
  const auto flags = std::make_shared<NewFlags>();
  CLI::App& command = *app.add_subcommand("new", "Write the skeleton of an adapter for your own kernel");
  command.add_option("contract", flags->contract, "Such as gptq.matmul; `quantcheck list` shows them")->required();
  command.add_option("--format", flags->format, "Of the weights, where the kernel declares it");
  command.add_option("-o,--output", flags->output, "A new file; by default the standard output");
  CLI::Option* host = command.add_flag("--host", flags->on_host, "For a kernel that runs on the CPU");
  command.add_flag("--torch", flags->torch, "For a launcher that takes torch::Tensor")->excludes(host);
  command.callback([flags] { run_new(*flags); });
}

}  // namespace quantcheck::cli
