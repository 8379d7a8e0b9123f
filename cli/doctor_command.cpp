// `doctor`: what this machine has, and how to get the rest.
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "device/backend.hpp"
#include "device/compiler/toolkit.hpp"
#include "quant/text.hpp"

namespace quantcheck::cli {
namespace {

struct Requirement {
  const char* name;
  const char* purpose;
  // Says what was found, or throws an InputError that says what to do.
  std::function<std::string(const Installation&)> examine;
  bool is_vital = false;
};

std::string examine_builtin_kernels(const Installation& installation) {
  require(!installation.builtin_kernels().empty(), "there are none in {}; install QuantCheck again",
          installation.libraries().string());
  try {
    const Runner runner({installation, kAutoDevice, installation.builtin_kernels()});
    return fmt::format("{}; --device auto is {}", runner.subjects().size(), name_of(runner.device()));
  } catch (const InputError& error) {
    reject(
        "{}. A GPU needs CUDA 13's runtime, cuBLAS and cuSOLVER: on the loader's path, or from the package's extra "
        "`gpu`. ci/setup installs the other libraries",
        error.what());
  }
}

std::string examine_simulator(const Installation& installation) {
  require(std::filesystem::exists(installation.simulator()), "build QuantCheck without -DQUANTCHECK_CUDA=OFF");
  const Runner runner({installation, DeviceKind::kSim});
  return installation.simulator();
}

std::string examine_gpu(const Installation& /*installation*/) {
  std::string name = find_gpu().name;
  require(!name.empty(),
          "NVIDIA's driver (libcuda.so.1) is not installed, or sees none. The simulator takes its place");
  return name;
}

std::string examine_nvcc(const Installation& installation) {
  const Toolkit toolkit = find_toolkit(installation);
  return fmt::format("{} (CUDA {}.{})", toolkit.nvcc.string(), toolkit.major, toolkit.minor);
}

std::string examine_host_compiler(const Installation& /*installation*/) {
  const std::string chosen = variable_or("NVCC_CCBIN", "");
  std::string found = find_program(chosen.empty() ? "g++" : chosen);
  require(!found.empty(), "install g++, or name another in NVCC_CCBIN");
  return found;
}

auto python_packages(std::vector<std::string> packages, const char* advice) {
  return [packages = std::move(packages), advice](const Installation& installation) {
    const std::string python = quant::TextHelper::python();
    const auto versions = reading("install Python 3, or name one in QUANTCHECK_PYTHON",
                                  [&] { return quant::TextHelper(installation).versions(packages); });
    std::vector<std::string> found;
    for (const std::string& package : packages) {
      require(versions.contains(package), "{} lacks {}: {}. QUANTCHECK_PYTHON can name another Python", python, package,
              advice);
      found.push_back(package + " " + versions.at(package));
    }
    return fmt::format("{} in {}", fmt::join(found, ", "), python);
  };
}

std::string examine_transport(const Installation& installation) {
  const std::vector<std::string> found = installation.installed({"grpc_transport.so"});
  require(!found.empty(), "install gRPC's development packages, as ci/setup does, and build QuantCheck again");
  return found[0];
}

int run_doctor(const OutputFile& json) {
  require_safe({{&json}});
  const std::vector<Requirement> requirements{
      {"built-in kernels", "everything", examine_builtin_kernels, true},
      {"simulator", "CUDA and Triton kernels without a GPU", examine_simulator},
      {"GPU", "timing CUDA kernels", examine_gpu},
      {"nvcc", "kernels that are given as sources", examine_nvcc},
      {"host compiler", "nvcc", examine_host_compiler},
      {"Python helper", "text, and models by their hub names",
       python_packages({"tokenizers", "pyarrow", "huggingface_hub"},
                       "`pip install 'tokenizers<1' pyarrow huggingface_hub`")},
      {"Triton", "checking Triton kernels",
       python_packages({"triton", "torch"}, "`pip install triton torch`; a PyTorch for the CPU will do")},
      {"gRPC", "workers on other machines", examine_transport}};
  const Installation installation = Installation::of_this_process();
  show("QuantCheck {} in {}\n", QUANTCHECK_VERSION, installation.prefix().string());
  Status status = Status::kPassed;
  auto items = nlohmann::ordered_json::array();
  for (const Requirement& requirement : requirements) {
    bool found = true;
    std::string detail;
    try {
      detail = requirement.examine(installation);
    } catch (const InputError& error) {
      found = false;
      detail = fmt::format("needed for {}: {}", requirement.purpose, error.what());
      if (requirement.is_vital) status = Status::kUnchecked;
    }
    show("{:<8} {:<17} {}\n", found ? "found" : "missing", requirement.name, detail);
    items.push_back({{"name", requirement.name}, {"found", found}, {"detail", detail}});
  }
  json.write_json({{"format", json.mark()}, {"version", 1}, {"prefix", installation.prefix()}, {"items", items}});
  return static_cast<int>(status);
}

}  // namespace

void add_doctor_command(CLI::App& app, int& status) {
  const auto json = std::make_shared<OutputFile>(OutputFile::json("quantcheck-doctor"));
  CLI::App& command = *app.add_subcommand("doctor", "Say what this machine has, and how to get what is missing");
  json->add_to(command, "Also write that to this file");
  command.callback([json, &status] { status = run_doctor(*json); });
}

}  // namespace quantcheck::cli
