#include "cli/terminal.hpp"

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "io/printable.hpp"
#include "reference/errors.hpp"

namespace quantcheck::cli {
namespace {

bool is_plain_in_shell(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("._-/=,+:").find(c) != std::string::npos;
}

std::string shell_word(const std::string& word) {
  if (!word.empty() && std::ranges::all_of(word, is_plain_in_shell)) return word;
  std::string quoted;
  if (printable_line(word) == word) {
    for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
    return "'" + quoted + "'";
  }
  // Only this kind of quotation can spell a control character.
  for (const char c : word)
    quoted += is_plain_in_shell(c) ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  return "$'" + quoted + "'";
}

}  // namespace

void print_text(const std::string& text) {
  replace_progress("");
  if (std::fputs(printable(text).c_str(), stdout) == EOF || std::fflush(stdout) == EOF)
    reject("cannot write the standard output: {}", std::strerror(errno));
}

void print_error(const std::string& text) {
  replace_progress("");
  std::fputs(printable(text).c_str(), stderr);
}

void say(const std::string& text) { print_text(printable_line(text) + "\n"); }

void warn(const std::string& text) { print_error(fmt::format("quantcheck: warning: {}\n", printable_line(text))); }

void replace_progress(const std::string& line) {
  if (isatty(STDERR_FILENO) != 0) std::fprintf(stderr, "\r\033[K%s", printable_line(line).c_str());
}

void ProgressBar::operator()(const std::string& step, double share_done) {
  constexpr int kWidth = 24;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  if (!is_terminal && in_logs_ == InLogs::kLeftOut) return;

  const auto now = std::chrono::steady_clock::now();
  if (!first_share_) {
    start_ = now;
    first_share_ = share_done;
  }
  std::string left = "--:--:--";
  if (const double gained = share_done - *first_share_; gained > 0)
    left = fmt::format("{:%T}", std::chrono::round<std::chrono::seconds>((now - start_) * ((1 - share_done) / gained)));

  const std::string filled(static_cast<int>(share_done * kWidth), '#');
  const std::string line = fmt::format("[{:-<{}}] {:3.0f}%, {} left: {}", filled, kWidth, 100 * share_done, left, step);
  if (is_terminal) {
    replace_progress(line);
  } else {
    print_error(line + "\n");
  }
}

std::string shell_command(const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_word);
  return fmt::format("{}", fmt::join(quoted, " "));
}

}  // namespace quantcheck::cli
