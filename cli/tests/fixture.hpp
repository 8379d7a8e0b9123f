// Runs the built program as a user does.
#pragma once

#include <nlohmann/json.hpp>

#include "device/testing.hpp"
#include "reference/files.hpp"

namespace quantcheck {

struct Transcript {
  int status;
  std::string text;  // Both output streams.
};

inline void PrintTo(const Transcript& transcript, std::ostream* stream) {
  *stream << "status " << transcript.status << ":\n" << transcript.text;
}

MATCHER_P2(Ends, status, text,
           "ends with status " + std::to_string(status) + " and says " + testing::PrintToString(text)) {
  return arg.status == status && arg.text.find(text) != std::string::npos;
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

class Program : public testing::Test {
 protected:
  static Transcript execute(const Command& command) {
    const auto [ending, text] = run_and_transcribe(command);
    return {ending.signal != 0 ? -ending.signal : ending.code, text};
  }

  // On the simulator, unless the arguments or the environment say otherwise.
  Transcript quantcheck(std::vector<std::string> arguments, std::map<std::string, std::string> environment = {}) const {
    arguments.insert(arguments.begin(), built_installation().program);
    environment.emplace("QUANTCHECK_DEVICE", "sim");
    environment.emplace("QUANTCHECK_CACHE", scratch / "cache");
    return execute({arguments, environment});
  }

  ScratchFolder scratch;
  std::string report = scratch / "report.json";
};

}  // namespace quantcheck
