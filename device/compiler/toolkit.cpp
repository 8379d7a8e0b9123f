#include "device/compiler/toolkit.hpp"

#include <regex>

#include "device/process.hpp"
#include "io/files.hpp"
#include "reference/errors.hpp"

namespace quantcheck {
namespace {

constexpr std::pair kOldestCuda{12, 8};

Toolkit examine_nvcc(const std::filesystem::path& nvcc) {
  const Transcribed run = run_and_transcribe({{nvcc, "--version"}});
  require(run.succeeded(), "{} {}: {}", nvcc.string(), run.ending.describe(), run.text);
  std::smatch release;
  require(std::regex_search(run.text, release, std::regex(R"(release (\d{1,3})\.(\d{1,3}))")),
          "{} names no release of CUDA", nvcc.string());
  const Toolkit toolkit{find_program(nvcc), std::stoi(release[1]), std::stoi(release[2]), run.text};
  require(std::pair(toolkit.major, toolkit.minor) >= kOldestCuda, "{} is of CUDA {}.{}, and {}.{} or later is needed",
          toolkit.nvcc.string(), toolkit.major, toolkit.minor, kOldestCuda.first, kOldestCuda.second);
  return toolkit;
}

}  // namespace

Toolkit find_toolkit(const Installation& installation) {
  if (const std::string chosen = variable_or("CUDACXX", ""); !chosen.empty())
    return reading("the nvcc that CUDACXX names", [&] { return examine_nvcc(chosen); });
  std::string objection = "no nvcc was found";
  for (const std::filesystem::path& nvcc :
       std::array<std::filesystem::path, 4>{installation.cuda_from_pip() / "bin/nvcc", find_program("nvcc"),
                                            QUANTCHECK_NVCC, "/usr/local/cuda/bin/nvcc"}) {
    try {
      if (std::filesystem::exists(nvcc)) return examine_nvcc(nvcc);
    } catch (const InputError& error) {
      objection = error.what();
    }
  }
  reject(
      "{}. If pip installed QuantCheck, run `pip install 'cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.*'` in that "
      "environment. "
      "Or get cuda-nvcc from conda-forge, or NVIDIA's toolkit, and put it on the PATH or name its nvcc in CUDACXX",
      objection);
}

std::string find_ptxas(const Installation& installation) {
  try {
    return find_toolkit(installation).ptxas();
  } catch (const InputError&) {
    return "ptxas";
  }
}

std::filesystem::path cache_folder() {
  const std::string caches = variable_or("XDG_CACHE_HOME", variable_or("HOME", ".") + "/.cache");
  return std::filesystem::absolute(variable_or("QUANTCHECK_CACHE", caches + "/quantcheck"));
}

}  // namespace quantcheck
