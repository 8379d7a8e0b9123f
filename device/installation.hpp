// Where the program's libraries are, relative to the program: the same in a build folder, when installed, and in the
// GPU bundle.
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

  [[nodiscard]] std::filesystem::path libraries() const {
    return program.parent_path().parent_path() / "lib" / "quantcheck";
  }
  [[nodiscard]] std::filesystem::path headers() const { return program.parent_path().parent_path() / "include"; }
  [[nodiscard]] std::vector<std::string> builtin_kernels() const {
    return installed({"cuda_kernels.so", "cpu_kernels.so"});
  }
  // What benchmarks measure kernels against.
  [[nodiscard]] std::vector<std::string> baselines() const {
    return installed({"cuda_baselines.so", "cpu_baselines.so"});
  }
  [[nodiscard]] bool is_builtin(const std::string& plugin) const {
    return std::ranges::count(builtin_kernels(), plugin) != 0;
  }
  // The runtime comes first.
  [[nodiscard]] std::array<std::filesystem::path, 3> stand_ins() const {
    return {libraries() / "sim/libcudart.so.13", libraries() / "sim/libcublas.so.13",
            libraries() / "sim/libcusolver.so.12"};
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
