#include "properties/format_text.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <sstream>

namespace quantcheck {

std::vector<std::string> words_of(const std::string& format) {
  std::istringstream words(format);
  return {std::istream_iterator<std::string>(words), {}};
}

std::string format_key(const std::string& format) {
  std::vector<std::string> words = words_of(format);
  const auto first_pair =
      std::ranges::find_if(words, [](const std::string& word) { return word.find('=') != std::string::npos; });
  std::ranges::sort(first_pair, words.end());
  return fmt::format("{}", fmt::join(words, " "));
}

bool is_same_format(const std::string& one, const std::string& other) {
  return one == other || format_key(one) == format_key(other);
}

std::string brief_format(const std::string& format) {
  constexpr std::size_t kKeptAtEachEnd = 120;
  constexpr std::string_view kGap = " ... ";
  std::string line = fmt::format("{}", fmt::join(words_of(format), " "));
  if (line.size() > 2 * kKeptAtEachEnd + kGap.size())
    line.replace(kKeptAtEachEnd, line.size() - 2 * kKeptAtEachEnd, kGap);
  return line;
}

std::string describe_other_format(const std::string& of_case, const std::string& of_kernel) {
  return fmt::format("the case has the format '{}', and the kernel declares '{}'", brief_format(of_case),
                     brief_format(of_kernel));
}

}  // namespace quantcheck
