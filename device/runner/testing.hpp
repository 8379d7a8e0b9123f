// What tests of the runner and of the layers above it share.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

#include "device/compiler/toolkit.hpp"
#include "device/runner/runner.hpp"
#include "io/scratch_folder.hpp"
#include "reference/errors.hpp"

namespace quantcheck {

// Relative to the test program, which the GPU bundle moves.
inline std::filesystem::path build_folder() { return Installation::of_this_process().prefix(); }
inline std::string built_program(const std::string& name) { return build_folder() / "bin" / name; }
inline std::string built_for_tests(const std::string& name) { return build_folder() / "tests" / name; }
inline Installation built_installation() { return {built_program("quantcheck")}; }

// The GPU job sets QUANTCHECK_DEVICE=gpu, so that it fails where there is none.
inline DeviceChoice device_under_test() {
  const char* device = std::getenv("QUANTCHECK_DEVICE");
  return device == nullptr ? kAutoDevice : parse_device_choice(device);
}

inline Runner& builtin_runner() {
  static Runner runner({built_installation(), device_under_test(), built_installation().builtin_kernels()});
  return runner;
}

inline Subject& subject_named(const Runner& runner, const std::string& name) {
  const auto found =
      std::ranges::find(runner.subjects(), name, [](const auto& subject) { return subject->info().name; });
  require(found != runner.subjects().end(), "there is no kernel '{}'", name);
  return **found;
}

inline std::string describe(const std::vector<Finding>& findings) {
  std::string text;
  for (const Finding& finding : findings) text += fmt::format("{}: {}\n", name_of(finding.kind), finding.message);
  return text;
}

}  // namespace quantcheck
