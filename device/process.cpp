#include "device/process.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

#include "io/files.hpp"
#include "io/scratch_folder.hpp"
#include "reference/errors.hpp"

namespace quantcheck {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace

std::string Ending::describe() const {
  return signal != 0 ? fmt::format("was killed by signal {} ({})", signal, strsignal(signal))
                     : fmt::format("exited with status {}", code);
}

pid_t start_process(const Command& command) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!command.environment.contains(std::string(*entry, std::strcspn(*entry, "=")))) variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : command.environment) variables.push_back(fmt::format("{}={}", name, value));

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [theirs, ours] : command.descriptors) posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  pid_t process = 0;
  const int error = posix_spawnp(&process, arguments.at(0).c_str(), &actions, nullptr,
                                 null_terminated(arguments).data(), null_terminated(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  require(error == 0, "cannot run {}: {}", arguments[0], std::strerror(error));
  return process;
}

Ending wait_for(pid_t process) {
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(process, &status, 0));
  return WIFSIGNALED(status) ? Ending{.signal = WTERMSIG(status)} : Ending{.code = WEXITSTATUS(status)};
}

Transcribed run_and_transcribe(Command command) {
  const ScratchFolder scratch;
  const int log = open((scratch / "log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRWXU);
  command.descriptors = {{STDOUT_FILENO, log}, {STDERR_FILENO, log}};
  const pid_t process = start_process(command);
  close(log);
  return {wait_for(process), read_file(scratch / "log")};
}

void keep_freed_memory() {
  constexpr int kLargestKeptBlock = 32 << 20;  // The most that glibc allows.
  constexpr int kMostKeptBytes = 256 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestKeptBlock);
  mallopt(M_TRIM_THRESHOLD, kMostKeptBytes);
}

std::string variable_or(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : value;
}

std::string find_program(const std::string& name) {
  std::istringstream folders(name.find('/') == std::string::npos ? variable_or("PATH", "") : ".");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path file = std::filesystem::path(folder) / name;
    if (access(file.c_str(), X_OK) == 0) return std::filesystem::canonical(file);
  }
  return {};
}

}  // namespace quantcheck
