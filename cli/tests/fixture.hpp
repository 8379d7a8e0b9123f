// Runs the built program as a user does.
#pragma once

#include <nlohmann/json.hpp>

#include "device/runner/testing.hpp"
#include "io/files.hpp"

namespace quantcheck {

using Arguments = std::vector<std::string>;

inline Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// All files in and below a folder, by their paths from there.
inline std::map<std::string, std::string> contents_of(const std::filesystem::path& folder) {
  std::map<std::string, std::string> contents;
  for (const std::filesystem::path& file : std::filesystem::recursive_directory_iterator(folder))
    contents[file.lexically_relative(folder)] = std::filesystem::is_regular_file(file) ? read_file(file) : "";
  return contents;
}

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

  // A line as the program prints it for a user to paste.
  Transcript shell(const std::string& line) const {
    return execute({{"bash", "-c", line},
                    {{"PATH", fmt::format("{}:{}", (build_folder() / "bin").string(), variable_or("PATH", ""))},
                     {"QUANTCHECK_DEVICE", "sim"},
                     {"QUANTCHECK_CACHE", scratch / "cache"}}});
  }

  // The command that a refusal ends with.
  static std::string advice_of(const Transcript& refusal) {
    return refusal.text.substr(std::min(refusal.text.rfind("quantcheck "), refusal.text.size()));
  }

  // The replay line of the report's first kernel.
  [[nodiscard]] std::string replay_line() const { return read_json(report)["kernels"][0]["failing_case"]["replay"]; }

  ScratchFolder scratch;
  std::string report = scratch / "report.json";
};

}  // namespace quantcheck
