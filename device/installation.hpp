// Where the program's libraries are, relative to the program: the same in a build folder, when installed, in a wheel,
// and in the GPU bundle.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <vector>

namespace quantcheck {

struct Installation {
  std::filesystem::path program;

  static Installation of_this_process() { return {std::filesystem::read_symlink("/proc/self/exe")}; }

  [[nodiscard]] std::filesystem::path prefix() const { return program.parent_path().parent_path(); }
  [[nodiscard]] std::filesystem::path libraries() const { return prefix() / "lib" / "quantcheck"; }
  [[nodiscard]] std::filesystem::path headers() const { return prefix() / "include"; }
  // Where pip puts NVIDIA's packages, if it installed the program too.
  [[nodiscard]] std::filesystem::path cuda_from_pip() const { return prefix().parent_path() / "nvidia" / "cu13"; }
  [[nodiscard]] std::vector<std::string> builtin_kernels() const {
    return installed({"cuda_kernels.so", "hopper_kernels.so", "cpu_kernels.so"});
  }
  // What benchmarks measure kernels against.
  [[nodiscard]] std::vector<std::string> baselines() const {
    return installed({"cuda_baselines.so", "cpu_baselines.so"});
  }
  [[nodiscard]] bool is_builtin(const std::string& plugin) const {
    return std::ranges::count(builtin_kernels(), plugin) != 0;
  }
  [[nodiscard]] bool is_baseline(const std::string& plugin) const {
    return std::ranges::count(baselines(), plugin) != 0;
  }
  [[nodiscard]] std::filesystem::path simulator() const { return libraries() / "sim" / "libquantcheck_sim.so"; }
  // In the simulator's folder: the libraries of CUDA 13, and of CUDA 12.
  static constexpr std::array kCudaLibraries{"libcudart.so.13", "libcublas.so.13", "libcusolver.so.12",
                                             "libcublasLt.so.13"};
  static constexpr std::array kCuda12Libraries{"libcudart.so.12", "libcublas.so.12", "libcusolver.so.11",
                                               "libcublasLt.so.12"};
  static constexpr const char* kDriver = "libcuda.so.1";

  [[nodiscard]] std::vector<std::filesystem::path> stand_ins() const {
    std::vector<std::filesystem::path> paths{simulator().parent_path() / kDriver};
    for (const auto& names : {kCudaLibraries, kCuda12Libraries}) {
      for (const char* name : names) paths.push_back(simulator().parent_path() / name);
    }
    return paths;
  }

  // The GPU bundle has no room for the CPU's plug-ins, which need OpenBLAS.
  [[nodiscard]] std::vector<std::string> installed(std::initializer_list<const char*> names) const {
    std::vector<std::string> paths;
    for (const char* name : names) {
      if (std::filesystem::exists(libraries() / name)) paths.push_back(libraries() / name);
    }
    return paths;
  }
};

}  // namespace quantcheck
