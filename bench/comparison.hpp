// Two runs, row by row.
#pragma once

#include "bench/results.hpp"
#include "device/subject.hpp"

namespace quantcheck::bench {

// Counts are not speeds, so they get better or worse.
enum class Change : std::uint8_t {
  kSame,
  kFaster,
  kSlower,
  kBetter,
  kWorse,
  kTooNoisy,
  kMissing,
  kNew,
  kWrong,
  kWasWrong,
  kUnchecked,
  kTimedDifferently,  // The stream was held in only one of the runs.
};

struct Difference {
  std::string row;
  std::string figure;
  std::optional<double> before;
  std::optional<double> after;
  Change change;
};

// `threshold` is the relative change that still counts as the same. Throws an InputError if the hardware differs.
std::vector<Difference> compare_rows(const std::vector<Row>& before, const std::vector<Row>& after, double threshold);

// Also has a difference for each kernel that did not pass in either run.
std::vector<Difference> compare_runs(const Run& before, const Run& after, double threshold);
Status status_of(const std::vector<Difference>& differences);
const char* change_name(Change change);
std::string markdown_table(const std::vector<Difference>& differences);

}  // namespace quantcheck::bench
