// Runs the built program as a user does.
#pragma once

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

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

class Program : public testing::Test {
 protected:
  Transcript execute(const Command& command) const {
    const int log = open((scratch / "log").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRWXU);
    const Ending ending =
        wait_for(start_process({command.arguments, command.environment, {{STDOUT_FILENO, log}, {STDERR_FILENO, log}}}));
    close(log);
    return {ending.signal != 0 ? -ending.signal : ending.code, read_file(scratch / "log")};
  }

  // On the simulator, unless the arguments or the environment say otherwise.
  Transcript quantcheck(std::vector<std::string> arguments, std::map<std::string, std::string> environment = {}) const {
    arguments.insert(arguments.begin(), built_installation().program);
    environment.emplace("QUANTCHECK_DEVICE", "sim");
    return execute({arguments, environment});
  }

  ScratchFolder scratch;
  std::string report = scratch / "report.json";
};

}  // namespace quantcheck
