// Turns the user's sources and libraries into plug-ins that load. One that does not keeps no other from being judged.
#pragma once

#include "device/runner/runner.hpp"
#include "properties/case_file.hpp"

namespace quantcheck::cli {

struct BrokenFile {
  std::string path;
  Finding finding;
};

struct UserFiles {
  std::map<std::string, std::vector<std::string>> made_from;  // The files of each plug-in.
  std::vector<std::string> plugins;                           // In the order given.
  std::vector<BrokenFile> broken;
};

// Each source that includes kernel.h becomes a plug-in, and the other sources are linked into each of those.
UserFiles build_plugins(const Provenance& provenance, const RunnerOptions& runner);
// Tries each plug-in in a runner of its own, and moves those that fail to `broken`.
void set_aside_unloadable(UserFiles& files, const RunnerOptions& runner);

}  // namespace quantcheck::cli
