#include "device/architectures.hpp"

#include <regex>
#include <sstream>

#include "reference/errors.hpp"

namespace quantcheck {

bool runs_on(const std::string& architectures, int architecture) {
  static const std::regex kTarget("sm_([0-9]{2,3})([af]?)");
  bool is_limited = false;
  bool suits = false;
  std::istringstream words(architectures);
  for (std::string word; words >> word;) {
    std::smatch match;
    require(std::regex_match(word, match, kTarget), "its architectures must look like sm_80 or sm_90a, not '{}'", word);
    const int target = std::stoi(match[1]);
    // Code for "a" runs on that architecture alone, and code for "f" also on the later ones of its major version.
    const bool is_too_new =
        (match[2] == "a" && architecture != target) || (match[2] == "f" && architecture / 10 != target / 10);
    is_limited = true;
    suits = suits || (architecture >= target && !is_too_new);
  }
  return suits || !is_limited;
}

std::string why_not_on(const std::string& architectures, int architecture) {
  if (runs_on(architectures, architecture)) return "";
  return fmt::format("it runs on {}, and the card is sm_{}", architectures, architecture);
}

}  // namespace quantcheck
