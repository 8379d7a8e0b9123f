#include "simulator/runtime/report.hpp"

#include <nlohmann/json.hpp>

#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace quantcheck::sim {
namespace {

std::string one_line(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Report::Report() {
  if (const char* path = std::getenv(QC_SIM_REPORT_VARIABLE)) path_ = path;
  write_line(one_line({{"event", "start"}}));
}

void Report::write_line(const std::string& line) const {
  if (path_.empty()) return;
  // One write for each line, so that lines of several processes do not mix.
  std::ofstream file(path_, std::ios::app);
  if (file << line + "\n" << std::flush) return;
  // A finding that is lost would pass for none. Without its file, the run counts as unchecked.
  std::perror(("quantcheck sim: cannot write " + path_).c_str());
  std::remove(path_.c_str());
  std::_Exit(EXIT_FAILURE);
}

void Report::add(const Finding& finding) {
  const std::string& place =
      finding.source.empty() && finding.severity != QC_SIM_FAULT ? finding.detail : finding.source;
  if (!seen_.emplace(finding.kind, finding.severity, finding.kernel, place, finding.other_source).second) return;
  Entry& entry = entries_.emplace_back(Entry{finding, finding.message()});
  const Finding& kept = entry.finding;
  entry.raw = {sizeof(qc_sim_finding),
               kept.severity,
               kept.kind.c_str(),
               entry.message.c_str(),
               kept.kernel.c_str(),
               kept.source.c_str(),
               {},
               {},
               kept.address,
               kept.other_source.c_str(),
               kept.ended_launch ? 1 : 0};
  std::ranges::copy(kept.block, entry.raw.block);
  std::ranges::copy(kept.thread, entry.raw.thread);
  write_line(one_line({{"event", "finding"},
                       {"severity", kept.severity},
                       {"kind", kept.kind},
                       {"message", entry.message},
                       {"kernel", kept.kernel},
                       {"source", kept.source},
                       {"block", kept.block},
                       {"thread", kept.thread},
                       {"address", kept.address},
                       {"other_source", kept.other_source},
                       {"ended_launch", kept.ended_launch}}));
}

void Report::clear() {
  entries_.clear();
  seen_.clear();
}

void Report::write_counts() const {
  write_line(one_line({{"event", "counts"},
                       {"launches", counts.launches},
                       {"warp_instructions", counts.warp_instructions},
                       {"library_calls", counts.library_calls}}));
}

}  // namespace quantcheck::sim
