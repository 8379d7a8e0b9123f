// Where the program's libraries are, relative to the program: the same in a build folder and in the GPU bundle.
#pragma once

#include <array>
#include <filesystem>

namespace quantcheck {

struct Installation {
  std::filesystem::path program;

  static Installation of_this_process() { return {std::filesystem::read_symlink("/proc/self/exe")}; }

  [[nodiscard]] std::filesystem::path libraries() const {
    return program.parent_path().parent_path() / "lib" / "quantcheck";
  }
  [[nodiscard]] std::filesystem::path builtin_kernels() const { return libraries() / "builtin_kernels.so"; }
  // The runtime comes first.
  [[nodiscard]] std::array<std::filesystem::path, 3> stand_ins() const {
    return {libraries() / "sim/libcudart.so.13", libraries() / "sim/libcublas.so.13",
            libraries() / "sim/libcusolver.so.12"};
  }
};

}  // namespace quantcheck
