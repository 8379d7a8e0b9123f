// Starting other programs. Arguments are passed as they are, never through a shell.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

namespace quantcheck {

struct Command {
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;  // On top of ours.
  std::map<int, int> descriptors;                  // The child's, to ours.
};

struct Ending {
  int code = 0;
  int signal = 0;

  [[nodiscard]] std::string describe() const;  // "exited with status 3"
};

// Throws an InputError if the program cannot be started.
pid_t start_process(const Command& command);
Ending wait_for(pid_t process);

struct Transcribed {
  Ending ending;
  std::string text;  // Both output streams.

  [[nodiscard]] bool succeeded() const { return ending.code == 0 && ending.signal == 0; }
};

Transcribed run_and_transcribe(Command command);

// Has this process reuse freed memory. Each case allocates and frees its tensors, and taking those pages from the
// system anew costs a seventh of a check's time.
void keep_freed_memory();

// An environment variable, unless it is unset or empty.
std::string variable_or(const char* name, const std::string& otherwise);
// The file that would run under this name, with links resolved; or nothing.
std::string find_program(const std::string& name);

}  // namespace quantcheck
