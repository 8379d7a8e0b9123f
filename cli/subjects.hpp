// From the command line's names and files to kernels that can be run.
#pragma once

#include <CLI/CLI.hpp>

#include "device/runner.hpp"

namespace quantcheck::cli {

struct SubjectFlags {
  std::vector<std::string> subjects;  // Globs over the built-in kernels, and plug-ins.
  std::string only = "*";
  std::string device = "auto";
  int timeout_seconds = static_cast<int>(RunnerOptions().timeout.count());

  void add_device_flags(CLI::App& command);
  void add_all(CLI::App& command);
};

struct Selection {
  std::unique_ptr<Runner> runner;
  std::vector<Subject*> subjects;
};

// Without any subject, all built-in kernels. Throws an InputError for a glob that matches nothing.
// The runner also loads the plug-ins `companions`, whose kernels are not selected.
Selection select_subjects(const SubjectFlags& flags, const std::vector<std::string>& companions = {});

bool matches_glob(const std::string& glob, const std::string& name);
// CLI11 would let "-1" wrap around.
CLI::Option* add_seed_flag(CLI::App& command, std::uint64_t& seed, const std::string& description);

}  // namespace quantcheck::cli
