// The CUDA toolkit that compiles users' kernels.
#pragma once

#include "device/installation.hpp"

namespace quantcheck {

struct Toolkit {
  std::filesystem::path nvcc;
  int major = 0;
  int minor = 0;
  std::string identity;  // All that `nvcc --version` says.

  [[nodiscard]] std::filesystem::path root() const { return nvcc.parent_path().parent_path(); }
  [[nodiscard]] std::filesystem::path ptxas() const { return nvcc.parent_path() / "ptxas"; }
};

// $CUDACXX if it is set. Otherwise the first that is new enough of: the one that pip installed beside the program, the
// one on the PATH, the one that built the program, and /usr/local/cuda's. Throws an InputError that says how to get
// one.
Toolkit find_toolkit(const Installation& installation);
// That toolkit's, or else the bare name: much PTX comes with its machine code, and then none is needed.
std::string find_ptxas(const Installation& installation);

// Where the results of nvcc and ptxas are kept.
std::filesystem::path cache_folder();

}  // namespace quantcheck
