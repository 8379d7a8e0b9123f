// Who loads a checkpoint, at the end of `convert`, `repack` and `inspect`.
#pragma once

#include "checkpoint/loaders.hpp"
#include "cli/terminal.hpp"

namespace quantcheck::cli {

// Prints the table, and returns it as JSON.
inline nlohmann::ordered_json report_loaders(const std::vector<LoaderVerdict>& verdicts) {
  auto entries = nlohmann::ordered_json::array();
  if (!verdicts.empty()) say("Loaders, in the versions that were tried:");
  for (const LoaderVerdict& verdict : verdicts) {
    const std::string loader = fmt::format("{} {}", verdict.loader, verdict.version);
    say(fmt::format("  {:<21} {}{}{}", loader, verdict.kind_name(), verdict.reason.empty() ? "" : ": ",
                    verdict.reason));
    entries.push_back({{"name", verdict.loader},
                       {"version", verdict.version},
                       {"verdict", verdict.kind_name()},
                       {"reason", verdict.reason}});
  }
  return entries;
}

}  // namespace quantcheck::cli
