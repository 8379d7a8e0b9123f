// A process's findings and counts: kept for sim.h, and appended to the file that QUANTCHECK_SIM_REPORT names.
#pragma once

#include <deque>
#include <set>
#include <tuple>

#include "simulator/finding.hpp"

namespace quantcheck::sim {

class Report {
 public:
  Report();

  // Drops a finding of a kind that is already known at that place.
  void add(const Finding& finding);
  void clear();
  void write_counts() const;

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] const qc_sim_finding& at(std::size_t index) const { return entries_[index].raw; }

  qc_sim_counts counts{.struct_size = sizeof(qc_sim_counts)};

 private:
  struct Entry {
    Finding finding;
    std::string message;
    qc_sim_finding raw;
  };

  void write_line(const std::string& line) const;

  std::string path_;
  std::deque<Entry> entries_;
  std::set<std::tuple<std::string, qc_sim_severity, std::string, std::string, std::string>> seen_;
};

}  // namespace quantcheck::sim
