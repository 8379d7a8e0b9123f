// Builds plug-ins from source with nvcc. Results are kept under a hash of all that went into them.
#pragma once

#include "device/compiler/toolkit.hpp"
#include "reference/errors.hpp"

namespace quantcheck {

// Holds what nvcc said.
class CompileError : public InputError {
 public:
  using InputError::InputError;
};

struct CompilerOptions {
  Installation installation;
  std::vector<std::string> nvcc_options;
  std::string architecture;  // Such as "sm_90a".
};

struct CompiledSource {
  std::filesystem::path object;
  bool is_plugin;  // It includes kernel.h.
};

class Compiler {
 public:
  // Throws an InputError if nvcc cannot be run.
  explicit Compiler(const CompilerOptions& options);

  // Both throw a CompileError.
  [[nodiscard]] CompiledSource compile(const std::filesystem::path& source) const;
  [[nodiscard]] std::filesystem::path link(const std::vector<std::filesystem::path>& objects) const;

 private:
  std::string run(const std::vector<std::string>& arguments) const;
  // Runs nvcc unless the cache has its result. `inputs` is all else that the result depends on.
  [[nodiscard]] std::filesystem::path produce(std::vector<std::string> arguments, const std::string& inputs,
                                              const char* extension, bool afresh = false) const;

  Toolkit toolkit_;
  std::filesystem::path stand_ins_;
  std::filesystem::path cache_;
  std::vector<std::string> options_;
  std::string identity_;  // Of the compiler and its environment.
};

bool is_source_file(const std::filesystem::path& path);

}  // namespace quantcheck
