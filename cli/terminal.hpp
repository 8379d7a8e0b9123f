// All that the program prints. Control characters never reach the terminal, whatever a file or a plug-in has said.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace quantcheck::cli {

// Each clears any line of progress first. Throws an InputError if the standard output cannot be written.
void print_text(const std::string& text);
void print_error(const std::string& text);

template <class... Args>
void show(fmt::format_string<Args...> format, Args&&... args) {
  print_text(fmt::format(format, std::forward<Args>(args)...));
}

// Each is one line.
void say(const std::string& text);
void warn(const std::string& text);

// On a terminal, this line stands until the next. An empty one clears it.
void replace_progress(const std::string& line);

class ProgressBar {
 public:
  // What becomes of it where the standard error is no terminal.
  enum class InLogs : std::uint8_t { kLeftOut, kLineForEachStep };

  explicit ProgressBar(InLogs in_logs = InLogs::kLeftOut) : in_logs_(in_logs) {}

  void operator()(const std::string& step, double share_done);

 private:
  InLogs in_logs_;
  std::chrono::steady_clock::time_point start_;
  std::optional<double> first_share_;
};

// A command that a shell takes as exactly these words.
std::string shell_command(const std::vector<std::string>& words);

}  // namespace quantcheck::cli
